"""A dbt project as a graph of nodes: what each refers to, what reads it, and which tests it has."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.dbt.artifacts import read_catalog, read_manifest
from contract_ops.contracts.interop.dbt.nodes import TABLE_KINDS, Macro, Node

_SOURCE_CALL = re.compile(r"""source\(\s*['"]([^'"]+)['"]\s*,\s*['"]([^'"]+)['"]""")
_REF_CALL = re.compile(
    r"""ref\(\s*(?:['"](?P<package>[^'"]+)['"]\s*,\s*)?['"](?P<name>[^'"]+)['"]"""
    r"""(?:\s*,\s*v(?:ersion)?\s*=\s*['"]?(?P<version>[^'")\s]+))?"""
)


class Manifest:
    """A dbt project as its artifacts describe it. Raises ContractOpsError if they cannot be read."""

    def __init__(self, path: Path) -> None:
        content = read_manifest(path)
        parts = (content.sources, content.nodes, content.exposures, content.metrics, content.semantic_models)
        self.path = path
        self.project = content.metadata.project_name
        self.adapter = content.metadata.adapter_type
        self.nodes = dict(sorted((node.id, node) for part in parts for node in part.values()))
        self.groups = {group.name: group for group in content.groups.values()}
        self.unit_tests = list(content.unit_tests.values())
        self.macros = content.macros
        self.disabled = set(content.disabled)
        self.has_catalog = path.with_name("catalog.json").exists()
        # Each table's column names and types, as the database had them when the catalog was written.
        self.catalog = read_catalog(path.with_name("catalog.json")) if self.has_catalog else {}

    @cached_property
    def project_folder(self) -> Path:
        """The folder of `dbt_project.yml`, as far as the manifest's own place shows it."""
        folders = self.path.absolute().parents
        return next((folder for folder in folders if (folder / "dbt_project.yml").is_file()), folders[0].parent)

    @cached_property
    def duckdb_files(self) -> list[Path]:
        """The files in or just below the project's folder that may be its database, which the manifest only names."""
        patterns = ("*.duckdb", "*.db", "*/*.duckdb", "*/*.db")
        return [file for pattern in patterns for file in self.project_folder.glob(pattern)]

    @property
    def is_compiled(self) -> bool:
        """Whether any model has its compiled SQL. None has after `dbt parse`."""
        models = [node for node in self.nodes.values() if node.kind == "model"]
        return not models or any(model.compiled_code for model in models)

    def require_compiled(self) -> None:
        """Raise ContractOpsError unless the manifest holds compiled SQL."""
        if not self.is_compiled:
            problem = "holds no model's compiled SQL, as after 'dbt parse' or 'dbt test'"
            raise ContractOpsError(f"{self.path}: {problem}; run 'dbt compile' or 'dbt docs generate' last")

    def parents(self, node: Node) -> list[Node]:
        """Return the nodes that a node refers to."""
        return [self.nodes[parent] for parent in dict.fromkeys(node.depends_on.nodes) if parent in self.nodes]

    def children(self, node: Node) -> list[Node]:
        """Return the nodes that refer to a node."""
        return self._children.get(node.id, [])

    def tests_of(self, node: Node) -> list[Node]:
        """Return a node's data tests. A singular test belongs to the first table that it refers to."""
        return [test for test in self.children(node) if test.kind == "test" and self.find_tested(test) is node]

    def find_tested(self, test: Node) -> Node | None:
        """Return the node that a data test is about."""
        if test.attached_node in self.nodes:
            return self.nodes[test.attached_node]
        if test.generic and (named := self.resolve(str(test.generic.kwargs.get("model", "")), test)):
            return named
        return next((parent for parent in self.parents(test) if parent.is_table), None)

    def is_test_without_table(self, node: Node) -> bool:
        """Return whether a node is a data test of an ephemeral model, or of nothing."""
        return node.kind == "test" and not ((tested := self.find_tested(node)) and tested.is_table)

    def resolve(self, reference: str, referrer: Node) -> Node | None:
        """Return the parent of a node that a call of `ref` or `source`, or a rendered one, stands for."""
        parents = self.parents(referrer)
        if call := _SOURCE_CALL.search(reference):
            return next((node for node in parents if (node.source_name, node.name) == call.groups()), None)
        if call := _REF_CALL.search(reference):
            return next((node for node in parents if _matches_ref(node, call)), None)
        return next((node for node in (*parents, referrer) if reference and node.relation_name == reference), None)

    def find_nearest(
        self, start: Node, step: Callable[[Node], Iterable[Node]], stops: Callable[[Node], bool]
    ) -> list[Node]:
        """Return the first node that `stops` accepts on each path from `start`, through parents or children."""
        seen = {start.id}
        found: list[Node] = []
        to_visit = [start]
        while to_visit:
            for node in step(to_visit.pop()):
                if node.id not in seen:
                    seen.add(node.id)
                    (found if stops(node) else to_visit).append(node)
        return sorted(found, key=lambda node: node.id)

    def find_tables_read(self, node: Node) -> list[Node]:
        """Return the tables that a node reads, directly or through ephemeral models and metrics."""
        return self.find_nearest(node, self.parents, lambda parent: parent.is_table)

    def find_readers(self, node: Node) -> list[Node]:
        """Return the tables and exposures that read a node, directly or through ephemeral models and metrics."""
        return self.find_nearest(node, self.children, lambda child: child.is_table or child.kind == "exposure")

    def sort_parents_first(self) -> list[Node]:
        """Return the models, seeds, snapshots and sources, each after those that it refers to."""
        graph = {node.id: node.depends_on.nodes for node in self.nodes.values() if node.kind in TABLE_KINDS}
        try:
            return [self.nodes[node_id] for node_id in TopologicalSorter(graph).static_order() if node_id in graph]
        except CycleError as error:
            cycle = quote_value(error.args[1][0])
            raise ContractOpsError(f"{self.path}: {cycle} depends on itself; 'dbt compile' shows the cycle") from None

    def list_own_macros(self, node: Node) -> list[Macro]:
        """Return the macros that a node calls, directly or not, apart from dbt's and its adapter's."""
        found: dict[str, Macro] = {}
        to_visit = list(node.depends_on.macros)
        while to_visit:
            macro_id = to_visit.pop()
            macro = self.macros.get(macro_id)
            if macro and macro_id not in found and macro.package_name not in ("dbt", f"dbt_{self.adapter}"):
                found[macro_id] = macro
                to_visit += macro.depends_on.macros
        return [found[macro_id] for macro_id in sorted(found)]

    @cached_property
    def overridden_tests(self) -> set[str]:
        """The names of the generic tests that the project defines itself, in place of any of dbt's or a package's."""
        names = (macro.name for macro in self.macros.values() if macro.package_name == self.project)
        return {match[1] for name in names if (match := re.fullmatch(r"(?:\w+__)?test_(\w+)", name))}

    @cached_property
    def _children(self) -> dict[str, list[Node]]:
        """The nodes that refer to each node, by its id."""
        children = defaultdict(list)
        for node in self.nodes.values():
            for parent in self.parents(node):
                children[parent.id].append(node)
        return children


def _matches_ref(node: Node, call: re.Match[str]) -> bool:
    """Return whether a call of `ref` names a node. Without a version, it means the latest."""
    is_named = node.kind != "source" and node.name == call["name"] and call["package"] in (None, node.package)
    return is_named and str(node.version) == (call["version"] or str(node.latest_version))
