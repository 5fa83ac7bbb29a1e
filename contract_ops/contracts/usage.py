"""Which consumers use what."""

from __future__ import annotations

import re
from collections.abc import Iterator

from contract_ops.common.formatting import closest_match
from contract_ops.contracts.model import Consumer, Contract, Table, iter_field_paths


def consumer_uses(contract: Contract, consumer: Consumer, table: str | None, path: str | None) -> bool:
    """With no path, whether it uses anything of the object; with no object, anything at all."""
    if consumer.uses is None or table is None:
        return True
    return any(
        owner.name == table and (path is None or used is None or is_within(used, path) or is_within(path, used))
        for name in consumer.uses
        for owner, used in _meant(contract, name)
    )


def _meant(contract: Contract, name: str) -> Iterator[tuple[Table, str | None]]:
    """Objects, each with a field's path or None for all. A name that is not exact stands for all that it may mean."""
    target, exact = contract.resolve(name), [table for table in contract.tables if table.name == name]
    yield from ((table, None) for table in exact)
    if target:
        yield target.table, target.field.path
    for table in () if target or exact else contract.tables:
        prefix = "|".join(re.escape(each) for each in (table.name, table.physical_name))
        rest = re.sub(rf"(?i)^(?:.*?\.)??(?:{prefix})(?:\.|$)", "", name.strip(), count=1)
        if rest in ("", "*"):
            yield table, None
        elif close := closest_match(
            rest.removesuffix(".*"), (chain[-1].path for chain in iter_field_paths(table.fields))
        ):
            yield table, close


def is_within(inner: str | None, outer: str | None) -> bool:
    """Whether one path is the other, or a member of it."""
    return bool(inner and outer and (inner == outer or inner.startswith((f"{outer}.", f"{outer}[", f"{outer}{{"))))
