"""What people do about a finding."""

from __future__ import annotations

from typing import Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.options import show
from contract_ops.cli.reading import existing_store, find_stream
from contract_ops.render.terminal import lines

FieldOption = Annotated[
    str | None, typer.Option("--field", metavar="NAME", help="Only this field; an object's name stands for its rows.")
]


def accept(
    name: options.ContractId,
    field: FieldOption = None,
    store: options.StoreOption = None,
    server: options.ServerOption = None,
) -> None:
    """Take the present distribution as the new normal."""
    from contract_ops.monitor import accepting

    with existing_store(store).writing() as db:
        accepted = accepting.accept(db, find_stream(db, name, server), field)
    show(lines(accepting.summary(accepted).splitlines()))
