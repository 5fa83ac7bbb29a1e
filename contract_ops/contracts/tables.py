"""Read the objects of an ODCS `schema` into `Table` values, with their fields at every depth."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.constraints import add_constraints
from contract_ops.contracts.error_collector import ErrorCollector
from contract_ops.contracts.extensions import as_tuple, read_extensions, to_model_arguments
from contract_ops.contracts.model import (
    NESTED_TYPES,
    DriftPolicy,
    Field,
    ForeignKey,
    Lifecycle,
    Table,
    iter_field_paths,
)
from contract_ops.contracts.physical_types import parse_physical_type
from contract_ops.contracts.quality import read_quality, read_runbook
from contract_ops.contracts.segments import explain_unfit_segment_field
from contract_ops.contracts.standard import is_odcs_3_0
from contract_ops.contracts.wire import read_wire_form
from contract_ops.contracts.yaml_reader import YamlMap, iter_mappings

MAX_NESTING_DEPTH = 8  # each level multiplies the size of a column's SQL

_OPEN_CLASSIFICATIONS = ("public", "internal")


class TableReader:
    """Reads one entry of `schema`, which has passed validation against ODCS. Errors go to the collector."""

    def __init__(self, node: YamlMap, api_version: str, collector: ErrorCollector, private: bool) -> None:
        self._node = node
        self._private = private
        self._collector = collector
        self._is_odcs_3_0 = is_odcs_3_0(api_version)
        self._foreign_keys: list[ForeignKey] = []  # gathered from the fields at every depth, then from the object

    def read(self) -> Table:
        """Return the object with its fields, quality rules and foreign keys."""
        node = self._node
        extensions = read_extensions(node, "object", self._collector)
        fields = tuple(self._read_properties(node, parent=None, depth=0))
        for relationship in iter_mappings(node, "relationships"):
            self._add_foreign_key(relationship, relationship["from"])
        table = Table(
            name=node["name"],
            physical_name=node.get("physicalName", node["name"]),
            id=node.get("id"),
            description=node.get("description"),
            fields=fields,
            quality=read_quality(node, None, self._is_odcs_3_0, self._collector),
            foreign_keys=tuple(self._foreign_keys),
            undeclared_fields=extensions.get("undeclaredFields", "warn"),
            drift=self._read_drift_policy(extensions.get("drift", True)),
            wire=read_wire_form(extensions),
            runbook=read_runbook(node),
            private=self._private,
            line=node.line,
        )
        for name in (table.drift and table.drift.segment_by) or ():
            self._check_segment_field(table, name, extensions["drift"].line)
        return table

    def _read_drift_policy(self, declared: YamlMap | bool) -> DriftPolicy | None:
        """Return the object's drift settings, or None if drift detection is turned off."""
        if isinstance(declared, bool):
            return DriftPolicy() if declared else None
        return DriftPolicy(**to_model_arguments(declared, self._collector))

    def _check_segment_field(self, table: Table, name: str, line: int) -> None:
        """Report an error if `segmentBy` names no field of the table, and a warning if one that cannot be used."""
        named = table.find(name)
        if not named:
            remedy = suggest_alternative(name, [field_path[-1].path for field_path in iter_field_paths(table.fields)])
            self._collector.error(line, f"'{table.name}' has no field {quote_value(name)}; {remedy}")
        elif reason := explain_unfit_segment_field(named):
            self._collector.warn(line, f"segmentBy leaves out {quote_value(name)}, which {reason}; name another field")

    def _read_properties(self, node: YamlMap, parent: Field | None, depth: int) -> Iterator[Field]:
        """Yield the fields under a node's `properties`. `parent` is None for the object's own columns."""
        children = list(iter_mappings(node, "properties"))
        self._collector.require_unique("field", [(child["name"], child.line) for child in children])
        self._collector.advise_unique("field id", [(child.get("id"), child.line) for child in children])
        for child in children:
            path = f"{parent.path}.{child['name']}" if parent else child["name"]
            yield self._read_field(child, child["name"], path, parent, depth)

    def _read_field(self, node: YamlMap, name: str, path: str, parent: Field | None, depth: int) -> Field:
        """Read one field with its options, rules and members.

        The field is built in stages, because its options are read in its type, and its values with its options.
        """
        field = self._read_attributes(node, name, path, parent)
        if node.get("logicalTypeOptions") and field.type is None:
            message = "these options need a 'logicalType' that takes them; add or correct it"
            self._collector.error(node["logicalTypeOptions"].line, message)
        field = add_constraints(field, node)
        for relationship in iter_mappings(node, "relationships"):
            self._add_foreign_key(relationship, f"{self._node['name']}.{path}")
        return replace(
            field,
            quality=read_quality(node, field, self._is_odcs_3_0, self._collector),
            members=tuple(self._read_members(node, field, depth + 1)),
        )

    def _read_attributes(self, node: YamlMap, name: str, path: str, parent: Field | None) -> Field:
        """Return a field that has no options, enum, rules or members yet.

        A member inherits its parent's classification, and by default its drift setting and its runbook.
        """
        extensions = read_extensions(node, "field", self._collector)
        lifecycle = to_model_arguments(extensions.get("lifecycle"), self._collector)
        lifecycle.setdefault("stage", "deprecated" if node.get("deprecated") else "stable")
        classified = is_classified(node.get("classification")) or bool(parent and parent.classified)
        logical_type = self._read_logical_type(node)
        return Field(
            name=name,
            path=path,
            column=node.get("physicalName", name),
            id=node.get("id"),
            type=logical_type,
            accepts_dates=logical_type != node.get("logicalType"),
            physical=parse_physical_type(node["physicalType"]) if "physicalType" in node else None,
            required=node.get("required", False),
            unique=node.get("unique", False),
            key_position=node.get("primaryKeyPosition", -1) if node.get("primaryKey") else None,
            classified=classified,
            private=classified or self._private,
            derived=node.get("semanticType", "column") != "column" and "transformLogic" in node,
            description=node.get("description"),
            unit=extensions.get("unit"),
            wire=read_wire_form(extensions),
            lifecycle=Lifecycle(**lifecycle),
            drift=extensions.get("drift", parent.drift if parent else True),
            runbook=read_runbook(node) or (parent.runbook if parent else None),
            line=node.line,
        )

    def _read_logical_type(self, node: YamlMap) -> str | None:
        """Return a field's logical type. A `date` that may hold a time of day is read as a `timestamp`."""
        declared: str | None = node.get("logicalType")
        return "timestamp" if declared == "date" and self._may_hold_time_of_day(node) else declared

    def _may_hold_time_of_day(self, node: YamlMap) -> bool:
        """Tell whether a `date` field may hold a time: by its format, else its physical type, else the ODCS version."""
        if date_format := node.get("logicalTypeOptions", {}).get("format"):
            return "mm" in date_format
        implied_type = parse_physical_type(node.get("physicalType", "")).logical
        if implied_type in ("date", "timestamp"):
            return implied_type == "timestamp"
        return self._is_odcs_3_0  # ODCS 3.0 had only `date` for both

    def _read_members(self, node: YamlMap, field: Field, depth: int) -> Iterator[Field]:
        """Yield an object's properties, an array's item, or a map's key and value."""
        if field.type in NESTED_TYPES and depth > MAX_NESTING_DEPTH:
            message = f"fields nest deeper than the limit of {MAX_NESTING_DEPTH}; leave the rest undeclared"
            self._collector.error(node.line, message)
        elif field.type == "object":
            yield from self._read_properties(node, field, depth)
        elif field.type == "array" and "items" in node:
            yield self._read_field(node["items"], "", f"{field.path}[]", field, depth)
        elif field.type == "map":
            for side in ("key", "value"):
                yield self._read_field(node["map"][side], "", f"{field.path}{{{side}}}", field, depth)

    def _add_foreign_key(self, relationship: YamlMap, source: str | list[str]) -> None:
        """Record a relationship as a foreign key from the source field or fields."""
        fields = as_tuple(source)
        targets = as_tuple(relationship["to"])
        self._foreign_keys.append(
            ForeignKey(fields=fields, targets=targets, id=relationship.get("id"), line=relationship.line)
        )


def is_classified(classification: str | None) -> bool:
    """Tell whether a field with this `classification` never has its values shown."""
    return classification is not None and classification.strip().lower() not in _OPEN_CLASSIFICATIONS
