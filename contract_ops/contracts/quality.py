"""Read the entries of a `quality` list."""

from __future__ import annotations

import re
from contextlib import suppress
from decimal import Decimal
from types import MappingProxyType
from typing import Any

from contract_ops.common.formatting import nearest, quoted, suggestion
from contract_ops.contracts.durations import parse_duration
from contract_ops.contracts.extensions import VENDOR, Faults
from contract_ops.contracts.literals import typed
from contract_ops.contracts.model import NESTED, NUMERIC, Field, Quality
from contract_ops.contracts.thresholds import OPERATORS, Limit
from contract_ops.contracts.validation import SCALAR, TEXT, Schema, closed, list_of
from contract_ops.contracts.yaml_reader import Map, Mistake, Seq, entries, parse_document, text_of

_ARGUMENTS: dict[str, Schema] = {
    "nullValues": closed(),
    "missingValues": closed(missingValues=list_of(SCALAR)),
    "invalidValues": closed(validValues=list_of(SCALAR), pattern=TEXT),
    "duplicateValues": closed(properties=list_of(TEXT) | {"minItems": 1}),
    "rowCount": closed(),
}
_CHECKS: dict[str, Schema] = {
    "condition": closed(("expression",), check=TEXT, expression=TEXT),
    "distance": closed(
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


def runbook_of(node: Map | None) -> str | None:
    links = entries(node, "authoritativeDefinitions")
    return next((link["url"] for link in links if link["type"].lower() == "runbook"), None)


def read_quality(node: Map, field: Field | None, faults: Faults) -> tuple[Quality, ...]:
    faults.distinct("rule id", [(entry.get("id"), entry.line) for entry in entries(node, "quality")])
    rules = []
    for entry in entries(node, "quality"):
        with faults.at(entry.line):
            kind, arguments = _kind(entry, field, faults)
            rules.append(
                Quality(
                    kind=kind,
                    id=entry.get("id"),
                    description=entry.get("description") or entry.get("name"),
                    severity="warning" if entry.get("severity", "").lower() in _MILD else "error",
                    limit=_limit(entry, kind),
                    arguments=MappingProxyType(arguments),
                    runbook=runbook_of(entry),
                    line=entry.line,
                )
            )
    return tuple(rules)


def _kind(entry: Map, field: Field | None, faults: Faults) -> tuple[str, dict[str, Any]]:
    if "metric" in entry and entry.get("type") in ("sql", "custom"):
        raise ValueError(f"a {entry['type']} rule takes no 'metric'; make it a rule of its own")
    if entry.get("type") == "sql":
        return "sql", {"query": entry["query"]}
    if entry.get("type") == "custom":
        if entry["engine"] == VENDOR:
            return _own_check(entry, field, faults)
        if nearest(entry["engine"], [VENDOR]) and len(entry["engine"]) <= len(VENDOR) + 1:
            raise ValueError(f"unknown engine {quoted(entry['engine'])}; did you mean '{VENDOR}'?")
        return "custom", {"engine": entry["engine"], "implementation": str(entry["implementation"])}
    if "metric" not in entry:
        return "text", {}
    metric = entry["metric"]
    if "arguments" in entry and not faults.valid(entry, "arguments", _ARGUMENTS[metric]):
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
        arguments["validValues"] = tuple(typed(text, field) for text in _texts(given["validValues"]))
    if metric == "missingValues":
        texts = tuple(_texts(given["missingValues"])) if given else ("",)
        values = []
        for text in texts:
            with suppress(ValueError):  # `N/A` in a number field is matched as text
                values.append(typed(text, field))
        arguments = {"texts": texts, "values": tuple(values)}
    return arguments


def _texts(values: Seq) -> list[str]:
    return [text for index in range(len(values)) if (text := text_of(values, index)) is not None]


def _own_check(entry: Map, field: Field | None, faults: Faults) -> tuple[str, dict[str, Any]]:
    if isinstance(entry["implementation"], str):
        try:
            entry["implementation"] = parse_document("\n" * entry.line_of("implementation") + entry["implementation"])
        except Mistake:
            raise ValueError("'implementation' must be a mapping, like {check: condition, expression: a < b}") from None
    given = entry["implementation"]
    check = str(given.get("check", ""))
    if check not in _CHECKS:
        raise ValueError(f"unknown check {quoted(check)}; {suggestion(check, _CHECKS)}")
    if not faults.valid(entry, "implementation", _CHECKS[check]):
        return check, {}
    return check, {"expression": given["expression"]} if check == "condition" else _distance(given, field)


def _distance(given: Map, field: Field | None) -> dict[str, Any]:
    method = _METHODS.get(re.sub("[-_ ]", "", given["method"].lower()))
    if method is None:
        raise ValueError(
            f"unknown method {quoted(given['method'])}; {suggestion(given['method'], {*_METHODS.values()})}"
        )
    if field is None or field.type in NESTED:
        raise ValueError(
            "a distance test compares one field's values; move it under a field that is not nested further"
        )
    if method in ("ks", "wasserstein") and field.type not in NUMERIC:
        raise ValueError(f"{method} needs an integer or number field; use psi, jensen-shannon or chi-square")
    if method in ("ks", "jensen-shannon", "chi-square") and given["threshold"] >= 1:
        what = "the p-value below which it fails" if method == "chi-square" else "a distance from 0 to 1"
        raise ValueError(f"the threshold of {method} is {what}; choose one below 1")
    baseline = parse_duration(given.get("baseline", _DEFAULT_BASELINE))
    return {"method": method, "baseline": baseline, "threshold": Decimal(given["threshold"])}


def _limit(entry: Map, kind: str) -> Limit | None:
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
        raise ValueError(f"unknown unit {quoted(unit)}; {suggestion(unit, ['rows', 'percent'])}")
    if kind == "rowCount" and unit != "rows":
        raise ValueError("rowCount is counted in rows; remove 'unit'")
    return Limit(operator, tuple(map(Decimal, bounds)), percent=unit in ("percent", "%"))
