"""Read dbt's `manifest.json`, and the `catalog.json` beside it, into the few values that contracts need."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from decimal import Decimal
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, Field, ValidationError, model_validator

from contract_ops.common.encoding import detect_encoding
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value

# The versions of each artifact's schema that can be read. Manifest v20 is v12, as dbt Fusion has numbered it.
_VERSIONS = {"manifest": (7, 8, 9, 10, 11, 12, 20), "catalog": (1,)}
_COMMANDS = {"manifest": "dbt compile", "catalog": "dbt docs generate"}
_SCHEMA_URL = re.compile(r"/dbt/([\w-]+)/v([0-9]{1,6})\b")
_SOURCE_CALL = re.compile(r"""source\(\s*['"]([^'"]+)['"]\s*,\s*['"]([^'"]+)['"]""")
_REF_CALL = re.compile(
    r"""ref\(\s*(?:['"](?P<package>[^'"]+)['"]\s*,\s*)?['"](?P<name>[^'"]+)['"]"""
    r"""(?:\s*,\s*v(?:ersion)?\s*=\s*['"]?(?P<version>[^'")\s]+))?"""
)
_TABLE_KINDS = ("model", "seed", "snapshot", "source")


class _Part(BaseModel):
    """A mapping in an artifact. Other keys are ignored, and a null stands for the default."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, value: Any) -> Any:
        return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value


class Constraint(_Part):
    """A constraint of a model or of a column."""

    type: str
    expression: str = ""
    columns: list[str] = Field(default_factory=list)
    to: str = ""
    to_columns: list[str] = Field(default_factory=list)


class Period(_Part):
    """A freshness threshold, such as 12 hours."""

    count: int | None = None
    period: str = ""


class Freshness(_Part):
    """How old a source's newest row may be."""

    warn_after: Period = Field(default_factory=Period)
    error_after: Period = Field(default_factory=Period)
    filter: str = ""


class ModelContract(_Part):
    """dbt's own `contract` setting."""

    enforced: bool = False


class Config(_Part):
    """The settings of a node of any kind, with dbt's defaults."""

    materialized: str = ""
    meta: dict[str, Any] = Field(default_factory=dict)
    group: str = ""
    contract: ModelContract = Field(default_factory=ModelContract)
    event_time: str = ""
    batch_size: str = ""
    column_types: dict[str, str] = Field(default_factory=dict)
    delimiter: str = ","
    snapshot_meta_column_names: dict[str, str | None] = Field(default_factory=dict)
    hard_deletes: str = ""
    severity: str = "error"
    where: str = ""
    limit: int | None = None
    fail_calc: str = "count(*)"
    warn_if: str = "!= 0"
    error_if: str = "!= 0"


class DocumentedColumn(_Part):
    """A column as the project's YAML describes it. The table need not have it."""

    name: str
    description: str = ""
    data_type: str = ""
    meta: dict[str, Any] = Field(default_factory=dict)
    tags: list[str] = Field(default_factory=list)
    policy_tags: list[str] = Field(default_factory=list)
    constraints: list[Constraint] = Field(default_factory=list)


class GenericTest(_Part):
    """The macro that a generic test calls, and its arguments, whose Jinja is not rendered."""

    name: str
    namespace: str = ""
    kwargs: dict[str, Any] = Field(default_factory=dict)


class Dependencies(_Part):
    """The ids of what a node refers to."""

    nodes: list[str] = Field(default_factory=list)
    macros: list[str] = Field(default_factory=list)


class Expression(_Part):
    """An entity, a dimension or a measure of a semantic model."""

    name: str
    expr: str | int = ""


class Node(_Part):
    """A model, source, seed, snapshot, test, exposure, group or other resource."""

    id: str = Field(alias="unique_id")
    kind: str = Field(alias="resource_type")
    name: str = Field(min_length=1)
    package: str = Field("", alias="package_name")
    file: str = Field("", alias="original_file_path")
    fqn: list[str] = Field(default_factory=list)
    description: str = ""
    tags: list[str] = Field(default_factory=list)
    own_meta: dict[str, Any] = Field(default_factory=dict, alias="meta")
    source_meta: dict[str, Any] = Field(default_factory=dict)
    config: Config = Field(default_factory=Config)
    unrendered_config: dict[str, Any] = Field(default_factory=dict)
    depends_on: Dependencies = Field(default_factory=Dependencies)
    database: str = ""
    schema_name: str = Field("", alias="schema")
    alias: str = ""
    identifier: str = ""
    relation_name: str = ""  # as the compiled SQL of other nodes spells it
    columns: dict[str, DocumentedColumn] = Field(default_factory=dict)
    constraints: list[Constraint] = Field(default_factory=list)
    language: str = "sql"
    raw_code: str = ""
    compiled_code: str = ""
    checksum: dict[str, Any] = Field(default_factory=dict)  # of its file, which is all there is of a seed's content
    root_path: str = ""
    access: str = ""
    version: str | int | Decimal = ""
    latest_version: str | int | Decimal = ""
    deprecation_date: str = ""
    source_name: str = ""
    unrendered_schema: str = ""
    unrendered_database: str = ""
    loaded_at_field: str = ""
    loaded_at_query: str = ""
    freshness: Freshness = Field(default_factory=Freshness)
    generic: GenericTest | None = Field(None, alias="test_metadata")
    attached_node: str = ""
    column_name: str = ""
    owner: dict[str, Any] = Field(default_factory=dict)
    entities: list[Expression] = Field(default_factory=list)
    dimensions: list[Expression] = Field(default_factory=list)
    measures: list[Expression] = Field(default_factory=list)

    @property
    def is_table(self) -> bool:
        """Whether the node is a table or a view in the database, which an ephemeral model is not."""
        return self.kind in _TABLE_KINDS and self.config.materialized != "ephemeral"

    @property
    def table_name(self) -> str:
        """The node's name in its schema."""
        return self.identifier or self.alias or self.name

    @property
    def label(self) -> str:
        """The node's name in a message: `orders`, `orders.v2` or, for a source, `raw.orders`."""
        if self.source_name:
            return f"{self.source_name}.{self.name}"
        return self.name if self.version == "" else f"{self.name}.v{self.version}"

    def read_location(self, part: str) -> str:
        """Return the `schema` or the `database` that the project sets for the node, which no target changes.

        It is empty if the project sets none, and `...` if the node's own file computes it.
        """
        if self.kind == "source":
            return self.unrendered_schema if part == "schema" else self.unrendered_database
        stated = str(self.unrendered_config.get(f"target_{part}") or self.unrendered_config.get(part) or "")
        is_computed = re.search(rf"""\b(target_)?{part}\s*=(?!\s*['"][\w-]*['"]\s*[,)])""", self.raw_code)
        return "..." if stated and is_computed else stated

    @property
    def meta(self) -> dict[str, Any]:
        """The node's `meta`, wherever the project has written it."""
        return self.source_meta | self.config.meta | self.own_meta


class Macro(_Part):
    """A macro's source."""

    name: str = ""
    package_name: str = ""
    macro_sql: str = ""
    depends_on: Dependencies = Field(default_factory=Dependencies)


class _Metadata(_Part):
    adapter_type: str = ""
    project_name: str = ""


class _ManifestFile(_Part):
    metadata: _Metadata
    nodes: dict[str, Node]
    sources: dict[str, Node] = Field(default_factory=dict)
    exposures: dict[str, Node] = Field(default_factory=dict)
    groups: dict[str, Node] = Field(default_factory=dict)
    metrics: dict[str, Node] = Field(default_factory=dict)
    semantic_models: dict[str, Node] = Field(default_factory=dict)
    unit_tests: dict[str, Node] = Field(default_factory=dict)
    macros: dict[str, Macro] = Field(default_factory=dict)
    disabled: dict[str, Any] = Field(default_factory=dict)


class _CatalogColumn(_Part):
    name: str
    type: str = ""
    index: int = 0


class _CatalogTable(_Part):
    columns: dict[str, _CatalogColumn] = Field(default_factory=dict)


class _CatalogFile(_Part):
    nodes: dict[str, _CatalogTable] = Field(default_factory=dict)
    sources: dict[str, _CatalogTable] = Field(default_factory=dict)


_File = TypeVar("_File", _ManifestFile, _CatalogFile)


class Manifest:
    """A dbt project as its artifacts describe it. Raises ContractOpsError if they cannot be read."""

    def __init__(self, path: Path) -> None:
        content = _read_artifact(path, "manifest", _ManifestFile)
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
        self.catalog = _read_catalog(path.with_name("catalog.json")) if self.has_catalog else {}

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
            named = (node for node in parents if node.kind != "source" and node.name == call["name"])
            in_package = (node for node in named if call["package"] in (None, node.package))
            return next((n for n in in_package if str(n.version) == (call["version"] or str(n.latest_version))), None)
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

    def find_readers(self, node: Node) -> list[Node]:
        """Return the tables and exposures that read a node, directly or through ephemeral models and metrics."""
        return self.find_nearest(node, self.children, lambda child: child.is_table or child.kind == "exposure")

    def sort_parents_first(self) -> list[Node]:
        """Return the models, seeds, snapshots and sources, each after those that it refers to."""
        graph = {node.id: node.depends_on.nodes for node in self.nodes.values() if node.kind in _TABLE_KINDS}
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
        children = defaultdict(list)
        for node in self.nodes.values():
            for parent in self.parents(node):
                children[parent.id].append(node)
        return children


def _read_catalog(path: Path) -> dict[str, dict[str, str]]:
    """Return the type of each column, in the table's order, by the id of its node."""
    content = _read_artifact(path, "catalog", _CatalogFile)
    return {
        node_id: {column.name: column.type for column in sorted(table.columns.values(), key=lambda c: c.index)}
        for node_id, table in (content.nodes | content.sources).items()
        if table.columns
    }


def _read_artifact(path: Path, artifact: str, form: type[_File]) -> _File:
    """Read a manifest or a catalog. An error names the place, and never a value, which may be a secret."""
    remedy = f"write it anew with '{_COMMANDS[artifact]}'"
    try:
        content = path.read_bytes()
        document = json.loads(content.decode(detect_encoding(content)).lstrip("\ufeff"), parse_float=Decimal)
    except OSError as error:
        raise ContractOpsError(f"{path}: cannot be read ({error.strerror}); check the path, or {remedy}") from None
    except json.JSONDecodeError as error:
        raise ContractOpsError(f"{path}:{error.lineno}: invalid JSON in column {error.colno}; {remedy}") from None
    except (ValueError, RecursionError):
        raise ContractOpsError(f"{path}: is not a JSON file in UTF-8; {remedy}") from None
    _check_version(path, artifact, document)
    try:
        return form.model_validate(document)
    except ValidationError as error:
        problem = error.errors()[0]
        place = "/".join(map(str, problem["loc"]))
        fault = "is missing" if problem["type"] == "missing" else f"is not as in dbt's {artifact}"
        raise ContractOpsError(f"{path}: '{place}' {fault}; {remedy}") from None


def _check_version(path: Path, artifact: str, document: Any) -> None:
    """Raise ContractOpsError unless a document says that it is this artifact, in a version that can be read."""
    metadata = document.get("metadata") if isinstance(document, dict) else None
    stated = _SCHEMA_URL.search(str(metadata.get("dbt_schema_version"))) if isinstance(metadata, dict) else None
    if not stated:
        problem = f"does not say in metadata.dbt_schema_version which version of dbt's {artifact} it is"
        raise ContractOpsError(f"{path}: {problem}; write it anew with '{_COMMANDS[artifact]}'")
    if stated[1] != artifact:
        raise ContractOpsError(f"{path}: is dbt's {stated[1]}, not its {artifact}; use target/{artifact}.json")
    version, known = int(stated[2]), _VERSIONS[artifact]
    if version not in known:
        remedy = "upgrade dbt to 1.3 or later" if version < known[0] else "upgrade contract-ops, or use dbt 1.3 to 1.11"
        versions = ", ".join(f"v{number}" for number in known)
        raise ContractOpsError(f"{path}: is a {artifact} of the unknown version v{version}, not {versions}; {remedy}")
