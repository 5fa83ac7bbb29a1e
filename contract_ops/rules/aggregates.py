"""Evaluate the rules about one aggregate that need no history: a `metric` with a limit, and `reconcile`."""

from __future__ import annotations

from decimal import Context, Decimal
from fractions import Fraction
from typing import NamedTuple

from contract_ops.common.formatting import format_number, format_time, join_limited, pluralize, truncate
from contract_ops.model.aggregates import ALL_ROWS, Aggregates, Reconciliation
from contract_ops.model.measurements import Unmeasured
from contract_ops.model.results import Result, Segment
from contract_ops.rules.results import make_result, make_unmeasured_result, to_json_number
from contract_ops.rules.rule import Rule

_NO_VALUES = Unmeasured("neither side has a value; give them a default, as with coalesce(..., 0)")
_MAX_GROUPS_NAMED = 3
_FLOAT_NOISE = Fraction(1, 10**11)  # the share by which two floating-point sums of the same rows may differ
_EXACT = Context(prec=700)  # enough digits for the difference of any two of DuckDB's numbers


class Comparison(NamedTuple):
    """A rule's result, and how far its values are from what it allows. That is 0 unless it fails."""

    result: Result
    distance: float = 0


def name_expression(expression: str) -> str:
    """Return an aggregate's SQL as a message shows it."""
    return truncate(" ".join(expression.split()))


def segment_of(rule: Rule, label: str) -> Segment | None:
    """Return the rows of one of a metric's groups, or None if the metric has no `by`."""
    return Segment(rule.key_paths[0][-1].path, label) if rule.key_paths else None


def explain_missing_value(measured: Aggregates) -> Unmeasured | None:
    """Return why a metric has nothing to compare, or None if it has a value in some group."""
    if measured.known_values:
        return None
    if not measured.total_rows:
        return Unmeasured("there are no rows for the metric to measure", "skip")
    return Unmeasured("the expression has no value; give it a default, as with coalesce(..., 0)")


def explain_no_forecast(measured: Aggregates) -> Unmeasured | None:
    """Return why a metric cannot be compared with its past, or None if it can. Sums of no rows are all zero."""
    if measured.private:
        return Unmeasured("its values are private, so it has no past to be compared with; give it a limit", "skip")
    return None if measured.additive else explain_missing_value(measured)


def evaluate_metric(rule: Rule, measured: Aggregates) -> Comparison:
    """Compare a metric with its limit in each group. The result's value is that of the group which is worst off."""
    if reason := explain_missing_value(measured):
        return Comparison(make_unmeasured_result(rule, reason))
    values = measured.known_values
    distances = {
        label: min(abs(Fraction(value) - Fraction(bound)) for bound in rule.limit.bounds)
        for label, value in values.items()
    }
    failing = [label for label, value in values.items() if not rule.limit.is_met_by(Fraction(value))]
    failing.sort(key=lambda label: -distances[label])
    worst = failing[0] if failing else min(values, key=distances.__getitem__)
    is_shown = not measured.private
    result = make_result(
        rule,
        "fail" if failing else "pass",
        _describe_metric(rule, measured, failing),
        Fraction(values[worst]) if is_shown else None,
        rows=measured.total_rows,
        expected=f"{rule.limit} for each {rule.argument['by']}" if rule.key_paths else str(rule.limit),
        segment=segment_of(rule, worst) if failing and is_shown else None,
    )
    return Comparison(result, float(sum(distances[label] for label in failing)))


def _describe_metric(rule: Rule, measured: Aggregates, failing: list[str]) -> str:
    """Return the message of a metric with a limit. `failing` are the labels that break it, the worst first."""
    name = name_expression(rule.argument["expression"])
    values = measured.known_values
    groups = pluralize(len(values), "group")
    if measured.private:
        where = f" in {len(failing) or len(values):,} of {groups}" if rule.key_paths else ""
        return f"{name}, which is private, is {'outside' if failing else 'within'} its limit{where}"
    if not rule.key_paths:
        return f"{name} is {format_number(values[ALL_ROWS])}"
    if failing:
        named = (f"{format_number(values[label])} where {segment_of(rule, label)}" for label in failing)
        return f"{name} is {join_limited(named, _MAX_GROUPS_NAMED)} ({len(failing):,} of {groups})"
    without_value = len(measured.values) - len(values)
    remark = f", and has no value in {without_value:,} more" if without_value else ""
    lowest, highest = map(format_number, (min(values.values()), max(values.values())))
    return f"{name} is from {lowest} to {highest} in {groups}{remark}"


def evaluate_reconciliation(rule: Rule, measured: Reconciliation) -> Comparison:
    """Compare the two sides. The result's value is the size of the gap, and its `figures` have the sign."""
    own, other = measured.own.values[ALL_ROWS], measured.other.values[ALL_ROWS]
    gap = None if own is None or other is None else _EXACT.subtract(own, other)
    if own is None and other is None and measured.own.total_rows + measured.other.total_rows:
        return Comparison(make_unmeasured_result(rule, _NO_VALUES))
    agrees = own == other or (gap is not None and _is_tolerated(rule, gap, measured))
    message = _describe_sides(rule, measured, gap, agrees)
    if not agrees and measured.is_other_open:
        return Comparison(make_result(rule, "skip", f"{message}; that side's window is still open for late rows"))
    (tolerance,) = rule.limit.bounds
    result = make_result(
        rule,
        "pass" if agrees else "fail",
        message,
        None if gap is None or measured.private else abs(Fraction(gap)),
        rows=measured.own.total_rows,
        expected=f"a gap of {rule.limit}" if tolerance else "no gap",
        figures={} if measured.private else _to_figures(own=own, against=other, gap=gap),
    )
    return Comparison(result, 0 if agrees else abs(float(gap or own or other or 0)))


def _is_tolerated(rule: Rule, gap: Decimal, measured: Reconciliation) -> bool:
    """Return whether a gap is within the tolerance, which is a share of the other side. Of zero, that is nothing."""
    share = Fraction(rule.limit.bounds[0]) / 100
    if not (measured.own.exact and measured.other.exact):
        share += _FLOAT_NOISE
    return abs(Fraction(gap)) <= share * abs(Fraction(measured.other.known_values[ALL_ROWS]))


def _describe_sides(rule: Rule, measured: Reconciliation, gap: Decimal | None, agrees: bool) -> str:
    """Return the message of a reconciliation: both figures and their gap, unless they are private."""
    own_name = name_expression(rule.argument["expression"])
    other_name = f"{name_expression(rule.argument['againstExpression'])} of {truncate(rule.argument['against'])}"
    if period := measured.own.period:
        other_name += f" from {format_time(period.start)} to {format_time(period.end)}"
    if measured.private:
        return f"{own_name} {'agrees' if agrees else 'does not agree'} with {other_name}; the figures are private"
    message = f"{own_name} {_describe_side(measured.own)}, and {other_name} {_describe_side(measured.other)}"
    if not gap:
        return message
    other = measured.other.values[ALL_ROWS]
    share = f" ({format_number(abs(100 * Fraction(gap) / Fraction(other)))}%)" if other else ""
    return f"{message}: {format_number(gap.copy_abs())}{share} too {'much' if gap > 0 else 'little'}"


def _describe_side(side: Aggregates) -> str:
    """Return one side's figure as the rest of a sentence: "is 1,204"."""
    value = side.values[ALL_ROWS]
    figure = "has no value" if value is None else f"is {format_number(value)}"
    return figure if side.total_rows else f"{figure} (no rows)"


def _to_figures(**figures: Decimal | None) -> dict[str, float]:
    """Return the figures that are known, as a result holds them."""
    return {name: to_json_number(Fraction(figure)) for name, figure in figures.items() if figure is not None}
