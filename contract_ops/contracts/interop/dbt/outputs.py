"""Work out the real columns of every table in a dbt project.

The project's code goes before the catalog, which shows each table as it was last built, however new the file is. The
catalog gives the columns of sources, and whatever the code does not show.
"""

from __future__ import annotations

import csv
import hashlib
from collections.abc import Container
from dataclasses import replace
from functools import partial
from pathlib import Path

from sqlglot import exp

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.dbt.column_types import ColumnType, choose_type, read_type
from contract_ops.contracts.interop.dbt.dialects import (
    dialect_of,
    parse_one,
    quote_name,
    replace_relation,
    unquote_name,
)
from contract_ops.contracts.interop.dbt.manifest import Manifest
from contract_ops.contracts.interop.dbt.nodes import Node
from contract_ops.contracts.interop.dbt.select_columns import Column, ColumnFinder, Output, index_columns, type_of

_SNAPSHOT_COLUMNS = ("dbt_scd_id", "dbt_updated_at", "dbt_valid_from", "dbt_valid_to")
_DIGEST_CHARACTERS = 12


class Outputs:
    """The columns of each model, seed, snapshot and source, and a digest of the code that they follow from."""

    def __init__(self, manifest: Manifest) -> None:
        self.dialect = dialect_of(manifest.adapter)
        self._manifest = manifest
        self._outputs: dict[str, Output] = {}
        self._digests: dict[str, str] = {}
        self._by_address: dict[tuple[str, ...], list[Node]] = {}  # a source may name the table of a model
        self._ranks: dict[str, int] = {}  # a node's is higher than those of its parents
        for node in manifest.sort_parents_first():
            self._ranks[node.id] = len(self._ranks)
            if node.is_table:
                address = (node.database.lower(), node.schema_name.lower(), node.table_name.lower())
                for key in (address, address[1:]):
                    self._by_address.setdefault(key, []).append(node)

    def of(self, node: Node) -> Output:
        """Return what is known of a table's columns."""
        for each in self._list_missing(node, self._outputs):
            self._outputs[each.id] = self._add_catalog(each, self._read_code(each)) if each.is_table else Output()
        return self._outputs[node.id]

    def digest_of(self, node: Node) -> str:
        """Return a digest of the code of a node, of its macros and of all that it is built from."""
        for each in self._list_missing(node, self._digests):
            self._digests[each.id] = self._digest_code(each)
        return self._digests[node.id]

    def _list_missing(self, node: Node, done: Container[str]) -> list[Node]:
        """Return those of a node and its ancestors that are not `done`, parents first. Only their SQL gets parsed."""
        missing: dict[str, Node] = {}
        to_visit = [node]
        while to_visit:
            each = to_visit.pop()
            if each.id in self._ranks and each.id not in done and each.id not in missing:
                missing[each.id] = each
                to_visit += self._manifest.parents(each)
        return sorted(missing.values(), key=lambda each: self._ranks[each.id])

    def _digest_code(self, node: Node) -> str:
        """Return a node's digest, given those of its parents. White space does not count."""
        macros = [macro.macro_sql for macro in self._manifest.list_own_macros(node)]
        parents = [self._digests.get(parent, parent) for parent in sorted(node.depends_on.nodes)]
        code = str(node.checksum.get("checksum")) if node.kind == "seed" else node.raw_code
        words = " ".join([node.identifier, code, *macros, *parents]).split()
        return hashlib.sha256(" ".join(words).encode(errors="replace")).hexdigest()[:_DIGEST_CHARACTERS]

    def _read_code(self, node: Node) -> Output:
        """Return the columns that a node's own file shows."""
        if node.kind == "source":
            return Output.unknown(f"only catalog.json has the columns of the source {quote_value(node.label)}")
        if node.kind == "seed":
            return self._read_seed(node)
        output = self._read_sql(node)
        if node.kind == "snapshot":
            added = [*_SNAPSHOT_COLUMNS, *(["dbt_is_deleted"] if node.config.hard_deletes == "new_record" else [])]
            names = (node.config.snapshot_meta_column_names.get(name) or name for name in added)
            return replace(output, columns=index_columns([*output.columns.values(), *map(Column, names)]))
        if not output.is_complete and node.config.contract.enforced:  # dbt builds no table with other columns
            declared = (Column(unquote_name(column.name), is_current=False) for column in node.columns.values())
            kept = (column for column in declared if not output.lacks(column.name))
            return replace(output, columns=index_columns([*output.columns.values(), *kept]), is_complete=True)
        return output

    def _read_sql(self, node: Node) -> Output:
        """Return the columns of a model's or a snapshot's compiled SQL."""
        if node.language != "sql":
            return Output.unknown(f"{quote_value(node.label)} is written in {node.language.title()}")
        if not node.compiled_code:
            return Output.unknown(f"the manifest has no compiled SQL for {quote_value(node.label)}")
        query = parse_one(name_external_sources(self._manifest, node), self.dialect)
        if isinstance(query, exp.Query | exp.Pivot):
            try:
                return ColumnFinder(self.dialect, partial(self._find_table, self._ranks[node.id])).find(query, {})
            except RecursionError:
                return Output.unknown(f"the SQL of {quote_value(node.label)} is nested too deeply")
        return Output.unknown(f"the SQL of {quote_value(node.label)} could not be parsed")

    def _find_table(self, rank: int, table: exp.Table) -> Output:
        """Return the columns of a table that the node with this rank reads."""
        named = self._by_address.get(tuple(part.name.lower() for part in table.parts), ())
        earlier = [node for node in named if self._ranks[node.id] < rank]  # an incremental model may read itself
        return self.of(earlier[-1]) if earlier else Output.unknown("it selects * from a table that dbt does not know")

    def _read_seed(self, node: Node) -> Output:
        """Return the columns in the header of a seed's file."""
        root = self._manifest.project_folder
        folder = root if node.package == self._manifest.project else root / "dbt_packages" / node.package
        types = {name.lower(): read_type(text, self.dialect) for name, text in node.config.column_types.items()}
        for path in (folder / node.file, Path(node.root_path, node.file)):
            try:
                with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                    header = next(csv.reader(file, delimiter=node.config.delimiter[:1] or ","), [])
            except (OSError, ValueError, csv.Error):
                continue
            return Output.of(Column(name.strip(), types.get(name.strip().lower())) for name in header if name.strip())
        return Output.unknown(f"the file of the seed {quote_value(node.label)} was not found")

    def _add_catalog(self, node: Node, output: Output) -> Output:
        """Return an output with the types, and if it is incomplete the other columns, that the catalog has."""
        built = self._read_catalog(node)
        enforced = {
            column.key: read_type(column.data_type, self.dialect)
            for column in node.columns.values()
            if column.data_type and node.config.contract.enforced
        }
        columns = {
            name: _add_type(column, enforced.get(name), built.get(name)) for name, column in output.columns.items()
        }
        if output.is_complete or not built:
            return replace(output, columns=columns)
        others = (column for column in built.values() if not output.lacks(column.name))
        return replace(output, columns=index_columns([*columns.values(), *others]), is_complete=True)

    def _read_catalog(self, node: Node) -> dict[str, Column]:
        """Return a table's columns as it was last built. No change to the project can alter those of a source."""
        types = self._manifest.catalog.get(node.id, {})
        is_current = node.kind == "source"
        return index_columns(
            Column(self._spell(name), read_type(text, self.dialect), is_current, is_current)
            for name, text in types.items()
            if "." not in name or name.partition(".")[0] not in types  # BigQuery lists a struct's members too
        )

    def _spell(self, name: str) -> str:
        """Return a name from the catalog as a project would write it. Snowflake has unquoted names in upper case."""
        return name.lower() if self.dialect in ("snowflake", "oracle") and name.isupper() else name


def _add_type(column: Column, enforced: ColumnType | None, built: Column | None) -> Column:
    """Return a column with the best of its types: from its SQL, from dbt's enforced contract, or from the catalog."""
    inferred = column.type
    if enforced and (not inferred or inferred.logical == enforced.logical or inferred.agrees_with(enforced)):
        return replace(column, type=choose_type(enforced, type_of(built)), is_type_current=True)
    chosen = choose_type(inferred, type_of(built))
    is_type_current = column.is_type_current and inferred is not None
    return replace(column, type=chosen, is_type_current=is_type_current)


def name_external_sources(manifest: Manifest, node: Node) -> str:
    """Return a node's compiled SQL with a table's name in place of each source that dbt-duckdb reads from files."""
    text = node.compiled_code
    for parent in manifest.find_tables_read(node):
        if parent.is_external:
            text = replace_relation(text, parent.relation_name, address_of(manifest, parent))
    return text


def address_of(manifest: Manifest, node: Node) -> str:
    """Return a table's schema and name as SQL."""
    return ".".join(quote_name(part, dialect_of(manifest.adapter)) for part in (node.schema_name, node.table_name))
