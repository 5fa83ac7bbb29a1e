"""Find the models and exposures of a dbt project that a change to a table's columns reaches."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache, partial
from typing import Any

from contract_ops.contracts.interop.dbt.dialects import dialect_of
from contract_ops.contracts.interop.dbt.manifest import Manifest
from contract_ops.contracts.interop.dbt.nodes import Node
from contract_ops.contracts.interop.dbt.outputs import name_external_sources
from contract_ops.contracts.model import Consumer, Contract, Field, Table
from contract_ops.governance.column_usage import ColumnResolver, parse_statements
from contract_ops.governance.gate.change_types import Change

_CACHED_MODELS = 256  # syntax trees are large, and the same few models are asked about one column after another


class Impact:
    """Follows columns down a project's graph. It reads the changed SQL, so it leaves out a model that was adapted."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._reads: dict[tuple[str, str, str], bool] = {}
        self._find_readers = cache(lambda node_id: manifest.find_readers(manifest.nodes[node_id]))
        self._parse = lru_cache(_CACHED_MODELS)(partial(_parse_model, manifest))

    def find_consumers(self, nodes: Mapping[Table, Node], changes: Sequence[Change]) -> list[Consumer]:
        """Return those whom the breaking changes reach as consumers, each with the fields through which they do.

        Exposures come first, since they are what people look at.
        """
        breaking = [change for change in changes if change.type.breaks or change.type.needs_review]
        uses: dict[tuple[bool, str], list[str]] = defaultdict(list)
        for table, node in nodes.items():
            paths = {change.field for change in breaking if change.object in (None, table.name)}
            paths |= {path.partition(".")[0] for path in paths if path}  # a member is read through its struct
            for field in (field for field in table.fields if None in paths or field.path in paths):
                for reader in self._follow(node, field.column.lower()):
                    uses[reader.kind != "exposure", reader.label].append(f"{table.name}.{field.path}")
        return [Consumer(name=name, uses=tuple(fields)) for (_, name), fields in sorted(uses.items())]

    def _follow(self, start: Node, column: str) -> list[Node]:
        """Return the nodes that depend on a column.

        A model that names it fails, and so does all that is built from that model. One that has it by a star only
        passes the change on to those that read the column there.
        """
        reached: dict[str, Node] = {}
        failed: set[str] = set()
        to_visit = [start]
        while to_visit:
            parent = to_visit.pop()
            for child in self._find_readers(parent.id):
                if child.id in failed or not (parent.id in failed or self._may_read(child, parent, column)):
                    continue
                fails = parent.id in failed or not _has_only_by_star(child, column)
                if fails or child.id not in reached:
                    to_visit.append(child)
                if fails:
                    failed.add(child.id)
                reached[child.id] = child
        return list(reached.values())

    def _may_read(self, child: Node, parent: Node, column: str) -> bool:
        """Return whether a node reads its parent's column. Without SQL that shows otherwise, it may."""
        if not child.has_compiled_sql:
            return True
        key = (child.id, parent.id, column)
        if key not in self._reads:
            field = Field(name=column, path=column, column=column)
            table = Table(
                name=parent.table_name, physical_name=f"{parent.schema_name}.{parent.table_name}", fields=(field,)
            )
            resolver = ColumnResolver(Contract(id=parent.id, version="", path=self._manifest.path, tables=(table,)))
            analysis = resolver.analyze(*self._parse(child.id))
            self._reads[key] = bool(analysis.read or analysis.possibly_read)
        return self._reads[key]


def _parse_model(manifest: Manifest, node_id: str) -> tuple[str, list[Any] | None]:
    """Return a model's SQL with its syntax trees, which are None if it cannot be parsed."""
    text = name_external_sources(manifest, manifest.nodes[node_id])
    return text, parse_statements(text, dialect_of(manifest.adapter))


def _has_only_by_star(node: Node, column: str) -> bool:
    """Return whether a model's SQL never names a column that it reads."""
    mention = rf"(?<!\w){re.escape(column)}(?!\w)"
    return node.has_compiled_sql and not re.search(mention, node.compiled_code, re.IGNORECASE)
