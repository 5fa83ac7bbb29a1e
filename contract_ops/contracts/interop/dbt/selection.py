"""Choose a project's tables with the common part of dbt's selection syntax, such as `tag:finance` or `+orders`."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import closest_match, quote_value, suggest_alternative
from contract_ops.contracts.interop.dbt.manifest import Manifest
from contract_ops.contracts.interop.dbt.nodes import Node

_TERM = re.compile(r"(?P<up>[0-9]{0,6}\+)?(?:(?P<method>[\w.]+):)?(?P<value>.*?)(?P<down>\+[0-9]{0,6})?")


def _list_qualified_names(node: Node) -> list[str]:
    """Return a node's name, and the dotted path of each folder above it, with and without its package."""
    paths = [node.fqn[start:end] for start in (0, 1) for end in range(start + 1, len(node.fqn) + 1)]
    return [node.label] if node.kind == "source" else [node.name, node.label, *map(".".join, paths)]


def _list_paths(node: Node) -> list[str]:
    """Return the path of a node's file, and of each folder above it."""
    file = PurePosixPath(node.file.replace("\\", "/"))
    return [str(path) for path in (file, *file.parents)]


# For each method, the values by which it selects a node.
_METHODS: dict[str, Callable[[Node], Sequence[str]]] = {
    "fqn": _list_qualified_names,
    "path": _list_paths,
    "tag": lambda node: node.tags,
    "package": lambda node: [node.package],
    "group": lambda node: [node.config.group],
    "access": lambda node: [node.access],
    "resource_type": lambda node: [node.kind],
    "config.materialized": lambda node: [node.config.materialized],
    "exposure": lambda node: [node.name] if node.kind == "exposure" else [],
    "source": lambda node: [node.source_name, node.label, f"{node.package}.{node.label}"] if node.source_name else [],
}


def select_nodes(manifest: Manifest, selected: Sequence[str], excluded: Sequence[str]) -> list[Node]:
    """Return the nodes that any of `selected` matches, or else all, without those that any of `excluded` does."""
    chosen = _match_any(manifest, selected) if selected else set(manifest.nodes)
    chosen -= _match_any(manifest, excluded)
    return [node for node in manifest.nodes.values() if node.id in chosen]


def _match_any(manifest: Manifest, selectors: Sequence[str]) -> set[str]:
    """Return the ids that some selectors match. A space unites terms, and a comma intersects them."""
    matched: set[str] = set()
    for alternative in " ".join(selectors).split():
        matched |= set.intersection(*(_match_term(manifest, term) for term in alternative.split(",")))
    return matched


def _match_term(manifest: Manifest, term: str) -> set[str]:
    """Return the ids that one term matches. Raise ContractOpsError if there is none, which is most likely a typo."""
    parts = _TERM.fullmatch(term)
    assert parts
    value = parts["value"].removeprefix("./").rstrip("/")
    method = parts["method"] or ("path" if "/" in parts["value"] else "fqn")
    if method not in _METHODS:
        raise ContractOpsError(f"cannot select by {quote_value(method)}; {suggest_alternative(method, _METHODS)}")
    values = {node.id: _METHODS[method](node) for node in manifest.nodes.values()}
    matched = {node_id for node_id, own in values.items() if any(text and fnmatchcase(text, value) for text in own)}
    if not matched:
        nearest = closest_match(value, {text for own in values.values() for text in own})
        remedy = f"did you mean {quote_value(nearest)}?" if nearest else "'dbt ls' lists what the project has"
        raise ContractOpsError(f"{manifest.path}: nothing matches {quote_value(term)}; {remedy}")
    ancestors = _walk(manifest, matched, manifest.parents, parts["up"])
    return ancestors | _walk(manifest, matched, manifest.children, parts["down"])


def _walk(manifest: Manifest, start: set[str], step: Callable[[Node], list[Node]], operator: str | None) -> set[str]:
    """Return some ids with those that a graph operator such as `+` or `2+` reaches from them."""
    steps_left = float(operator.strip("+") or math.inf) if operator else 0
    reached, newest = set(start), start
    while newest and steps_left:
        newest = {node.id for node_id in newest for node in step(manifest.nodes[node_id])} - reached
        reached |= newest
        steps_left -= 1
    return reached
