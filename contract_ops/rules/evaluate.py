"""Turn one rule's measurement into its result."""

from __future__ import annotations

import unicodedata
from dataclasses import replace
from datetime import datetime
from fractions import Fraction

from contract_ops.common.formatting import format_number, pluralize, quote_value
from contract_ops.contracts.model import NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.model.measurements import (
    FreshnessMetric,
    ObservedSchema,
    SqlMetric,
    TableMeasurements,
    Unmeasured,
    ViolationCount,
    WindowKey,
)
from contract_ops.model.results import Result
from contract_ops.rules import messages
from contract_ops.rules.freshness import evaluate_freshness
from contract_ops.rules.results import make_result, make_unmeasured_result
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.rules.schema import describe_stored_types, evaluate_schema, find_other_stored_types

_NOT_BACKFILLED = Unmeasured("judged on the whole dataset, in the newest report only", "skip")
_ALIKE = (NUMERIC_TYPES, ("date", "timestamp"), ("object", "map"), ("array", "vector"))


def unmeasured_reason(
    rule: Rule, measured: TableMeasurements | Unmeasured | None, window: WindowKey, newest: bool
) -> Unmeasured | None:
    """Why this report has no measurement for the rule, if it has none."""
    if rule.unmeasured or measured is None:
        return rule.unmeasured
    if isinstance(measured, Unmeasured):
        return (
            measured
            if rule.name == "source" or measured.status == "skip"
            else Unmeasured("the source could not be read", "skip")
        )
    if not (newest or rule.windowed or rule.name in ("source", "present")):
        return _NOT_BACKFILLED
    outcome = measured.measurements.get((rule.id, window if rule.windowed else None))
    return outcome if isinstance(outcome, Unmeasured) else None


def evaluate_rule(rule: Rule, measured: TableMeasurements, window: WindowKey, as_of: datetime, newest: bool) -> Result:
    """For a rule with no `obstacle`, other than one that is judged against history."""
    slot = window if rule.windowed else None
    if rule.kind is MeasureKind.SCHEMA:
        # An older window lacks a column only if its own rows come from files that do.
        own_rows = measured.measurements.get((rule.id, window))
        if not newest and isinstance(own_rows, ViolationCount) and not own_rows.violations:
            return make_result(rule, "pass", "the column is there", 0)
        return evaluate_schema(rule, measured.schema, measured.row_counts[None])
    if rule.kind is MeasureKind.ROW_COUNT:
        rows = measured.row_counts[slot]
        return _limited(rule, Fraction(rows), pluralize(rows, "row"), rows=rows, expected=f"{rule.limit} rows")
    match outcome := measured.measurements[rule.id, slot]:
        case FreshnessMetric():
            return evaluate_freshness(rule, outcome, as_of)
        case SqlMetric(value):
            message = f"the query returned {_shown(rule, value)}" + (
                f" ({rule.description})" if rule.description else ""
            )
            return _limited(rule, value, message, rows=measured.row_counts[slot], expected=str(rule.limit))
        case ViolationCount():
            return _stored(rule, _counted(rule, outcome), measured.schema)
    return make_unmeasured_result(rule, outcome)


def _limited(rule: Rule, value: Fraction, message: str, **more: object) -> Result:
    if rule.limit.is_excluded_endpoint(value):
        message += ", exactly on an end, which mustBeBetween excludes"
    return make_result(rule, "pass" if rule.limit.is_met_by(value) else "fail", message, value, **more)


def _shown(rule: Rule, value: Fraction) -> str:
    """Rounded for display, but never so far that it reads as the limit that it misses."""
    text = format_number(value)
    return repr(float(value)) if any(Fraction(text.replace(",", "")) == b != value for b in rule.limit.bounds) else text


def _counted(rule: Rule, count: ViolationCount) -> Result:
    if rule.limit.percent and not count.rows:
        return make_result(rule, "skip", "there are no rows to take a percentage of", rows=0)
    value = rule.value_for(count.violations, count.rows)
    share = f" ({_shown(rule, value)}%)" if rule.limit.percent else ""
    message = f"{count.violations:,} of {count.rows:,} rows{share} {messages.describe_violation(rule)}{_near_miss(rule, count)}"
    result = _limited(rule, value, message, rows=count.rows, expected=messages.describe_expectation(rule))
    return replace(result, samples=count.samples) if result.status == "fail" else result


def _near_miss(rule: Rule, count: ViolationCount) -> str:
    allowed = (
        rule.argument
        if rule.name == "enum"
        else rule.argument.get("validValues", ())
        if rule.name == "invalidValues"
        else ()
    )
    by_folded = {_squeezed(value): value for value in allowed if isinstance(value, str)}
    for value in (value for sample in count.samples for value in sample.values.values() if value is not None):
        if (meant := by_folded.get(_squeezed(value), value)) != value:
            alike = unicodedata.normalize("NFC", value) == unicodedata.normalize("NFC", meant)
            how = "how its accents are encoded" if alike else "case or spaces"
            return f"; {quote_value(value)} differs from {quote_value(meant)} only in {how}"
    return ""


def _squeezed(text: str) -> str:
    return unicodedata.normalize("NFC", "".join(text.lower().split()))


def _values_show(field: Field) -> bool:
    """Whether values of the field's logical type, once they pass its row rules, are known to fit its physical type."""
    physical = field.physical
    assert physical
    if physical.inner and not field.members:
        return False
    kinds = {field.type, physical.logical}
    holds_anything = physical.logical is None or physical.kinds[0] == "VARCHAR"
    return holds_anything or len(kinds) == 1 or any(kinds <= set(alike) for alike in _ALIKE)


def _stored(rule: Rule, result: Result, shape: ObservedSchema) -> Result:
    """Add what the files' own types say to what the values say."""
    if rule.name not in ("type", "physicalType") or not rule.field:
        return result
    field, found = rule.field, shape.fields[rule.field]
    misfits = [group for group in found.stored_types if not group.fits]
    as_text = [
        group
        for group in found.stored_types
        if field.type in TEMPORAL_TYPES and group.exact and group.type.split("(")[0].endswith("CHAR")
    ]
    if rule.name == "physicalType":
        if others := find_other_stored_types(rule.argument, found):
            return replace(
                result,
                status="fail",
                message=f"stored as {describe_stored_types(others, shape)}, not {rule.argument.spelling}",
            )
        if misfits and misfits == found.stored_types:
            return make_result(rule, "skip", "the column is of the wrong logical type")
        if result.status == "pass" and not any(group.exact for group in found.stored_types) and not _values_show(field):
            reason = "the data has no physical types, and the values do not show whether they fit"
            return make_result(rule, "skip", f"{reason} {rule.argument.spelling}")
    elif result.status == "fail" and misfits:
        return replace(result, message=f"{result.message}: stored as {describe_stored_types(misfits, shape)}")
    elif result.status == "pass" and as_text and not field.physical and "format" not in field.options:
        message = f"every value reads as a {field.type}, but is stored as {describe_stored_types(as_text, shape)}"
        remedy = "if that is meant, declare physicalType: string"
        return replace(result, status="fail", severity="warning", message=f"{message}; {remedy}")
    return result
