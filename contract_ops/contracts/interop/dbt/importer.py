"""Write a folder of contracts from a dbt project, or bring one up to date."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from contract_ops.common import progress
from contract_ops.common.atomic_files import write_text
from contract_ops.common.errors import ContractError, ContractOpsError
from contract_ops.common.formatting import pluralize
from contract_ops.contracts.interop.dbt.draft import draft_contract
from contract_ops.contracts.interop.dbt.manifest import Manifest
from contract_ops.contracts.interop.dbt.nodes import Node
from contract_ops.contracts.interop.dbt.notes import Notes
from contract_ops.contracts.interop.dbt.project import Project
from contract_ops.contracts.interop.dbt.record import ImportedFile
from contract_ops.contracts.interop.dbt.selection import select_nodes
from contract_ops.contracts.interop.dbt.servers import parse_server_settings
from contract_ops.contracts.loader import is_contract_file, iter_contract_files
from contract_ops.contracts.yaml_reader import read_document

_OUTCOMES = ("written", "updated", "unchanged", "removed")


@dataclass
class ImportResult:
    """What an import did. A problem is a contract that was left as it was, although it is out of date."""

    counts: Counter[str] = field(default_factory=Counter)
    notes: Notes = field(default_factory=Notes)
    problems: list[str] = field(default_factory=list)

    def summarize(self, folder: Path) -> str:
        """Return a line such as `contracts: 2 contracts written, 10 unchanged`."""
        first, *others = [outcome for outcome in _OUTCOMES if self.counts[outcome]] or ["written"]
        rest = "".join(f", {self.counts[outcome]:,} {outcome}" for outcome in others)
        return f"{folder}: {pluralize(self.counts[first], 'contract')} {first}{rest}"


def import_project(
    manifest_path: Path,
    folder: Path,
    *,
    selected: Sequence[str] = (),
    excluded: Sequence[str] = (),
    server_settings: Sequence[str] = (),
    force: bool = False,
) -> ImportResult:
    """Write or update the contract of each selected table. With no selection, also remove those of deleted tables.

    `force` allows replacing a file that did not come from this project.
    """
    manifest = Manifest(manifest_path)
    nodes = select_nodes(manifest, selected, excluded)
    tables = [node for node in nodes if node.is_table]
    if not tables:
        raise ContractOpsError(f"{manifest_path}: no model, seed, snapshot or source that has a table is selected")
    documents = {file: read_document(file) for file in _list_contract_files(folder)}
    files = [file for path, document in documents.items() if (file := ImportedFile.of(path, document))]
    project = Project(manifest, files, parse_server_settings(server_settings, manifest.adapter))
    project.place(tables, folder)
    imported_paths = {*project.nodes_by_file, *(file.path for file in project.orphans)}
    others = {path: str(document.get("id")) for path, document in documents.items() if path not in imported_paths}
    _require_free_names(project, tables, others, force)

    result = ImportResult()
    _note_gaps(project, nodes, is_whole=not selected, notes=result.notes)
    texts = {}
    for node in progress.track(tables, lambda node: node.label):
        if text := _render_contract(project, node, result):
            texts[project.placements[node.id].path] = text
    if not selected:
        for orphan in project.orphans:
            _remove_orphan(orphan, result)
    _write_files(folder, texts)
    return result


def _write_files(folder: Path, texts: dict[Path, str]) -> None:
    """Write the contracts. Only those that exist are replaced atomically, which is slow for thousands."""
    folder.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        if path.exists():
            write_text(text, path)
        else:
            path.write_text(text, encoding="utf-8")


def _list_contract_files(folder: Path) -> list[Path]:
    """Return the contract files at any depth of a folder, which need not exist yet."""
    if folder.is_file() or (not folder.exists() and is_contract_file(Path(folder.name))):
        raise ContractOpsError(f"a dbt project gives many contracts, and {folder} is no folder; use -o contracts/")
    if (folder / "dbt_project.yml").exists():
        raise ContractOpsError(
            f"{folder} holds the dbt project's own YAML; use a folder such as {folder / 'contracts'}"
        )
    return sorted(filter(Path.is_file, iter_contract_files(folder)))


def _require_free_names(project: Project, tables: list[Node], others: dict[Path, str], force: bool) -> None:
    """Raise if a new contract would take the file or the id of one that did not come from this project."""
    paths_by_id = {contract_id: path for path, contract_id in others.items()}
    for node in tables:
        placement = project.placements[node.id]
        remedy = f"leave the table out with --exclude {node.label}"
        if placement.existing:
            continue
        if placement.path in others and not force:
            problem = f"{placement.path} exists, and did not come from this dbt project"
            raise ContractOpsError(f"{problem}; {remedy}, or pass --force to replace the file")
        if paths_by_id.get(placement.contract_id, placement.path) != placement.path:
            problem = f"{paths_by_id[placement.contract_id]} has the id that {node.label} would get"
            raise ContractOpsError(f"{problem}; {remedy}, or remove that file")


def _render_contract(project: Project, node: Node, result: ImportResult) -> str | None:
    """Return the text of a table's contract, or None if its file is to stay as it is."""
    draft = draft_contract(project, node, result.notes)
    placement = project.placements[node.id]
    if not placement.existing:
        result.counts["written"] += 1
        return project.origin_of(node).render(draft.document)
    is_compiled = node.compiled_code or node.kind in ("source", "seed")
    origin = project.origin_of(node) if is_compiled else placement.existing.origin
    try:
        update = placement.existing.merge(draft.document, draft.unknown, origin)
        update.load()  # an edit may refer to what dbt no longer has
    except ContractError as error:
        result.problems.append(f"{placement.path} was not updated, as it would not load: {error.problems[0].message}")
        return None
    except ContractOpsError as error:
        result.problems.append(str(error))
        return None
    for place, remark in update.remarks:
        result.notes.add(f"{placement.path.name} at {place}", remark)
    result.counts["updated" if update.text else "unchanged"] += 1
    return update.text


def _remove_orphan(orphan: ImportedFile, result: ImportResult) -> None:
    """Remove the contract of a table that dbt no longer has, unless that would lose what people wrote."""
    if orphan.has_edits:
        result.notes.add(orphan.path.name, "kept for its edits, although dbt no longer has it; remove it by hand")
        return
    orphan.path.unlink()
    result.counts["removed"] += 1
    result.notes.add(orphan.path.name, "removed, as dbt no longer has the table")


def _note_gaps(project: Project, nodes: list[Node], is_whole: bool, notes: Notes) -> None:
    """Note what the artifacts do not show, and what the project has that gets no contract or rule."""
    manifest = project.manifest
    if not manifest.is_compiled:
        remark = "holds no model's compiled SQL, as after 'dbt parse'; run 'dbt compile', and import again"
        notes.add(str(manifest.path), f"the manifest {remark}")
    if not manifest.has_catalog:
        remark = "there is no catalog, so most types are unknown; run 'dbt docs generate', and import again"
        notes.add(str(manifest.path.with_name("catalog.json")), remark)
    for node in nodes:
        if node.is_table:
            _note_columns(project, node, notes)
        elif node.kind == "model":
            notes.add(node.label, "no contract, as an ephemeral model has no table")
        elif manifest.is_test_without_table(node):
            notes.add_not_carried(node.name, "it is about no table")
    if not is_whole:
        return
    for test in manifest.unit_tests:
        notes.add_not_carried(test.name, "a unit test reads no data")
    for node_id in sorted(manifest.disabled - manifest.nodes.keys()):
        notes.add_not_carried(node_id, "it is disabled")


def _note_columns(project: Project, node: Node, notes: Notes) -> None:
    """Note if a table's columns are not all known, or are not those that it was last built with."""
    output = project.outputs.of(node)
    built = {name.lower() for name in project.manifest.catalog.get(node.id, ())}
    if not output.is_complete:
        notes.add(node.label, "not every column is known, so only those that the project names are declared")
    elif built and not built.issuperset(output.columns):
        notes.add(
            node.label, "the code has columns that catalog.json lacks, so 'check' fails until the table is rebuilt"
        )
