"""Rewrite older and abbreviated ODCS, in place, into the one form that is validated and read.

This runs before validation, so it takes nothing about the document for granted and leaves errors to be reported later.
"""

from __future__ import annotations

from collections.abc import Iterator

from contract_ops.contracts.error_collector import ErrorCollector
from contract_ops.contracts.limits import list_operators
from contract_ops.contracts.physical_types import parse_physical_type
from contract_ops.contracts.rule_catalog import METRICS
from contract_ops.contracts.standard import is_odcs_3_0
from contract_ops.contracts.yaml_reader import YamlMap, iter_mappings, source_text, to_yaml_node

# ODCS 3.0 named its library rules under `rule`, and some by other names than today's metrics.
_METRIC_BY_OLD_RULE = {
    "duplicateCount": "duplicateValues",
    "duplicatePercent": "duplicateValues",
    "validValues": "invalidValues",
    "nullCheck": "nullValues",
    "nullCount": "nullValues",
}
RULE_NAMES = (*METRICS, *_METRIC_BY_OLD_RULE)
_TYPE_IMPLIED_BY_KEY = {"items": "array", "properties": "object", "map": "map"}
_BOUND_BY_FLAG = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def upgrade(document: YamlMap, collector: ErrorCollector) -> None:
    """Upgrade every field and quality rule of a document, in place."""
    is_old = is_odcs_3_0(document.get("apiVersion"))
    for table in iter_mappings(document, "schema"):
        _upgrade_rules(table, is_old)
        for field in _iter_fields(table):
            _infer_logical_type(field)
            _upgrade_exclusive_bounds(field)
            if is_old:
                _drop_flags_without_bound(field, collector)
            _upgrade_rules(field, is_old)
            _keep_enum_as_text(field)


def _iter_fields(parent: YamlMap) -> Iterator[YamlMap]:
    """Yield the fields at every depth under a node: properties, array items, and the keys and values of maps."""
    children = [*iter_mappings(parent, "properties"), parent.get("items")]
    if isinstance(key_and_value := parent.get("map"), YamlMap):
        children += key_and_value.values()
    for child in children:
        if isinstance(child, YamlMap):
            yield child
            yield from _iter_fields(child)


def _infer_logical_type(field: YamlMap) -> None:
    """Give a field without `logicalType` the type that its members, or else its `physicalType`, imply."""
    for key, logical_type in _TYPE_IMPLIED_BY_KEY.items():
        if key in field:
            field.setdefault("logicalType", logical_type)
            return
    implied_type = parse_physical_type(str(field.get("physicalType"))).logical
    if implied_type and implied_type != "map":  # the standard rejects a map whose key and value are not described
        field.setdefault("logicalType", implied_type)


def _upgrade_exclusive_bounds(field: YamlMap) -> None:
    """Turn ODCS 3.0's `minimum: 1, exclusiveMinimum: true` into `exclusiveMinimum: 1`, and likewise the maximum."""
    options = field.get("logicalTypeOptions")
    if not isinstance(options, YamlMap):
        return
    for flag, bound in _BOUND_BY_FLAG.items():
        if isinstance(options.get(flag), bool) and bound in options:
            is_exclusive = options.pop(flag)
            if is_exclusive:
                _rename_key(options, bound, flag)


def _drop_flags_without_bound(field: YamlMap, collector: ErrorCollector) -> None:
    """Remove ODCS 3.0's `exclusiveMinimum` and `exclusiveMaximum` where they have no bound, and warn if one is true."""
    options = field.get("logicalTypeOptions")
    if not isinstance(options, YamlMap):
        return
    for flag, bound in _BOUND_BY_FLAG.items():
        if isinstance(options.get(flag), bool):
            is_exclusive = options.pop(flag)
            if is_exclusive:
                collector.warn(options.line_of(flag), f"'{flag}' has no effect without '{bound}'; add that bound")


def _keep_enum_as_text(field: YamlMap) -> None:
    """Make a string field's unquoted `enum` values, such as `012` or `1.10`, the text that their author typed."""
    if field.get("logicalType") == "string":
        for entry in iter_mappings(field, "enum"):
            if "value" in entry.spellings:
                entry["value"] = source_text(entry, "value")


def _upgrade_rules(node: YamlMap, is_old: bool) -> None:
    """Upgrade the entries of a node's `quality` list. One with a `query` and no `type` is a SQL rule.

    ODCS 3.0 allows a `rule` of any name. One that is no metric keeps its key, and is reported when it is read.
    """
    for rule in iter_mappings(node, "quality"):
        if "query" in rule:
            rule.setdefault("type", "sql")
        if "metric" in rule or not isinstance(rule.get("rule"), str) or rule.get("type") in ("sql", "custom"):
            continue
        if rule["rule"] in RULE_NAMES or not is_old:
            _upgrade_library_rule(rule)
        elif rule.get("type") == "library":
            del rule["type"]  # the default, which the schema would have name a metric


def _upgrade_library_rule(rule: YamlMap) -> None:
    """Add the `metric` that an ODCS 3.0 `rule` stands for. Without a limit, it allows no violations."""
    old_name = rule["rule"]
    rule.lines["metric"] = rule.line_of("rule")
    rule["metric"] = _METRIC_BY_OLD_RULE.get(old_name, old_name)
    if old_name == "duplicatePercent":
        rule["unit"] = "percent"
    if "validValues" in rule:
        rule["arguments"] = to_yaml_node({"validValues": rule.pop("validValues")}, rule.line)
    if old_name != "rowCount" and not list_operators(rule):
        rule["mustBe"] = 0


def _rename_key(mapping: YamlMap, old: str, new: str) -> None:
    """Move an entry to another key, with its line and its spelling."""
    mapping[new] = mapping.pop(old)
    mapping.lines[new] = mapping.line_of(old)
    if old in mapping.spellings:
        mapping.spellings[new] = mapping.spellings[old]
