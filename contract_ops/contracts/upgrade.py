"""Bring older and abbreviated ODCS into the one form that is validated and read."""

from __future__ import annotations

from collections.abc import Iterator

from contract_ops.contracts.physical_types import parse_physical_type
from contract_ops.contracts.thresholds import OPERATORS
from contract_ops.contracts.yaml_reader import YamlList, YamlMap, iter_mappings, source_text, to_yaml_node

# ODCS 3.0 named its library rules under `rule`.
_METRICS = {
    "duplicateCount": "duplicateValues",
    "duplicatePercent": "duplicateValues",
    "validValues": "invalidValues",
    "nullCheck": "nullValues",
    "nullCount": "nullValues",
}
_TYPE_SHOWN_BY = {"properties": "object", "items": "array", "map": "map"}


def upgrade(document: YamlMap) -> None:
    for table in iter_mappings(document, "schema"):
        for rule in iter_mappings(table, "quality"):
            _upgrade_rule(rule)
        for field in _fields(table):
            _upgrade_field(field)


def _fields(parent: YamlMap) -> Iterator[YamlMap]:
    pair = parent.get("map")
    unnamed = [parent.get("items"), *(pair.values() if isinstance(pair, YamlMap) else ())]
    for field in [*iter_mappings(parent, "properties"), *(each for each in unnamed if isinstance(each, YamlMap))]:
        yield field
        yield from _fields(field)


def _upgrade_field(field: YamlMap) -> None:
    implied = [kind for key, kind in _TYPE_SHOWN_BY.items() if key in field]
    kind = next(iter(implied), parse_physical_type(str(field.get("physicalType"))).logical)
    if kind and (kind != "map" or implied):  # the standard wants a map's key and value described
        field.setdefault("logicalType", kind)
    options = field.get("logicalTypeOptions")
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        # In 3.0 these were flags that made the plain bound exclusive.
        if (
            isinstance(options, YamlMap)
            and isinstance(options.get(flag), bool)
            and bound in options
            and options.pop(flag)
        ):
            _rename(options, bound, flag)
    for rule in iter_mappings(field, "quality"):
        _upgrade_rule(rule)
    if isinstance(values := field.get("enum"), YamlList) and field.get("logicalType") == "string":
        for entry in values:
            if isinstance(entry, YamlMap) and "value" in entry.spellings:
                entry["value"] = source_text(entry, "value")


def _upgrade_rule(rule: YamlMap) -> None:
    if "metric" not in rule and isinstance(name := rule.get("rule"), str):
        _rename(rule, "rule", "metric")
        rule["metric"] = _METRICS.get(name, name)
        if name == "duplicatePercent":
            rule["unit"] = "percent"
        if "validValues" in rule:
            rule["arguments"] = to_yaml_node({"validValues": rule.pop("validValues")}, rule.line)
        if name != "rowCount" and not rule.keys() & OPERATORS.keys():
            rule["mustBe"] = 0
    if "query" in rule:
        rule.setdefault("type", "sql")


def _rename(mapping: YamlMap, old: str, new: str) -> None:
    mapping[new], mapping.lines[new] = mapping.pop(old), mapping.line_of(old)
    if old in mapping.spellings:
        mapping.spellings[new] = mapping.spellings[old]
