"""`status` and `history`."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from contract_ops.cli import options
from contract_ops.cli.options import Format, note, show, show_json
from contract_ops.errors import StoreError
from contract_ops.render.terminal import history_view, status_view

if TYPE_CHECKING:
    from contract_ops.store.database import Store

Last = Annotated[int | None, typer.Option("--last", min=1, help="Only this many of the newest reports.")]


def existing_store(location: str | None) -> Store:
    from contract_ops.settings import load_settings
    from contract_ops.store.database import Store

    store = Store(load_settings(store=location).store)
    if not store.exists:
        raise StoreError(f"there is no history at {store.location}; make some with 'contract-ops run', or pass --store")
    return store


def status(
    store: options.StoreOption = None, as_of: options.AsOf = None, form: options.FormatOption = Format.TABLE
) -> None:
    """Show each contract's health, from its newest stored report."""
    from contract_ops.monitor.evaluation import as_time
    from contract_ops.store import reports

    now = as_time(as_of, datetime.now(UTC))
    with existing_store(store).reading() as db:
        newest = reports.newest(db, now if as_of else None)
    if form is Format.JSON:
        for report in sorted(newest.values(), key=lambda report: report.as_of):
            show_json(report.to_dict())
    elif newest:
        show(status_view(newest, now))
    else:
        note("no contract had been evaluated by then")


def history(
    name: options.ContractId,
    store: options.StoreOption = None,
    server: options.ServerOption = None,
    last: Last = None,
    form: options.FormatOption = Format.TABLE,
) -> None:
    """Show a contract's stored reports, oldest first."""
    from contract_ops.store import reports
    from contract_ops.store.streams import find_stream

    with existing_store(store).reading() as db:
        found = reports.history(db, find_stream(db, name, server), last)
    if form is Format.JSON:
        for report in found:
            show_json(report.to_dict())
    else:
        show(history_view(found))
