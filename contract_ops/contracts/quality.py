"""Read the entries of an ODCS `quality` list into `QualityRule` values.

An entry is a library metric, a SQL query, a custom rule (see `custom_rules`), or plain text. The private functions
raise ValueError for an entry that cannot be enforced, which is then kept with that reason (see `unenforced`).
"""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from contract_ops.common.formatting import closest_match, quote_value, suggest_alternative
from contract_ops.contracts.custom_rules import is_own_metric, needs_field_error, read_custom_limit, read_custom_rule
from contract_ops.contracts.error_collector import ErrorCollector
from contract_ops.contracts.extensions import VENDOR
from contract_ops.contracts.limits import has_one_limit, read_limit
from contract_ops.contracts.literals import parse_literal
from contract_ops.contracts.model import Field, QualityRule
from contract_ops.contracts.rule_catalog import CATALOG, METRICS
from contract_ops.contracts.standard import keys_of
from contract_ops.contracts.thresholds import OPERATORS, Limit
from contract_ops.contracts.typos import find_typo
from contract_ops.contracts.unenforced import UnsupportedError, check_other_keys, raise_unless_valid, to_unenforced
from contract_ops.contracts.upgrade import RULE_NAMES
from contract_ops.contracts.variables import locate_runbook
from contract_ops.contracts.yaml_reader import YamlList, YamlMap, iter_mappings, source_text

_Arguments = dict[str, Any]

_WARNING_SEVERITIES = ("warning", "warn", "info", "low", "minor")  # any other severity is an error
_METRIC_KEYS = ("metric", "rule", "arguments", *OPERATORS)
# The keys that each type of rule has, besides those that all have.
_KEYS_BY_TYPE = {
    "library": _METRIC_KEYS,
    "sql": ("query", "rule", *OPERATORS),
    "custom": ("engine", "implementation", "rule"),
    "text": (),
}
_DECISIVE_KEYS = (*OPERATORS, "arguments", "validValues", "unit", "severity")
# Keys whose text may narrow what a rule of ODCS 3.0 is about. Any other key that holds text is taken for a remark.
_NARROWING_KEYS = ("column", "columns", "field", "fields", "property", "pattern", "regex", "where", "filter")


def read_runbook(node: YamlMap | None) -> str | None:
    """Return the URL of the first runbook among a node's `authoritativeDefinitions`, or None."""
    links = iter_mappings(node, "authoritativeDefinitions")
    return next((locate_runbook(link["url"], os.environ) for link in links if link["type"].lower() == "runbook"), None)


def read_quality(
    node: YamlMap, field: Field | None, is_odcs_3_0: bool, collector: ErrorCollector
) -> tuple[QualityRule, ...]:
    """Read the `quality` list of a field, or of an object if `field` is None. Each entry gives one rule."""
    entries = list(iter_mappings(node, "quality"))
    collector.advise_unique("rule id", [(entry.get("id"), entry.line) for entry in entries])
    for entry in entries:
        is_open = is_odcs_3_0 and ("rule" in entry or entry.get("type", "library") != "library")
        if not is_open:
            _validate_closed_entry(entry, collector)
    return tuple(_read_rule(entry, field, collector) for entry in entries)


def _type_of(entry: YamlMap) -> str:
    """Return what an entry is read as: library, sql, custom or text."""
    if entry.get("type") in ("sql", "custom"):
        return str(entry["type"])
    return "library" if "metric" in entry or ("rule" in entry and entry.get("type") != "text") else "text"


def _known_keys(entry: YamlMap) -> list[str]:
    """Return the keys that mean something on an entry of its type."""
    return [*keys_of("DataQuality"), *_KEYS_BY_TYPE[_type_of(entry)], *(OPERATORS if is_own_metric(entry) else ())]


def _validate_closed_entry(entry: YamlMap, collector: ErrorCollector) -> None:
    """Report an unknown key or a wrong number of operators, on an entry that its version of ODCS keeps closed."""
    known = [*_known_keys(entry), *(_METRIC_KEYS if "metric" in entry else ())]
    unknown = [key for key in entry if key not in known]
    for key in unknown:
        remedy = suggest_alternative(key, [*known, "metric"])
        collector.error(entry.line_of(key), f"unknown key {quote_value(key)}; {remedy}")
    needs_limit = "metric" in entry or _type_of(entry) == "sql"
    if needs_limit and not unknown and not has_one_limit(entry):
        choices = ", ".join(OPERATORS)
        collector.error(entry.line, f"a rule takes a lower and an upper limit, or exactly one of: {choices}")


def _read_rule(entry: YamlMap, field: Field | None, collector: ErrorCollector) -> QualityRule:
    """Read one entry of a `quality` list, as an unenforced rule if need be."""
    rule_type = _type_of(entry)
    rule = QualityRule(
        kind=entry.get("metric", rule_type) if rule_type == "library" else rule_type,
        id=entry.get("id"),
        description=entry.get("description") or entry.get("name"),
        severity="warning" if entry.get("severity", "").lower() in _WARNING_SEVERITIES else "error",
        runbook=read_runbook(entry),
        line=entry.line,
    )
    if rule_type == "text":
        return rule
    declared = repr({key: value for key, value in entry.items() if key not in keys_of("DataQuality")})
    try:
        kind, arguments = _read_kind_and_arguments(entry, field, collector)
        limit = read_custom_limit(entry, kind) if rule_type == "custom" else _read_required_limit(entry, kind)
    except ValueError as error:
        return replace(rule, arguments=MappingProxyType({"declared": declared}), unenforced=to_unenforced(error))
    if kind == "metric" and limit is None and "severity" not in entry:
        rule = replace(rule, severity="warning")  # what is only unusual may well be natural
    return replace(rule, kind=kind, limit=limit, arguments=MappingProxyType(arguments))


def _read_required_limit(entry: YamlMap, kind: str) -> Limit:
    """Return the limit of a metric or a query, which ODCS 3.0 lets an author leave out."""
    if limit := read_limit(entry, kind):
        return limit
    raise UnsupportedError("it has no limit; add one, such as 'mustBe' or 'mustBeGreaterThan'")


def _read_kind_and_arguments(entry: YamlMap, field: Field | None, collector: ErrorCollector) -> tuple[str, _Arguments]:
    """Return the kind of rule that an entry declares, and the arguments of that kind."""
    rule_type = _type_of(entry)
    if "metric" in entry and rule_type != "library":
        raise ValueError(f"a {rule_type} rule takes no 'metric'; make it a rule of its own")
    if rule_type == "custom":
        if entry["engine"] == VENDOR:
            _check_other_keys(entry, collector)
        return read_custom_rule(entry, field)
    if rule_type == "library" and "metric" not in entry:
        raise _unknown_rule_error(str(entry["rule"]))
    _check_other_keys(entry, collector)
    if rule_type == "sql":
        return "sql", {"query": entry["query"]}
    metric = entry["metric"]
    if "arguments" in entry:
        _validate_arguments(entry, metric)
    return metric, _read_metric_arguments(metric, entry.get("arguments", {}), field)


def _unknown_rule_error(name: str) -> ValueError:
    """Return the error for a `rule` of ODCS 3.0 that is no metric: a misspelled one, or one of the author's own."""
    if intended := find_typo(name, RULE_NAMES):
        return ValueError(f"unknown rule {quote_value(name)}; did you mean '{intended}'?")
    remedy = f"write it as a condition or in SQL, or use one of: {', '.join(METRICS)}"
    return UnsupportedError(f"the rule {quote_value(name)} is not one that contract-ops knows; {remedy}")


def _check_other_keys(entry: YamlMap, collector: ErrorCollector) -> None:
    """Raise ValueError if a key that ODCS does not define may change what the entry asks. Warn of any other."""
    known = _known_keys(entry)
    for key, value in entry.items():
        if key in known or find_typo(key, _DECISIVE_KEYS):
            continue
        if key.startswith("must"):
            raise ValueError(f"unknown operator {quote_value(key)}; {suggest_alternative(key, OPERATORS)}")
        if key in _NARROWING_KEYS or not isinstance(value, str | bool | None):
            remedy = "remove it, or write the rule as a condition or in SQL"
            raise UnsupportedError(f"the key {quote_value(key)} may change what this rule asks; {remedy}")
    check_other_keys(entry, known, _DECISIVE_KEYS, collector)


def _validate_arguments(entry: YamlMap, metric: str) -> None:
    """Raise ValueError unless a metric takes all of the entry's `arguments`, of which ODCS allows any."""
    schema = CATALOG[metric].metric_arguments
    assert schema  # the ODCS schema admits no other metric
    known = schema["properties"]
    unknown = [name for name in entry["arguments"] if name not in known]
    if unknown and not any(closest_match(name, known) for name in unknown):
        remedy = f"use {' or '.join(known)}" if known else "remove it"
        problem = f"{metric} has no argument {quote_value(unknown[0])}"
        raise UnsupportedError(f"{problem}; {remedy}, or write the rule as a condition")
    raise_unless_valid(entry, "arguments", schema)


def _read_metric_arguments(metric: str, declared: _Arguments, field: Field | None) -> _Arguments:
    """Return a library metric's arguments, with listed values converted to the field's type."""
    if metric == "rowCount":
        return {}
    if field is None:
        if metric != "duplicateValues":
            raise needs_field_error(metric)
        return {"properties": tuple(declared.get("properties", ()))}
    if "properties" in declared:
        raise ValueError("'properties' is for a rule on the object; move the rule there")
    if metric == "missingValues":
        return _read_missing_values(declared, field)
    arguments = dict(declared)
    if "validValues" in declared:
        arguments["validValues"] = tuple(parse_literal(text, field) for text in _source_texts(declared["validValues"]))
    return arguments


def _read_missing_values(declared: _Arguments, field: Field) -> _Arguments:
    """Return the values that count as missing, both as text and in the field's type. The default is the empty text."""
    texts = _source_texts(declared["missingValues"]) if declared else ("",)
    values = []
    for text in texts:
        with suppress(ValueError):  # `N/A` in a number field is matched as text
            values.append(parse_literal(text, field))
    return {"texts": texts, "values": tuple(values)}


def _source_texts(values: YamlList) -> tuple[str, ...]:
    """Return a list's items as their author typed them, without the nulls."""
    return tuple(text for index in range(len(values)) if (text := source_text(values, index)) is not None)
