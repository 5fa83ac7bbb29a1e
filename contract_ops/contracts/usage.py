"""Tell which objects and fields a consumer uses, from the names in its `uses` list."""

from __future__ import annotations

import re
from collections.abc import Iterator

from contract_ops.common.formatting import closest_match
from contract_ops.contracts.model import Consumer, Contract, Table, iter_field_paths

_Use = tuple[Table, str | None]  # an object, with the path of a field or None for all of its fields


def consumer_uses(contract: Contract, consumer: Consumer, table: str | None, path: str | None) -> bool:
    """Tell whether a consumer uses the field at `path` of an object, a member of it, or a field that contains it.

    With no path, tell whether it uses anything of the object. The answer is always yes with no object, and for a
    consumer without a `uses` list.
    """
    if consumer.uses is None or table is None:
        return True
    return any(
        used_table.name == table and _paths_overlap(path, used_path)
        for name in consumer.uses
        for used_table, used_path in _resolve_use(contract, name)
    )


def is_within(inner: str | None, outer: str | None) -> bool:
    """Tell whether the field at the path `inner` is the one at `outer`, or a member of it. None is within nothing."""
    if not inner or not outer:
        return False
    return inner == outer or inner.startswith((f"{outer}.", f"{outer}[", f"{outer}{{"))


def _paths_overlap(first: str | None, second: str | None) -> bool:
    """Tell whether either path is within the other. None stands for a whole object, which overlaps every path."""
    return first is None or second is None or is_within(first, second) or is_within(second, first)


def _resolve_use(contract: Contract, name: str) -> list[_Use]:
    """Return what one name in a `uses` list refers to. A name that is not exact stands for all that it may mean."""
    exact: list[_Use] = [(table, None) for table in contract.tables if table.name == name]
    if resolved := contract.resolve(name):
        exact.append((resolved.table, resolved.field.path))
    return exact or list(_guess_uses(contract, name))


def _guess_uses(contract: Contract, name: str) -> Iterator[_Use]:
    """Yield what a misspelled, qualified or wildcard name, such as `db.orders.*`, may mean in each object."""
    for table in contract.tables:
        table_names = f"{re.escape(table.name)}|{re.escape(table.physical_name)}"
        # Drop the object's name, and any database or schema before it.
        field_name = re.sub(rf"(?i)^(?:.*?\.)??(?:{table_names})(?:\.|$)", "", name.strip(), count=1)
        paths = (field_path[-1].path for field_path in iter_field_paths(table.fields))
        if field_name in ("", "*"):
            yield table, None
        elif closest_path := closest_match(field_name.removesuffix(".*"), paths):
            yield table, closest_path
