"""Find a contract's tables among those of SQL DDL, which may have one name in several schemas."""

from __future__ import annotations

from collections.abc import Callable

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, pluralize
from contract_ops.contracts.interop.capabilities import to_identifier
from contract_ops.contracts.interop.model import Schema, SqlAddress, SqlName
from contract_ops.contracts.model import Contract, Table

_SCHEMA_SETTINGS = ("schema", "dataset", "database")  # the keys of a server that can say where its tables are


def find_sql_name(contract: Contract, table: Table, schema: Schema) -> SqlName | None:
    """Return the name in the DDL that a contract's table goes by, or None if the DDL never had it.

    Raise if it could be several.
    """
    for written in (table.physical_name, table.name):
        if candidates := _find_candidates(written, schema):
            return _choose(candidates, contract, table, schema)
    return None


def require_understood(table: Table, name: SqlName) -> None:
    """Raise if a statement that touches a contract's table was not understood."""
    if name.unread:
        others = f", and of {pluralize(len(name.unread) - 1, 'later statement')}" if len(name.unread) > 1 else ""
        raise ContractOpsError(f"{name.unread[0]}\n{table.name} cannot be compared because of this{others}")


def _find_candidates(written: str, schema: Schema) -> list[SqlName]:
    """Return the names that fit a table's name as a contract writes it, the current one first at each address."""
    if as_written := _named(schema, written, str.casefold):
        return as_written
    wanted = SqlAddress.of(tuple(part.strip('"`[]') for part in written.split(".")))
    namesakes = _named(schema, wanted.name, str.casefold) or _named(schema, wanted.name, _as_identifier)
    if not wanted.schema:
        return namesakes
    distances = [_distance(name.address, wanted) for name in namesakes]
    nearest = min((distance for distance in distances if distance is not None), default=-1)
    return [name for name, distance in zip(namesakes, distances, strict=True) if distance == nearest]


def _named(schema: Schema, name: str, respell: Callable[[str], str]) -> list[SqlName]:
    """Return the DDL's names that are spelt like one, in any schema."""
    return [other for other in schema.sql_names if respell(other.address.name) == respell(name)]


def _as_identifier(name: str) -> str:
    """Return a name in which neither case nor punctuation counts."""
    return to_identifier(name).casefold()


def _distance(address: SqlAddress, wanted: SqlAddress) -> int | None:
    """Return how far a table's place is from the wanted one, with 0 for the same, or None for another schema."""
    if address._replace(database="", name="").is_same(SqlAddress("", wanted.schema, "")):
        return 0 if address.database.casefold() == wanted.database.casefold() else 1
    if address.schema:
        return None
    return 2 if address.database.casefold() == wanted.schema.casefold() else 3  # the DDL names no schema


def _choose(candidates: list[SqlName], contract: Contract, table: Table, schema: Schema) -> SqlName:
    """Return the only candidate, or the one in a server's schema, or else the one in the default schema."""
    places = {str(server.settings.get(key)).casefold() for server in contract.servers for key in _SCHEMA_SETTINGS}
    on_server = [name for name in candidates if (name.address.schema or name.address.database).casefold() in places]
    in_default = [name for name in candidates if name.address.is_same(SqlAddress("", "", name.address.name))]
    for names in (candidates, on_server, in_default):
        if names and all(name.address.is_same(names[0].address) for name in names):
            return names[0]
    addresses = join_limited(dict.fromkeys(str(name.address) for name in candidates))
    raise schema.error("", f"{table.name} could be any of {addresses}; give one of them as its physicalName")
