"""Evaluate rules on the pieces of some partitions, and combine each rule's results into one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from contract_ops.common.formatting import pluralize
from contract_ops.contracts.model import WindowSpec
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.model.breaches import ScopeResult
from contract_ops.model.results import AGE_RULES, Result, Window
from contract_ops.monitor.check import is_about_window_size
from contract_ops.monitor.evaluation import Evaluation, RunInput
from contract_ops.monitor.partitions.model import Piece
from contract_ops.rules.evaluate import evaluate_rule, unmeasured_reason
from contract_ops.rules.results import make_result, make_unmeasured_result
from contract_ops.rules.rule import Rule
from contract_ops.rules.whole_table import add_failures
from contract_ops.rules.windows import windows_between

NOT_WHOLE = "it is about a whole window, and the partition is only part of one or has not ended"


def needs_whole_window(rule: Rule) -> bool:
    """Return whether a rule would fail on good data if it saw only some of a window's rows."""
    return is_about_window_size(rule) or (rule.windowed and rule.kind is MeasureKind.RECONCILIATION)


def soften_lateness(result: Result) -> Result:
    """Return an SLA's result as a warning. A late table must not hold back the backfill that brings it up to date."""
    return replace(result, severity="warning") if result.rule in (*AGE_RULES, "errorBudget") else result


def evaluate_pieces(run: RunInput, rules: Sequence[Rule], pieces: Sequence[Piece]) -> dict[str, Result]:
    """Measure rules that need no history in each piece, and return each rule's combined result by its id."""
    assert run.contract.window
    evaluation = Evaluation(run, rules, [piece.period for piece in pieces], with_open_windows=False)
    return {
        rule.id: combine_results(
            run.contract.window, {piece.period: _evaluate(evaluation, rule, piece) for piece in pieces}
        )
        for rule in rules
    }


def _evaluate(evaluation: Evaluation, rule: Rule, piece: Piece) -> Result:
    """Return a rule's result in one piece. A column counts as absent only if the piece's own files lack it."""
    if needs_whole_window(rule) and not piece.is_whole:
        return make_result(rule, "skip", NOT_WHOLE)
    found = evaluation.measurements[rule.table.name] if rule.table else None
    if reason := unmeasured_reason(rule, found, piece.period, newest=False):
        return make_unmeasured_result(rule, reason)
    measured = evaluation.measurements_of(rule.table)
    assert measured
    return evaluate_rule(rule, measured, piece.period, evaluation.as_of_by_window[piece.period], newest=False)


def combine_results(spec: WindowSpec, by_period: Mapping[Window, Result]) -> Result:
    """Return one result for a rule's results in several periods: an error, else all its failures, else a pass."""
    results = list(by_period.values())
    if error := next((result for result in results if result.status == "error"), None):
        return error
    if failures := [ScopeResult(period, result) for period, result in by_period.items() if result.status == "fail"]:
        return _combine_failures(spec, failures, by_period)
    passes = [result for result in results if result.status == "pass"]
    if len(passes) < 2:
        return (passes or results)[-1]
    return replace(
        passes[-1], message=f"passes in {pluralize(len(passes), 'window')}; in the last, {passes[-1].message}"
    )


def _combine_failures(spec: WindowSpec, failures: Sequence[ScopeResult], by_period: Mapping[Window, Result]) -> Result:
    """Return one failure that says in which periods the rule fails. Its `scopes` are the windows that hold them."""
    first = failures[0].result
    if not first.windowed:
        return first
    periods = (period for period, result in by_period.items() if result.status == "fail")
    windows = {window for period in periods for window in windows_between(spec, period.start, period.end)}
    combined = add_failures(replace(first, status="pass"), failures, None)
    return replace(combined, scopes=tuple(sorted(windows)), window_result=first)
