"""Hold a dbt project to its contracts.

A contract that was imported is compared with what importing it again would give, which shows each dropped or weakened
test. Every contract's fields, imported or not, are compared with the real columns of its table.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from contract_ops.common import progress
from contract_ops.common.errors import ContractError, ContractOpsError
from contract_ops.common.formatting import join_limited, pluralize, quote_value
from contract_ops.contracts.interop.dbt.data_tests import KEPT_TEST
from contract_ops.contracts.interop.dbt.draft import draft_contract
from contract_ops.contracts.interop.dbt.manifest import Manifest
from contract_ops.contracts.interop.dbt.merge import KEPT_EDITED_ITEM, KEPT_EDITED_VALUE
from contract_ops.contracts.interop.dbt.nodes import Node
from contract_ops.contracts.interop.dbt.notes import Notes
from contract_ops.contracts.interop.dbt.project import Project
from contract_ops.contracts.interop.dbt.record import ImportedFile, Origin, Update
from contract_ops.contracts.model import Consumer, Contract, Table
from contract_ops.governance.gate import change_types, references
from contract_ops.governance.gate.change_types import Change
from contract_ops.governance.gate.compare import compare_contracts
from contract_ops.governance.gate.dbt_columns import ColumnComparison
from contract_ops.governance.gate.dbt_impact import Impact
from contract_ops.governance.gate.policy import ContractChange, GateResult
from contract_ops.governance.gate.versions import ObservedConsumerLookup

_MAX_SHOWN_NAMES = 10


@dataclass
class _Comparison:
    """One contract, what the project makes of it, which is None if its table is gone, and the changes between."""

    old: Contract
    new: Contract | None
    changes: list[Change]
    nodes: dict[Table, Node]


def evaluate_project(
    contracts: Sequence[Contract],
    manifest_path: Path,
    today: date,
    compatibility: str | None,
    find_observed: ObservedConsumerLookup,
) -> tuple[list[GateResult], list[str]]:
    """Return the gate's result for each contract that is about the project, and notes on what was not compared."""
    manifest = Manifest(manifest_path)
    manifest.require_compiled()
    gate = _ProjectGate(manifest, contracts, today)
    tracked = progress.track(sorted(contracts, key=lambda c: (c.id, c.major)), lambda contract: contract.id)
    comparisons = [comparison for contract in tracked if (comparison := gate.compare(contract))]
    if not comparisons:
        remedy = f"write them with 'contract-ops import {manifest_path} -o FOLDER/'"
        raise ContractOpsError(f"no contract is about a table of {manifest_path}; {remedy}")
    broken = {}
    if any(comparison.changes for comparison in comparisons):
        remaining = [comparison.new for comparison in comparisons if comparison.new]
        broken = references.find_broken_references([each.old for each in comparisons], remaining, ())
    impact = Impact(manifest)
    results = [
        ContractChange(
            each.old,
            each.new,
            today,
            compatibility,
            observed_consumers=[*_find_unregistered(impact, each), *find_observed(each.old)],
            has_version=False,
            broken_references=broken.get(each.old, ()),
            found_changes=each.changes,
        ).evaluate()
        for each in comparisons
    ]
    notes = list(gate.describe_limits())
    if any(result.blocked for result in results):
        notes.append("to make a blocked change on purpose, import again, and see what 'gate --against' asks for")
    return results, notes


def _find_unregistered(impact: Impact, comparison: _Comparison) -> list[Consumer]:
    """Return the models and exposures that the changes reach, except consumers, whose own `uses` count."""
    registered = {consumer.name for consumer in comparison.old.consumers}
    reached = impact.find_consumers(comparison.nodes, comparison.changes)
    return [consumer for consumer in reached if consumer.name not in registered]


class _ProjectGate:
    """Compares contracts with one project, and keeps account of what it could not compare."""

    def __init__(self, manifest: Manifest, contracts: Sequence[Contract], today: date) -> None:
        self._today = today
        # Those beside the named ones decide what a foreign key or `upstream` can refer to, as they do in an import.
        paths = [contract.path for contract in contracts]
        self._files = _read_imported([*paths, *references.list_files_beside(contracts, ())])
        self._project = Project(manifest, self._files.values(), {})
        self._tables_by_name = _index_tables(manifest)
        self._orphans = {file.path for file in self._project.orphans}
        self._import_notes = Notes()
        self._limits: dict[str, list[str]] = {}
        self._unverified_types: list[str] = []
        self._compared: set[str] = set()  # the ids of nodes

    def compare(self, old: Contract) -> _Comparison | None:
        """Return how the project differs from a contract, or None if the contract is not about it."""
        file = self._files.get(old.path)
        if old.path in self._orphans and file:
            message = _describe_deletion(self._project.manifest, file.origin.node)
            return _Comparison(old, None, [Change(change_types.CONTRACT_REMOVED, message)], {})
        if file and old.tables and (node := self._project.nodes_by_file.get(old.path)):
            return self._compare_imported(old, file, node)
        nodes = {} if file else _match_by_name(self._tables_by_name, old)
        if not nodes:
            self._note("not compared, as no table of the project is theirs", old.id)
            return None
        self._note("compared by their columns alone, as they were not imported from dbt", old.id)
        for table in (table for table in old.tables if table not in nodes):
            self._note("not compared, as no table of the project is theirs", f"{old.id}.{table.name}")
        return self._add_column_changes(_Comparison(old, old, [], nodes), known_code=None)

    def _compare_imported(self, old: Contract, file: ImportedFile, node: Node) -> _Comparison:
        """Compare a contract with what another import would make of it, and then with its table's columns."""
        placement = self._project.placements[node.id]
        self._project.placements[node.id] = replace(placement, path=file.path, existing=file)  # it may have several
        draft = draft_contract(self._project, node, self._import_notes, for_gate=True)
        update = file.merge(draft.document, draft.unknown, file.origin)
        new = update.load()
        changes = compare_contracts(old, new, self._today) if new else []
        changes += _find_moves(old, file.origin, node)
        changes += _find_conflicts(old.tables[0], update)
        comparison = _Comparison(old, new or old, changes, {old.tables[0]: node})
        return self._add_column_changes(comparison, file.origin.code)

    def _add_column_changes(self, comparison: _Comparison, known_code: str | None) -> _Comparison:
        """Add the removed, renamed and retyped columns, and note those that cannot be verified."""
        outputs = self._project.outputs
        for table, node in comparison.nodes.items():
            columns = ColumnComparison(table, outputs.of(node), outputs.dialect)
            kept = [change for change in comparison.changes if not columns.explains(change)]
            comparison.changes = [*columns.changes, *kept]
            comparison.new = comparison.new and columns.apply_to(comparison.new)
            self._compared.add(node.id)
            self._unverified_types += [f"{node.label}.{name}" for name in columns.unverified_types]
            if not columns.unverified:
                continue
            obstacle = outputs.of(node).obstacle
            if node.kind == "source" or outputs.digest_of(node) == known_code:
                self._note(
                    "columns not compared with the code, which has not changed or does not show them", node.label
                )
            else:
                message = f"cannot tell whether it still has {join_limited(columns.unverified)}, as {obstacle}"
                comparison.changes.append(Change(change_types.NOT_COMPARED, message, table.name, line=table.line))
        return comparison

    def _note(self, remark: str, name: str) -> None:
        """Record a contract or a table under a remark on what was not compared."""
        self._limits.setdefault(remark, []).append(name)

    def describe_limits(self) -> Iterator[str]:
        """Yield a note for each kind of thing that was not compared, or only with the catalog."""
        for remark, names in self._limits.items():
            yield f"{remark}: {join_limited(names, _MAX_SHOWN_NAMES)}"
        for remark, tests in self._import_notes.places.items():
            if remark.startswith(KEPT_TEST):
                yield f"tests not compared, {remark.removeprefix(KEPT_TEST)}: {join_limited(tests, _MAX_SHOWN_NAMES)}"
        manifest = self._project.manifest
        if names := [test.name for test in manifest.nodes.values() if manifest.is_test_without_table(test)]:
            yield f"tests not compared, as they are about no table: {join_limited(names, _MAX_SHOWN_NAMES)}"
        tables = (node for node in manifest.nodes.values() if node.is_table)
        if others := [node.label for node in tables if node.id not in self._compared]:
            yield f"{pluralize(len(others), 'table')} without a contract here: {join_limited(others, _MAX_SHOWN_NAMES)}"
        if self._unverified_types:
            source = "compared only with catalog.json, which shows tables as they were last built"
            if not manifest.has_catalog:
                source = "not compared, as there is no catalog.json; run 'dbt docs generate' after the build"
            columns = join_limited(self._unverified_types, _MAX_SHOWN_NAMES)
            yield f"types that the code does not show are {source}: {columns}"


def _find_conflicts(table: Table, update: Update) -> Iterator[Change]:
    """Yield a change for each of dbt's that the contract would not show, as people have edited the same place."""
    for place, remark in update.remarks:
        if remark in (KEPT_EDITED_VALUE, KEPT_EDITED_ITEM):
            message = f"dbt has changed or dropped {quote_value(place)}, where the contract was edited by hand"
            yield Change(change_types.NOT_COMPARED, message, table.name, line=table.line)


def _find_moves(contract: Contract, origin: Origin, node: Node) -> Iterator[Change]:
    """Yield a change if the project now sets another schema or database for a table. Another target is no move."""
    monitored = [value for server in contract.servers for value in server.settings.values()]
    table = contract.tables[0]
    parts = (("schema", origin.schema, node.schema_name), ("database", origin.database, node.database))
    for part, before, rendered in parts:
        after = node.read_location(part) or None
        if after != before and rendered not in monitored:
            old_name, new_name = (quote_value(name) if name else "the default" for name in (before, after))
            message = f"it has moved, as its {part} in dbt went from {old_name} to {new_name}"
            yield Change(change_types.OBJECT_RENAMED, message, table.name, line=table.line)


def _read_imported(paths: Sequence[Path]) -> dict[Path, ImportedFile]:
    """Return those of the files that were imported from dbt, by path."""
    files = {}
    for path in dict.fromkeys(paths):
        with suppress(ContractError):  # a neighbour need not be a contract
            if file := ImportedFile.read(path):
                files[path] = file
    return files


def _describe_deletion(manifest: Manifest, node_id: str) -> str:
    """Return what has become of a node that no longer has a table."""
    kind = node_id.partition(".")[0]
    if node_id in manifest.nodes:
        return f"the {kind} is now ephemeral, and has no table"
    return f"the {kind} was {'disabled' if node_id in manifest.disabled else 'deleted or renamed'} in dbt"


def _index_tables(manifest: Manifest) -> dict[str, list[Node]]:
    """Return a project's tables by their names in lower case, without their schemas."""
    tables: dict[str, list[Node]] = {}
    for node in manifest.nodes.values():
        if node.is_table:
            tables.setdefault(node.table_name.lower(), []).append(node)
    return tables


def _match_by_name(tables_by_name: Mapping[str, list[Node]], contract: Contract) -> dict[Table, Node]:
    """Return the node of each object of a contract that people wrote, by its table's name and then by its schema."""
    if contract.servers and all(server.type == "kafka" for server in contract.servers):
        return {}
    settings = [server.settings.get(key) for server in contract.servers for key in ("schema", "dataset")]
    matches = {}
    for table in contract.tables:
        *qualifiers, name = table.physical_name.lower().split(".")
        schemas = qualifiers[-1:] or [str(schema).lower() for schema in settings if schema]
        if named := tables_by_name.get(name):
            matches[table] = min(named, key=lambda n: (n.schema_name.lower() not in schemas, n.kind == "source"))
    return matches
