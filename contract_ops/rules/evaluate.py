"""Turn one rule's measurement into its result.

An engine measures and this module evaluates: it compares each measurement with the rule's limit, and words the outcome.
It reads no data. Rules that need history (drift and error budgets) are evaluated elsewhere.
"""

from __future__ import annotations

import unicodedata
from dataclasses import replace
from datetime import datetime
from fractions import Fraction

from contract_ops.common.formatting import format_number, pluralize, quote_value
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.model.aggregates import Aggregates, Reconciliation
from contract_ops.model.measurements import (
    FreshnessMetric,
    SqlMetric,
    TableMeasurements,
    Unmeasured,
    ViolationCount,
    WindowKey,
)
from contract_ops.model.results import Result
from contract_ops.rules import messages
from contract_ops.rules.aggregates import evaluate_metric, evaluate_reconciliation, explain_no_forecast
from contract_ops.rules.freshness import evaluate_freshness
from contract_ops.rules.results import make_result, make_unmeasured_result
from contract_ops.rules.rule import Rule
from contract_ops.rules.schema import evaluate_schema
from contract_ops.rules.stored_types import apply_stored_types

_NOT_BACKFILLED = Unmeasured("judged on the whole dataset, in the newest report only", "skip")
_SOURCE_UNREADABLE = Unmeasured("the source could not be read", "skip")


def unmeasured_reason(
    rule: Rule, measured: TableMeasurements | Unmeasured | None, window: WindowKey, newest: bool
) -> Unmeasured | None:
    """Return why a window's report has no measurement for the rule, or None if it has one.

    `newest` says whether this is the run's newest report, the only one with results for the whole dataset.
    """
    if rule.unmeasured or measured is None:
        return rule.unmeasured
    if isinstance(measured, Unmeasured):
        reports_it = rule.name == "source" or measured.status == "skip"
        return measured if reports_it else _SOURCE_UNREADABLE
    if not (newest or rule.windowed or rule.name in ("source", "present")):
        return _NOT_BACKFILLED
    measurement = measured.measurements.get((rule.id, window if rule.windowed else None))
    if rule.kind is MeasureKind.FORECAST and isinstance(measurement, Aggregates):
        return explain_no_forecast(measurement)
    return measurement if isinstance(measurement, Unmeasured) else None


def evaluate_rule(rule: Rule, measured: TableMeasurements, window: WindowKey, as_of: datetime, newest: bool) -> Result:
    """Return the result of a rule that was measured, and that needs no history."""
    if rule.kind is MeasureKind.SCHEMA:
        return _evaluate_schema_in_window(rule, measured, window, newest)
    window_key = window if rule.windowed else None
    rows = measured.row_counts[window_key]
    if rule.kind is MeasureKind.ROW_COUNT:
        return evaluate_row_count(rule, rows)
    match measurement := measured.measurements[rule.id, window_key]:
        case FreshnessMetric():
            return evaluate_freshness(rule, measurement, as_of)
        case SqlMetric():
            return evaluate_query(rule, measurement, rows)
        case Aggregates():
            return evaluate_metric(rule, measurement).result
        case Reconciliation():
            return evaluate_reconciliation(rule, measurement).result
        case ViolationCount():
            return apply_stored_types(rule, evaluate_count(rule, measurement), measured.schema)
    return make_unmeasured_result(rule, measurement)


def _evaluate_schema_in_window(rule: Rule, measured: TableMeasurements, window: WindowKey, newest: bool) -> Result:
    """Evaluate a schema rule. An older window lacks a column only if its own rows come from files that do."""
    rows_without_column = measured.measurements.get((rule.id, window))
    if not newest and isinstance(rows_without_column, ViolationCount) and not rows_without_column.violations:
        return make_result(rule, "pass", "the column is there", 0)
    return evaluate_schema(rule, measured.schema, measured.row_counts[None])


def evaluate_row_count(rule: Rule, rows: int) -> Result:
    """Compare a number of rows with the rule's limit."""
    return _apply_limit(rule, Fraction(rows), pluralize(rows, "row"), rows, expected=f"{rule.limit} rows")


def evaluate_query(rule: Rule, metric: SqlMetric, rows: int) -> Result:
    """Compare the value that a SQL rule's query returned with the rule's limit. A private value is left out."""
    description = f" ({rule.description})" if rule.description else ""
    if metric.private:
        passes = rule.limit.is_met_by(metric.value)
        message = f"the query's answer, which is private, is {'within' if passes else 'outside'} its limit{description}"
        return make_result(rule, "pass" if passes else "fail", message, rows=rows, expected=str(rule.limit))
    message = f"the query returned {_format_value(rule, metric.value)}{description}"
    return _apply_limit(rule, metric.value, message, rows, expected=str(rule.limit))


def _apply_limit(rule: Rule, value: Fraction, message: str, rows: int, expected: str) -> Result:
    """Return a pass if the value meets the rule's limit, and otherwise a failure."""
    if rule.limit.is_excluded_endpoint(value):
        message += ", exactly on an end, which mustBeBetween excludes"
    passes = rule.limit.is_met_by(value)
    return make_result(rule, "pass" if passes else "fail", message, value, rows=rows, expected=expected)


def _format_value(rule: Rule, value: Fraction) -> str:
    """Round a value for display, but never so far that it reads as the limit that it misses."""
    rounded = format_number(value)
    reads_as = Fraction(rounded.replace(",", ""))
    is_misleading = reads_as != value and any(reads_as == bound for bound in rule.limit.bounds)
    return repr(float(value)) if is_misleading else rounded


def evaluate_count(rule: Rule, count: ViolationCount) -> Result:
    """Compare a count of violating rows, or their percentage, with the rule's limit. A failure says where they are."""
    result = _evaluate_with_nans(rule, count) if count.warnings else _evaluate_violations(rule, count)
    if result.status == "fail" and count.concentration:
        of_nulls = "of the nulls, " if count.reported < count.violations else ""
        message = f"{result.message}; {of_nulls}{count.concentration}"
        return replace(result, message=message, segment=count.concentration.segment)
    return result


def _evaluate_violations(rule: Rule, count: ViolationCount) -> Result:
    """Return the result of a count in which no row merely warns. A failure keeps its samples."""
    if rule.limit.percent and not count.rows:
        return make_result(rule, "skip", "there are no rows to take a percentage of", rows=0)
    value = rule.value_for(count.violations, count.rows)
    share = f" ({_format_value(rule, value)}%)" if rule.limit.percent else ""
    message = f"{count.violations:,} of {count.rows:,} rows{share} {messages.describe_violation(rule)}"
    message += _describe_near_miss(rule, count)
    result = _apply_limit(rule, value, message, count.rows, expected=messages.describe_expectation(rule))
    if result.status == "fail":
        return replace(result, samples=count.samples, counts_rows=not rule.limit.percent)
    return result


def _evaluate_with_nans(rule: Rule, count: ViolationCount) -> Result:
    """Return the failure of a required field that holds NaN. It is a warning, unless the field also holds nulls."""
    if nulls := count.violations - count.warnings:
        null_samples = count.samples[:nulls]  # they come before those of NaN
        result = _evaluate_violations(rule, replace(count, violations=nulls, samples=null_samples, warnings=0))
        return replace(result, message=f"{result.message}, and {count.warnings:,} more are NaN")
    result = _evaluate_violations(rule, replace(count, warnings=0))
    return replace(result, severity="warning", message=f"{count.warnings:,} of {count.rows:,} rows are NaN")


def _describe_near_miss(rule: Rule, count: ViolationCount) -> str:
    """Return a remark on a sampled value that differs from an allowed one only in case, spaces or accent encoding."""
    allowed_by_form = {_loose_form(value): value for value in rule.allowed_values if isinstance(value, str)}
    sampled = (value for sample in count.samples for value in sample.values.values() if value is not None)
    for value in sampled:
        intended = allowed_by_form.get(_loose_form(value), value)
        if intended != value:
            looks_the_same = unicodedata.normalize("NFC", value) == unicodedata.normalize("NFC", intended)
            difference = "how its accents are encoded" if looks_the_same else "case or spaces"
            return f"; {quote_value(value)} differs from {quote_value(intended)} only in {difference}"
    return ""


def _loose_form(text: str) -> str:
    """Return the text in lower case, without spaces, and with its accents encoded one way."""
    return unicodedata.normalize("NFC", "".join(text.lower().split()))
