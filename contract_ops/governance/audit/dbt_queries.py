"""Take a dbt manifest as the record of who reads which column."""

from __future__ import annotations

from collections.abc import Iterator

from contract_ops.contracts.interop.dbt.dialects import replace_relation
from contract_ops.contracts.interop.dbt.manifest import Manifest
from contract_ops.contracts.interop.dbt.nodes import Node
from contract_ops.contracts.interop.dbt.outputs import address_of, name_external_sources

_READER_KINDS = ("model", "snapshot", "analysis", "exposure", "semantic_model")  # a test is no use of a column


def list_reads(manifest: Manifest) -> Iterator[tuple[Node, str]]:
    """Yield each reader in a project with SQL for what it reads. An ephemeral model's is part of its readers' own."""
    manifest.require_compiled()
    for node in manifest.nodes.values():
        if node.kind not in _READER_KINDS or node.config.materialized == "ephemeral":
            continue
        if node.has_compiled_sql:
            yield node, _without_own_table(manifest, node)
            continue
        for parent in manifest.find_tables_read(node):
            yield node, f"select {_list_selected(node)} from {address_of(manifest, parent)}"


def _list_selected(node: Node) -> str:
    """Return a select list for what a node without SQL reads of its parents."""
    if node.kind == "exposure":
        return "*"
    parts = (*node.entities, *node.dimensions, *node.measures)
    # A macro that is not expanded may stand for any column, which leaves their use unknown.
    return ", ".join(str(part.expr or part.name) for part in parts) or "{{ columns }}"


def _without_own_table(manifest: Manifest, node: Node) -> str:
    """Return a model's SQL in which it does not count as a reader of itself, as an incremental one would."""
    return replace_relation(name_external_sources(manifest, node), node.relation_name, "dbt_this")
