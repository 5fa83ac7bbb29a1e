"""Read a quality rule of `type: custom`: one of contract-ops's own checks, or a rule for another engine.

ODCS allows any `implementation`, so the ValueError that these functions raise costs only that rule.
"""

from __future__ import annotations

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

from contract_ops.common.formatting import closest_match, quote_value, suggest_alternative
from contract_ops.contracts.durations import parse_duration
from contract_ops.contracts.extensions import VENDOR
from contract_ops.contracts.limits import has_one_limit, list_operators, read_limit
from contract_ops.contracts.model import NESTED_TYPES, NUMERIC_TYPES, Field
from contract_ops.contracts.rule_catalog import CATALOG, MeasureKind
from contract_ops.contracts.thresholds import OPERATORS, Limit
from contract_ops.contracts.unenforced import raise_unless_valid
from contract_ops.contracts.yaml_reader import ParseError, YamlMap, parse_document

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
_NOT_ARGUMENTS = ("check", "tolerancePercent", *OPERATORS)  # all but the first make up the rule's limit


def read_custom_rule(entry: YamlMap, field: Field | None) -> tuple[str, _Arguments]:
    """Return the kind and arguments of a `type: custom` entry. A rule for another engine has the kind `custom`."""
    engine = entry["engine"]
    if engine == VENDOR:
        return _read_own_check(entry, field)
    is_misspelled_vendor = closest_match(engine, [VENDOR]) and len(engine) <= len(VENDOR) + 1
    if is_misspelled_vendor:
        raise ValueError(f"unknown engine {quote_value(engine)}; did you mean '{VENDOR}'?")
    return "custom", {"engine": engine, "implementation": str(entry["implementation"])}


def is_own_metric(entry: YamlMap) -> bool:
    """Tell whether an entry is a `metric` check, the only custom rule that takes ODCS's operators."""
    if entry.get("type") != "custom" or entry.get("engine") != VENDOR:
        return False
    with suppress(ValueError):  # reading the rule reports it
        _parse_implementation(entry)
    return isinstance(entry["implementation"], YamlMap) and entry["implementation"].get("check") == "metric"


def read_custom_limit(entry: YamlMap, kind: str) -> Limit | None:
    """Return the limit of a custom rule that has been read: a metric's operators, or a reconciliation's tolerance."""
    implementation = entry["implementation"]
    if kind == "reconcile":
        return Limit("mustBeLessOrEqualTo", (Decimal(implementation.get("tolerancePercent", 0)),), percent=True)
    if kind != "metric":
        return None
    holders = [holder for holder in (entry, implementation) if list_operators(holder)]
    if len(holders) > 1:
        raise ValueError("it has operators both inside and beside 'implementation'; keep them in one place")
    if holders and not has_one_limit(holders[0]):
        raise ValueError(f"a metric takes a lower and an upper limit, or one of: {', '.join(OPERATORS)}")
    return read_limit(holders[0], kind) if holders else None


def _parse_implementation(entry: YamlMap) -> None:
    """Replace an `implementation` that is a block of text, as ODCS allows, with the mapping that it holds."""
    if not isinstance(entry["implementation"], str):
        return
    try:
        entry["implementation"] = parse_document(entry["implementation"])
    except ParseError:
        raise ValueError("'implementation' must be a mapping, like {check: condition, expression: a < b}") from None


def _read_own_check(entry: YamlMap, field: Field | None) -> tuple[str, _Arguments]:
    """Return the kind and arguments of a custom rule whose engine is contract-ops."""
    _parse_implementation(entry)
    implementation = entry["implementation"]
    check = str(implementation.get("check", ""))
    schemas = {spec.name: spec.check_arguments for spec in CATALOG.values() if spec.check_arguments}
    if check not in schemas:
        raise ValueError(f"unknown check {quote_value(check)}; {suggest_alternative(check, schemas)}")
    raise_unless_valid(entry, "implementation", schemas[check])
    if check == "distance":
        return check, _read_distance_arguments(implementation, field)
    if field is None and CATALOG[check].kind is MeasureKind.ROWS:
        raise needs_field_error(check)
    arguments = {name: value for name, value in implementation.items() if name not in _NOT_ARGUMENTS}
    if check == "reconcile":
        arguments.setdefault("againstExpression", arguments["expression"])
    return check, arguments


def needs_field_error(rule_name: str) -> ValueError:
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
