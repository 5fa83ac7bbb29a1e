"""Write one table of a dbt project as an ODCS document."""

from __future__ import annotations

import re
from dataclasses import dataclass

from contract_ops.contracts.interop.dbt.constraints import add_constraints
from contract_ops.contracts.interop.dbt.data_tests import add_tests
from contract_ops.contracts.interop.dbt.freshness import add_freshness
from contract_ops.contracts.interop.dbt.merge import KeyPath
from contract_ops.contracts.interop.dbt.nodes import Node
from contract_ops.contracts.interop.dbt.notes import Notes
from contract_ops.contracts.interop.dbt.people import OWNER_META_KEYS, describe_consumers, describe_owners
from contract_ops.contracts.interop.dbt.project import Project
from contract_ops.contracts.interop.dbt.servers import SERVER_NAME, describe_server
from contract_ops.contracts.interop.dbt.table_draft import (
    PII_KEYS,
    Entry,
    TableDraft,
    clean_description,
    to_properties,
    without_blanks,
)
from contract_ops.contracts.standard import API_VERSION

_WINDOW_LENGTHS = {"hour": "PT1H", "day": "P1D", "month": "P1M", "year": "P12M"}
_META_KEYS = (*OWNER_META_KEYS, *PII_KEYS, "drift", "external_location")


@dataclass(frozen=True)
class Draft:
    """What dbt says of a table, and the paths at which an existing contract knows better than the artifacts."""

    document: Entry
    unknown: set[KeyPath]


def draft_contract(project: Project, node: Node, notes: Notes, for_gate: bool = False) -> Draft:
    """Return a table's contract. What cannot be carried over goes to `notes`.

    The gate compares columns itself, and may run on another target than the import did. So with `for_gate`, the
    existing contract's columns, types and servers stay as they are.
    """
    table = TableDraft(project, node, notes, keeps_columns=for_gate)
    add_constraints(table)
    add_tests(table)
    slas = [*add_freshness(table), *_deprecate(table)]
    window = _describe_window(table)
    servers = _describe_servers(table)
    if for_gate:
        table.keep_other_tables()
        table.unknown |= {("servers",), ("version",)}
    manifest = project.manifest
    upstream = manifest.find_nearest(node, manifest.parents, lambda parent: parent.id in project.placements)
    contract_id = project.placements[node.id].contract_id
    for key in sorted(node.meta.keys() - _META_KEYS):
        notes.add_not_carried(key, "a contract has no place for these keys of meta")
    document = {
        "apiVersion": API_VERSION,
        "kind": "DataContract",
        "id": contract_id,
        "version": f"{node.version if str(node.version).isdecimal() else 1}.0.0",
        "status": "active",
        "tags": sorted(set(node.tags)),
        **describe_owners(manifest, node),
        "servers": servers,
        "schema": [_describe_object(table), *table.other_tables.values()],
        "slaProperties": slas,
        "customProperties": to_properties(
            window=window,
            upstream=sorted({project.placements[parent.id].contract_id for parent in upstream} - {contract_id}),
            consumers=describe_consumers(manifest, node),
            alerting={"samples": False} if any(node.meta.get(key) for key in PII_KEYS) else None,
            changePolicy={"compatibility": "forward"},  # only readers can break, so a new test is no breaking change
        ),
    }
    if table.existing:
        table.unknown.add(("id",))
    return Draft(without_blanks(document), table.unknown)


def _describe_object(table: TableDraft) -> Entry:
    """Return the table's entry of `schema`. Another column does not fail `dbt test`, so nor does it here."""
    node = table.node
    return without_blanks(
        {
            "name": table.name,
            "physicalName": node.table_name if node.table_name != table.name else None,
            "description": clean_description(node.description),
            "deprecated": True if node.deprecation_date else None,
            "properties": table.list_fields(),
            "relationships": table.relationships,
            "quality": table.quality,
            "customProperties": to_properties(undeclaredFields="ignore", drift=table.read_drift(node.meta, node.label)),
        }
    )


def _deprecate(table: TableDraft) -> list[Entry]:
    """Give each field a model's deprecation date as its sunset, which consumers get notices of, and return its SLA."""
    day = re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", table.node.deprecation_date)
    if not day:
        return []
    for field in table.fields.values():
        field["customProperties"] += to_properties(lifecycle={"stage": "deprecated", "sunsetOn": day[0]})
    return [{"id": "deprecation_date", "property": "endOfLife", "value": day[0]}]


def _describe_window(table: TableDraft) -> Entry | None:
    """Return the window of a table's `event_time`. Its rules still judge all rows, as dbt's tests do."""
    node = table.node
    if not node.config.event_time:
        return None
    key = table.find_column(node.config.event_time)
    if key and table.logical_type(key) in ("date", "timestamp"):
        every = _WINDOW_LENGTHS.get(node.config.batch_size, "P1D")
        return {"column": table.reference_to(key), "every": every, "allRows": True}
    reason = "it names no date or timestamp column"
    if key and not table.types[key]:
        reason = "it needs a column's type; run 'dbt docs generate'"
    table.notes.add_not_carried(f"{node.label}.event_time", reason)
    return None


def _describe_servers(table: TableDraft) -> list[Entry]:
    """Return the contract's `servers`. A key that is only a guess does not replace what the contract has."""
    described = describe_server(table.project, table.node)
    if not described:
        table.notes.add(table.node.label, "written without a server, as ODCS has no entry for where dbt reads it")
        return []
    entry, guessed_keys = described
    table.unknown |= {("servers", SERVER_NAME, key) for key in guessed_keys}
    if table.existing:
        return [entry]
    for key in guessed_keys:
        if variable := re.fullmatch(r"\$\{(\w+)\}", entry[key]):
            remark = "a manifest does not hold these; set each variable, or import with --server-setting KEY=VALUE"
            table.notes.add(f"{variable[1]} for the server's {key}", remark)
    return [entry]
