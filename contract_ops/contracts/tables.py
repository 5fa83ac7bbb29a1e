"""Read the objects of `schema`, and their fields at every depth."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from types import MappingProxyType
from typing import Any

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.dateformat import ISO_8601, date_format_to_regex
from contract_ops.contracts.extensions import ErrorCollector, read_extensions, to_model_arguments, validate_timezone
from contract_ops.contracts.literals import parse_literal
from contract_ops.contracts.model import (
    NESTED_TYPES,
    TEMPORAL_TYPES,
    DriftPolicy,
    Field,
    ForeignKey,
    Lifecycle,
    Table,
    iter_field_paths,
)
from contract_ops.contracts.physical_types import parse_physical_type
from contract_ops.contracts.quality import read_quality, read_runbook
from contract_ops.contracts.yaml_reader import YamlMap, iter_mappings, source_text

BOUND_OPTIONS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
MAX_NESTING_DEPTH = 8  # each level multiplies the size of a column's SQL

_OPEN_CLASSIFICATIONS = ("public", "internal")


class TableReader:
    def __init__(self, node: YamlMap, api_version: str, faults: ErrorCollector) -> None:
        self.node, self.faults = node, faults
        self.has_timestamp_type = api_version >= "v3.1"
        self.foreign_keys: list[ForeignKey] = []

    def read(self) -> Table:
        node, ours = self.node, read_extensions(self.node, "object", self.faults)
        fields = tuple(self._properties(node, None, 0))
        for entry in iter_mappings(node, "relationships"):
            self._foreign_key(entry, entry["from"])
        drift = ours.get("drift", True)
        table = Table(
            name=node["name"],
            physical_name=node.get("physicalName", node["name"]),
            id=node.get("id"),
            description=node.get("description"),
            fields=fields,
            quality=read_quality(node, None, self.faults),
            foreign_keys=tuple(self.foreign_keys),
            undeclared_fields=ours.get("undeclaredFields", "warn"),
            drift=None
            if drift is False
            else DriftPolicy(**to_model_arguments(None if drift is True else drift, self.faults)),
            runbook=read_runbook(node),
            line=node.line,
        )
        named = [(name, rule.line) for rule in table.quality for name in rule.arguments.get("properties", ())]
        if table.drift and table.drift.segment_by:
            named.append((table.drift.segment_by, drift.line))
        for name, line in named:
            if not table.find(name):
                paths = [chain[-1].path for chain in iter_field_paths(fields)]
                self.faults.error(
                    line, f"'{table.name}' has no field {quote_value(name)}; {suggest_alternative(name, paths)}"
                )
        return table

    def _properties(self, node: YamlMap, parent: Field | None, depth: int) -> Iterator[Field]:
        children = list(iter_mappings(node, "properties"))
        self.faults.require_unique("field", [(child["name"], child.line) for child in children])
        self.faults.require_unique("field id", [(child.get("id"), child.line) for child in children])
        for child in children:
            path = f"{parent.path}.{child['name']}" if parent else child["name"]
            yield self._field(child, child["name"], path, parent, depth)

    def _field(self, node: YamlMap, name: str, path: str, parent: Field | None, depth: int) -> Field:
        ours = read_extensions(node, "field", self.faults)
        lifecycle = to_model_arguments(ours.get("lifecycle"), self.faults)
        lifecycle.setdefault("stage", "deprecated" if node.get("deprecated") else "stable")
        classification = node.get("classification", "public").strip().lower()
        kind = self._type(node)
        field = Field(
            name=name,
            path=path,
            column=node.get("physicalName", name),
            id=node.get("id"),
            type=kind,
            accepts_dates=kind != node.get("logicalType"),
            physical=parse_physical_type(node["physicalType"]) if "physicalType" in node else None,
            required=node.get("required", False),
            unique=node.get("unique", False),
            key_position=node.get("primaryKeyPosition", -1) if node.get("primaryKey") else None,
            options=node.get("logicalTypeOptions", {}),
            classified=classification not in _OPEN_CLASSIFICATIONS or bool(parent and parent.classified),
            derived=node.get("semanticType", "column") != "column" and "transformLogic" in node,
            description=node.get("description"),
            unit=ours.get("unit"),
            lifecycle=Lifecycle(**lifecycle),
            drift=ours.get("drift", parent.drift if parent else True),
            runbook=read_runbook(node) or (parent.runbook if parent else None),
            line=node.line,
        )
        field = replace(field, options=MappingProxyType(self._options(node, field)))
        for entry in iter_mappings(node, "relationships"):
            self._foreign_key(entry, f"{self.node['name']}.{path}")
        return replace(
            field,
            enum=self._enum(node, field),
            quality=read_quality(node, field, self.faults),
            members=tuple(self._members(node, field, depth + 1)),
        )

    def _type(self, node: YamlMap) -> str | None:
        """A `date` holds a time of day where its format, its physical type or ODCS 3.0 says that it may."""
        kind: str | None = node.get("logicalType")
        if kind != "date":
            return kind
        physical = parse_physical_type(node.get("physicalType", "")).logical
        if form := node.get("logicalTypeOptions", {}).get("format"):
            timed = "mm" in form
        else:
            timed = physical == "timestamp" or (physical != "date" and not self.has_timestamp_type)
        return "timestamp" if timed else kind

    def _members(self, node: YamlMap, field: Field, depth: int) -> Iterator[Field]:
        if field.type in NESTED_TYPES and depth > MAX_NESTING_DEPTH:
            self.faults.error(
                node.line, f"fields nest deeper than the limit of {MAX_NESTING_DEPTH}; leave the rest undeclared"
            )
        elif field.type == "object":
            yield from self._properties(node, field, depth)
        elif field.type == "array" and "items" in node:
            yield self._field(node["items"], "", f"{field.path}[]", field, depth)
        elif field.type == "map":
            for side in ("key", "value"):
                yield self._field(node["map"][side], "", f"{field.path}{{{side}}}", field, depth)

    def _options(self, node: YamlMap, field: Field) -> dict[str, Any]:
        given = node.get("logicalTypeOptions", {})
        options: dict[str, Any] = {}
        if given and field.type in (None, "boolean"):
            self.faults.error(given.line, "these options need a 'logicalType' that takes them; add or correct it")
            return {}
        # A bound is read with the format and the zone, so those go first.
        for key in sorted(given, key=lambda key: key in BOUND_OPTIONS):
            with self.faults.catch_at(given.line_of(key)):
                options[key] = _option(key, given, replace(field, options=options))
        return options

    def _enum(self, node: YamlMap, field: Field) -> tuple[Any, ...] | None:
        values = []
        for entry in iter_mappings(node, "enum"):
            with self.faults.catch_at(entry.line):
                if (text := source_text(entry, "value")) is not None:
                    values.append(parse_literal(text, field))
        return tuple(values) if "enum" in node else None

    def _foreign_key(self, entry: YamlMap, source: str | list[str]) -> None:
        fields, targets = (tuple([side] if isinstance(side, str) else side) for side in (source, entry["to"]))
        if len(fields) != len(targets):
            self.faults.error(entry.line, "'from' and 'to' must name as many fields as each other")
        self.foreign_keys.append(ForeignKey(fields=fields, targets=targets, id=entry.get("id"), line=entry.line))


def _option(key: str, given: YamlMap, field: Field) -> Any:
    value = given[key]
    if key in BOUND_OPTIONS:
        return parse_literal(str(value), field)
    if key == "multipleOf":
        return Decimal(value)
    if key == "defaultTimezone":
        return validate_timezone(value)
    if key == "format" and field.type in TEMPORAL_TYPES:
        if value.lower().replace("-", "").replace(" ", "") in (ISO_8601, "datetime", "rfc3339"):
            return ISO_8601
        date_format_to_regex(value)
    return tuple(value) if key == "required" else value
