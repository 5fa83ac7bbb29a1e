"""Read the entries of a `quality` list."""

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
from contract_ops.contracts.thresholds import OPERATORS, Limit
from contract_ops.contracts.validation import SCALAR, TEXT, Schema, closed_mapping, list_of
from contract_ops.contracts.yaml_reader import ParseError, YamlList, YamlMap, iter_mappings, parse_document, source_text

_ARGUMENTS: dict[str, Schema] = {
    "nullValues": closed_mapping(),
    "missingValues": closed_mapping(missingValues=list_of(SCALAR)),
    "invalidValues": closed_mapping(validValues=list_of(SCALAR), pattern=TEXT),
    "duplicateValues": closed_mapping(properties=list_of(TEXT) | {"minItems": 1}),
    "rowCount": closed_mapping(),
}
_CHECKS: dict[str, Schema] = {
    "condition": closed_mapping(("expression",), check=TEXT, expression=TEXT),
    "distance": closed_mapping(
        ("method", "threshold"), check=TEXT, method=TEXT, baseline=TEXT, threshold={"type": "number", "minimum": 0}
    ),
}
_METHODS = {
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
_MILD = ("warning", "warn", "info", "low", "minor")  # any other severity is an error


def read_runbook(node: YamlMap | None) -> str | None:
    links = iter_mappings(node, "authoritativeDefinitions")
    return next((link["url"] for link in links if link["type"].lower() == "runbook"), None)


def read_quality(node: YamlMap, field: Field | None, faults: ErrorCollector) -> tuple[QualityRule, ...]:
    faults.require_unique("rule id", [(entry.get("id"), entry.line) for entry in iter_mappings(node, "quality")])
    rules = []
    for entry in iter_mappings(node, "quality"):
        with faults.catch_at(entry.line):
            kind, arguments = _kind(entry, field, faults)
            rules.append(
                QualityRule(
                    kind=kind,
                    id=entry.get("id"),
                    description=entry.get("description") or entry.get("name"),
                    severity="warning" if entry.get("severity", "").lower() in _MILD else "error",
                    limit=_limit(entry, kind),
                    arguments=MappingProxyType(arguments),
                    runbook=read_runbook(entry),
                    line=entry.line,
                )
            )
    return tuple(rules)


def _kind(entry: YamlMap, field: Field | None, faults: ErrorCollector) -> tuple[str, dict[str, Any]]:
    if "metric" in entry and entry.get("type") in ("sql", "custom"):
        raise ValueError(f"a {entry['type']} rule takes no 'metric'; make it a rule of its own")
    if entry.get("type") == "sql":
        return "sql", {"query": entry["query"]}
    if entry.get("type") == "custom":
        if entry["engine"] == VENDOR:
            return _own_check(entry, field, faults)
        if closest_match(entry["engine"], [VENDOR]) and len(entry["engine"]) <= len(VENDOR) + 1:
            raise ValueError(f"unknown engine {quote_value(entry['engine'])}; did you mean '{VENDOR}'?")
        return "custom", {"engine": entry["engine"], "implementation": str(entry["implementation"])}
    if "metric" not in entry:
        return "text", {}
    metric = entry["metric"]
    if "arguments" in entry and not faults.validate(entry, "arguments", _ARGUMENTS[metric]):
        return metric, {}
    return metric, _metric_arguments(metric, entry.get("arguments", {}), field)


def _metric_arguments(metric: str, given: dict[str, Any], field: Field | None) -> dict[str, Any]:
    if metric == "rowCount":
        return {}
    if field is None:
        if metric != "duplicateValues":
            raise ValueError(f"{metric} judges one field; move the rule under that field")
        return {"properties": tuple(given.get("properties", ()))}
    if "properties" in given:
        raise ValueError("'properties' is for a rule on the object; move the rule there")
    arguments = dict(given)
    if "validValues" in given:
        arguments["validValues"] = tuple(parse_literal(text, field) for text in _texts(given["validValues"]))
    if metric == "missingValues":
        texts = tuple(_texts(given["missingValues"])) if given else ("",)
        values = []
        for text in texts:
            with suppress(ValueError):  # `N/A` in a number field is matched as text
                values.append(parse_literal(text, field))
        arguments = {"texts": texts, "values": tuple(values)}
    return arguments


def _texts(values: YamlList) -> list[str]:
    return [text for index in range(len(values)) if (text := source_text(values, index)) is not None]


def _own_check(entry: YamlMap, field: Field | None, faults: ErrorCollector) -> tuple[str, dict[str, Any]]:
    if isinstance(entry["implementation"], str):
        try:
            entry["implementation"] = parse_document("\n" * entry.line_of("implementation") + entry["implementation"])
        except ParseError:
            raise ValueError("'implementation' must be a mapping, like {check: condition, expression: a < b}") from None
    given = entry["implementation"]
    check = str(given.get("check", ""))
    if check not in _CHECKS:
        raise ValueError(f"unknown check {quote_value(check)}; {suggest_alternative(check, _CHECKS)}")
    if not faults.validate(entry, "implementation", _CHECKS[check]):
        return check, {}
    return check, {"expression": given["expression"]} if check == "condition" else _distance(given, field)


def _distance(given: YamlMap, field: Field | None) -> dict[str, Any]:
    method = _METHODS.get(re.sub("[-_ ]", "", given["method"].lower()))
    if method is None:
        raise ValueError(
            f"unknown method {quote_value(given['method'])}; {suggest_alternative(given['method'], {*_METHODS.values()})}"
        )
    if field is None or field.type in NESTED_TYPES:
        raise ValueError(
            "a distance test compares one field's values; move it under a field that is not nested further"
        )
    if method in ("ks", "wasserstein") and field.type not in NUMERIC_TYPES:
        raise ValueError(f"{method} needs an integer or number field; use psi, jensen-shannon or chi-square")
    if method in ("ks", "jensen-shannon", "chi-square") and given["threshold"] >= 1:
        what = "the p-value below which it fails" if method == "chi-square" else "a distance from 0 to 1"
        raise ValueError(f"the threshold of {method} is {what}; choose one below 1")
    baseline = parse_duration(given.get("baseline", _DEFAULT_BASELINE))
    return {"method": method, "baseline": baseline, "threshold": Decimal(given["threshold"])}


def _limit(entry: YamlMap, kind: str) -> Limit | None:
    operator = next((name for name in OPERATORS if name in entry), None)
    if operator is None:
        return None
    bounds = entry[operator] if operator.endswith("Between") else [entry[operator]]
    if not all(isinstance(bound, int | Decimal) for bound in bounds):
        raise ValueError(f"'{operator}' must be a number, without quotes or a % sign")
    if list(bounds) != sorted(bounds):
        raise ValueError(f"'{operator}' takes the smaller number first")
    unit = entry.get("unit", "rows").lower()
    if kind != "sql" and unit not in ("rows", "percent", "%"):
        raise ValueError(f"unknown unit {quote_value(unit)}; {suggest_alternative(unit, ['rows', 'percent'])}")
    if kind == "rowCount" and unit != "rows":
        raise ValueError("rowCount is counted in rows; remove 'unit'")
    return Limit(operator, tuple(map(Decimal, bounds)), percent=unit in ("percent", "%"))
