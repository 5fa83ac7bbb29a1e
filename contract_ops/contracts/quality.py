"""Read the entries of an ODCS `quality` list into `QualityRule` values.

An entry is a library metric, a SQL query, a custom rule (for contract-ops or for another engine), or plain text. The
private functions raise ValueError for an entry that is wrong, and `read_quality` reports that on the entry's line.
"""

from __future__ import annotations

import re
from contextlib import suppress
from decimal import Decimal
from types import MappingProxyType
from typing import Any

from contract_ops.common.formatting import closest_match, quote_value, suggest_alternative
from contract_ops.contracts.durations import parse_duration
from contract_ops.contracts.extensions import VENDOR, ErrorCollector
from contract_ops.contracts.literals import parse_literal
from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, Field, QualityRule
from contract_ops.contracts.rule_catalog import CATALOG, MeasureKind
from contract_ops.contracts.thresholds import OPERATORS, Limit
from contract_ops.contracts.yaml_reader import ParseError, YamlList, YamlMap, iter_mappings, parse_document, source_text

_Arguments = dict[str, Any]

# Each distance method, by its spellings in lower case and without separators.
_DISTANCE_METHODS = {
    "ks": "ks",
    "kolmogorovsmirnov": "ks",
    "psi": "psi",
    "js": "jensen-shannon",
    "jensenshannon": "jensen-shannon",
    "wasserstein": "wasserstein",
    "chi2": "chi-square",
    "chisquare": "chi-square",
    "chisquared": "chi-square",
}
_DEFAULT_BASELINE = "P28D"  # four of each weekday
_WARNING_SEVERITIES = ("warning", "warn", "info", "low", "minor")  # any other severity is an error


def read_runbook(node: YamlMap | None) -> str | None:
    """Return the URL of the first runbook among a node's `authoritativeDefinitions`, or None."""
    links = iter_mappings(node, "authoritativeDefinitions")
    return next((link["url"] for link in links if link["type"].lower() == "runbook"), None)


def read_quality(node: YamlMap, field: Field | None, collector: ErrorCollector) -> tuple[QualityRule, ...]:
    """Read the `quality` list of a field, or of an object if `field` is None. Errors go to the collector."""
    entries = list(iter_mappings(node, "quality"))
    collector.require_unique("rule id", [(entry.get("id"), entry.line) for entry in entries])
    rules = []
    for entry in entries:
        with collector.catch_at(entry.line):
            rules.append(_read_rule(entry, field, collector))
    return tuple(rules)


def _read_rule(entry: YamlMap, field: Field | None, collector: ErrorCollector) -> QualityRule:
    """Read one entry of a `quality` list."""
    kind, arguments = _read_kind_and_arguments(entry, field, collector)
    return QualityRule(
        kind=kind,
        id=entry.get("id"),
        description=entry.get("description") or entry.get("name"),
        severity="warning" if entry.get("severity", "").lower() in _WARNING_SEVERITIES else "error",
        limit=_read_limit(entry, kind),
        arguments=MappingProxyType(arguments),
        runbook=read_runbook(entry),
        line=entry.line,
    )


def _read_kind_and_arguments(entry: YamlMap, field: Field | None, collector: ErrorCollector) -> tuple[str, _Arguments]:
    """Return the kind of rule that an entry declares, and the arguments of that kind."""
    rule_type = entry.get("type")
    if "metric" in entry and rule_type in ("sql", "custom"):
        raise ValueError(f"a {rule_type} rule takes no 'metric'; make it a rule of its own")
    if rule_type == "sql":
        return "sql", {"query": entry["query"]}
    if rule_type == "custom":
        return _read_custom_rule(entry, field, collector)
    if "metric" not in entry:
        return "text", {}
    metric = entry["metric"]
    schema = CATALOG[metric].metric_arguments
    assert schema  # the ODCS schema admits no other metric
    if "arguments" in entry and not collector.validate(entry, "arguments", schema):
        return metric, {}
    return metric, _read_metric_arguments(metric, entry.get("arguments", {}), field)


def _read_metric_arguments(metric: str, declared: _Arguments, field: Field | None) -> _Arguments:
    """Return a library metric's arguments, with listed values converted to the field's type."""
    if metric == "rowCount":
        return {}
    if field is None:
        if metric != "duplicateValues":
            raise _needs_field_error(metric)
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


def _read_custom_rule(entry: YamlMap, field: Field | None, collector: ErrorCollector) -> tuple[str, _Arguments]:
    """Return the kind and arguments of a `type: custom` entry. A rule for another engine has the kind `custom`."""
    engine = entry["engine"]
    if engine == VENDOR:
        return _read_own_check(entry, field, collector)
    is_misspelled_vendor = closest_match(engine, [VENDOR]) and len(engine) <= len(VENDOR) + 1
    if is_misspelled_vendor:
        raise ValueError(f"unknown engine {quote_value(engine)}; did you mean '{VENDOR}'?")
    return "custom", {"engine": engine, "implementation": str(entry["implementation"])}


def _read_own_check(entry: YamlMap, field: Field | None, collector: ErrorCollector) -> tuple[str, _Arguments]:
    """Return the kind and arguments of a custom rule whose engine is contract-ops.

    ODCS lets `implementation` be a mapping, or a block of text that holds one.
    """
    if isinstance(entry["implementation"], str):
        padding = "\n" * entry.line_of("implementation")  # makes the block's line numbers those of the file
        try:
            entry["implementation"] = parse_document(padding + entry["implementation"])
        except ParseError:
            raise ValueError("'implementation' must be a mapping, like {check: condition, expression: a < b}") from None
    implementation = entry["implementation"]
    check = str(implementation.get("check", ""))
    schemas = {spec.name: spec.check_arguments for spec in CATALOG.values() if spec.check_arguments}
    if check not in schemas:
        raise ValueError(f"unknown check {quote_value(check)}; {suggest_alternative(check, schemas)}")
    if not collector.validate(entry, "implementation", schemas[check]):
        return check, {}
    if check == "distance":
        return check, _read_distance_arguments(implementation, field)
    if field is None and CATALOG[check].kind is MeasureKind.ROWS:
        raise _needs_field_error(check)
    return check, {name: value for name, value in implementation.items() if name != "check"}


def _needs_field_error(rule_name: str) -> ValueError:
    """Return the error for a row rule that is declared on a whole object."""
    return ValueError(f"{rule_name} judges one field; move the rule under that field")


def _read_distance_arguments(implementation: YamlMap, field: Field | None) -> _Arguments:
    """Return a distance test's method, baseline and threshold, once they are known to suit the field."""
    spelling = implementation["method"]
    method = _DISTANCE_METHODS.get(re.sub("[-_ ]", "", spelling.lower()))
    if method is None:
        remedy = suggest_alternative(spelling, set(_DISTANCE_METHODS.values()))
        raise ValueError(f"unknown method {quote_value(spelling)}; {remedy}")
    if field is None or field.type in NESTED_TYPES:
        raise ValueError(
            "a distance test compares one field's values; move it under a field that is not nested further"
        )
    if method in ("ks", "wasserstein") and field.type not in NUMERIC_TYPES:
        raise ValueError(f"{method} needs an integer or number field; use psi, jensen-shannon or chi-square")
    if method in ("ks", "jensen-shannon", "chi-square") and implementation["threshold"] >= 1:
        meaning = "the p-value below which it fails" if method == "chi-square" else "a distance from 0 to 1"
        raise ValueError(f"the threshold of {method} is {meaning}; choose one below 1")
    baseline = parse_duration(implementation.get("baseline", _DEFAULT_BASELINE))
    return {"method": method, "baseline": baseline, "threshold": Decimal(implementation["threshold"])}


def _read_limit(entry: YamlMap, kind: str) -> Limit | None:
    """Return the entry's `mustBe...` comparison, or None if it has none."""
    operator = next((name for name in OPERATORS if name in entry), None)
    if operator is None:
        return None
    bounds = entry[operator] if operator.endswith("Between") else [entry[operator]]
    if not all(isinstance(bound, int | Decimal) for bound in bounds):
        raise ValueError(f"'{operator}' must be a number, without quotes or a % sign")
    if list(bounds) != sorted(bounds):
        raise ValueError(f"'{operator}' takes the smaller number first")
    return Limit(operator, tuple(map(Decimal, bounds)), percent=_read_unit(entry, kind) in ("percent", "%"))


def _read_unit(entry: YamlMap, kind: str) -> str:
    """Return the unit of the entry's limit, in lower case. Only a SQL rule may have a unit of its own."""
    unit: str = entry.get("unit", "rows").lower()
    if kind != "sql" and unit not in ("rows", "percent", "%"):
        raise ValueError(f"unknown unit {quote_value(unit)}; {suggest_alternative(unit, ['rows', 'percent'])}")
    if kind == "rowCount" and unit != "rows":
        raise ValueError("rowCount is counted in rows; remove 'unit'")
    return unit
