"""Compare the servers of two versions of a contract: where the data is, and how it is read."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.common.settings import load_settings
from contract_ops.contracts.model import Contract, Server
from contract_ops.contracts.servers import unusable_reason
from contract_ops.engines.server_sql.dialects import find_dialect
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import Change, Difference
from contract_ops.governance.gate.pairing import pair_by_keys
from contract_ops.rules.plan import plan_rules

# `environment` matters only by making a server the default, and `sqlDialect` only through the SQL rules.
_DESCRIPTIVE_KEYS = ("description", "id", "environment", "sqlDialect")
_READING_KEYS = ("format", "encoding")  # compared with the reader's settings


def find_default_server(contract: Contract) -> Server | None:
    """Return the server that is checked unless another is named, or None if the contract has no such server."""
    try:
        return contract.server()
    except ContractOpsError:
        return None


def compare_servers(old: Contract, new: Contract) -> Iterator[Change]:
    """Yield the changes to a contract's servers, and to which of them is checked by default."""
    old_default, new_default = find_default_server(old), find_default_server(new)
    pairs, removed, added = pair_by_keys(
        old.servers,
        new.servers,
        lambda server: server.name,
        lambda server: "default" if server in (old_default, new_default) else None,
    )
    if old_default and (old_default, new_default) not in pairs:
        yield Change(change_types.SLO_LOOSENED, _describe_lost_default(old_default, new))
        removed = [server for server in removed if server is not old_default]
    yield from _compare_entries(pairs, removed, added)
    for before, after in pairs:
        yield from (Change(*difference) for difference in _compare_reading(before, after))
        yield from _compare_dialects(old, before, new, after)


def _compare_dialects(old: Contract, old_server: Server, new: Contract, new_server: Server) -> Iterator[Change]:
    """Yield a change if a contract's SQL rules are read in another dialect on a server."""
    if not all(any(rule.name == "sql" for rule in plan_rules(contract)) for contract in (old, new)):
        return
    dialects = find_dialect(old, old_server, load_settings()), find_dialect(new, new_server, load_settings())
    before, after = (dialect.name if dialect else "DuckDB" for dialect in dialects)
    if before != after:
        message = f"the SQL rules on the server {quote_value(old_server.name)} are now in {after}'s dialect"
        yield Change(change_types.RULE_LOOSENED, f"{message} and not in {before}'s, so they may give other answers")


def _describe_lost_default(old_default: Server, new: Contract) -> str:
    """Return what has become of the server that was checked by default."""
    lost = f"the server {quote_value(old_default.name)} is no longer checked by default"
    if new_default := find_default_server(new):
        return f"{lost}, but {quote_value(new_default.name)} is"
    remedy = "mark one server with 'environment: prod'" if new.servers else "add one under 'servers'"
    return f"{lost}, and nor is any other; {remedy}"


def _compare_entries(
    pairs: list[tuple[Server, Server]], removed: list[Server], added: list[Server]
) -> Iterator[Change]:
    """Yield one change for the servers that have moved or are gone, and one for those added or described anew."""
    moved = [before for before, after in pairs if _location_of(before) != _location_of(after)]
    if names := [quote_value(server.name) for server in (*moved, *removed)]:
        yield Change(change_types.LOCATION_CHANGED, f"the server {join_limited(names)} changed or was removed")
    if added or any(_description_of(before) != _description_of(after) for before, after in pairs):
        yield Change(change_types.DETAIL_CHANGED, "its servers changed")


def _location_of(server: Server) -> dict[str, Any]:
    """Return the keys of a server's entry that may say where its data is, which is all that are not known not to."""
    return {key: value for key, value in server.settings.items() if key not in (*_DESCRIPTIVE_KEYS, *_READING_KEYS)}


def _description_of(server: Server) -> list[Any]:
    """Return the values of a server's entry that no check depends on."""
    return [server.settings.get(key) for key in _DESCRIPTIVE_KEYS]


def _compare_reading(old: Server, new: Server) -> Iterator[Difference]:
    """Yield the changes to how a server's data is read. Any of them can turn a bad value into a good one."""
    if (reason := unusable_reason(new)) and not unusable_reason(old):
        yield change_types.SLO_LOOSENED, f"its data can no longer be read: {reason}"
    before, after = _reading_of(old), _reading_of(new)
    if changed := [_to_camel_case(key) for key in before if before[key] != after[key]]:
        message = f"the server {quote_value(old.name)} is read with another {join_limited(changed)} setting"
        yield change_types.FORMAT_CHANGED, f"{message}, so the same data may give other values"


def _reading_of(server: Server) -> dict[str, Any]:
    """Return a server's format and all of its reader's settings, by their names in the model."""
    file_format = str(server.settings.get("format", "")).lower()
    return asdict(server.reader) | {"format": file_format, "null_values": set(server.reader.null_values)}


def _to_camel_case(name: str) -> str:
    """Return a setting's name as a contract spells it."""
    first, *others = name.split("_")
    return first + "".join(map(str.capitalize, others))
