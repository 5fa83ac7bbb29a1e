"""The nodes and macros of a dbt manifest, with only the keys that contracts need."""

from __future__ import annotations

import re
from decimal import Decimal
from typing import Any

from pydantic import BaseModel, Field, model_validator

from contract_ops.contracts.interop.dbt.dialects import unquote_name

TABLE_KINDS = ("model", "seed", "snapshot", "source")


class ArtifactPart(BaseModel):
    """A mapping in an artifact. Other keys are ignored, and a null stands for the default."""

    @model_validator(mode="before")
    @classmethod
    def _drop_nulls(cls, value: Any) -> Any:
        """Leave out the keys whose values are null."""
        return {key: item for key, item in value.items() if item is not None} if isinstance(value, dict) else value


class Constraint(ArtifactPart):
    """A constraint of a model or of a column."""

    type: str
    expression: str = ""
    columns: list[str] = Field(default_factory=list)
    to: str = ""
    to_columns: list[str] = Field(default_factory=list)


class Period(ArtifactPart):
    """A freshness threshold, such as 12 hours."""

    count: int | None = None
    period: str = ""


class Freshness(ArtifactPart):
    """How old a source's newest row may be."""

    warn_after: Period = Field(default_factory=Period)
    error_after: Period = Field(default_factory=Period)
    filter: str = ""


class ModelContract(ArtifactPart):
    """dbt's own `contract` setting."""

    enforced: bool = False


class Config(ArtifactPart):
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


class DocumentedColumn(ArtifactPart):
    """A column as the project's YAML describes it. The table need not have it."""

    name: str
    description: str = ""
    data_type: str = ""
    meta: dict[str, Any] = Field(default_factory=dict)
    tags: list[str] = Field(default_factory=list)
    policy_tags: list[str] = Field(default_factory=list)
    constraints: list[Constraint] = Field(default_factory=list)

    @property
    def key(self) -> str:
        """The column's name without quotes and in lower case, by which it is looked up."""
        return unquote_name(self.name).lower()


class GenericTest(ArtifactPart):
    """The macro that a generic test calls, and its arguments, whose Jinja is not rendered."""

    name: str
    namespace: str = ""
    kwargs: dict[str, Any] = Field(default_factory=dict)


class Dependencies(ArtifactPart):
    """The ids of what a node refers to."""

    nodes: list[str] = Field(default_factory=list)
    macros: list[str] = Field(default_factory=list)


class Expression(ArtifactPart):
    """An entity, a dimension or a measure of a semantic model."""

    name: str
    expr: str | int = ""


class Node(ArtifactPart):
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
        return self.kind in TABLE_KINDS and self.config.materialized != "ephemeral"

    @property
    def is_external(self) -> bool:
        """Whether the node is a source that dbt reads from files, and not from a table."""
        return self.kind == "source" and bool(self.meta.get("external_location") or "'" in self.relation_name)

    @property
    def has_compiled_sql(self) -> bool:
        """Whether the node is written in SQL, and the manifest has that as it would be run."""
        return self.language == "sql" and bool(self.compiled_code)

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


class Macro(ArtifactPart):
    """A macro's source."""

    name: str = ""
    package_name: str = ""
    macro_sql: str = ""
    depends_on: Dependencies = Field(default_factory=Dependencies)
