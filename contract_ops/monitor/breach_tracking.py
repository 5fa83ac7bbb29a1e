"""Update a history's breaches from a run, and make its newest report speak for the whole table.

`rules.breaches` and `rules.whole_table` hold the logic. This module feeds them from the run and from the store.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property

from contract_ops.contracts.model import iter_field_paths
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.model.breaches import Breach, BreachChanges, BreachState, ScopeResult
from contract_ops.model.measurements import NO_WINDOW, Scope
from contract_ops.model.results import HistoryKey, Report, Result, Window
from contract_ops.monitor.evaluation import Evaluation
from contract_ops.rules.breaches import TRACKED_KINDS, Breaches, find_inherited_breach, update_breaches
from contract_ops.rules.ids import ids_by_content
from contract_ops.rules.row_level import ROW_LEVEL_KINDS
from contract_ops.rules.rule import Rule
from contract_ops.rules.whole_table import add_failures, apply_breaches
from contract_ops.rules.windows import is_window_of
from contract_ops.store import breaches as stored_breaches
from contract_ops.store import incidents, reports, result_series, rule_ids
from contract_ops.store.database import Transaction

_BEFORE_MONITORING = "it was there before monitoring began"


@dataclass(frozen=True)
class TrackedRun:
    """A run's newest report once breaches are accounted for, and what has become of them."""

    report: Report  # of what this run read, to be returned and printed
    stored_report: Report  # the same, with what is still known to fail in data that this run did not read
    breaches_before: Breaches
    breaches_after: Breaches
    changes: BreachChanges


@dataclass
class BreachTracker:
    """Compares one run with its history, within one transaction."""

    db: Transaction
    history_key: HistoryKey
    evaluation: Evaluation
    older_scopes: Sequence[Window]  # the measured windows before the newest that count
    trimmed: Collection[Window]  # those in which only rules about rows count
    evaluated_before: Collection[Window]  # the windows that earlier runs have evaluated
    has_survey: bool  # whether an earlier run has tracked breaches in windows
    rewritten: Collection[Window] = ()  # the windows that have just been written, whose failures are news at any age

    @property
    def is_first_run(self) -> bool:
        """Whether no earlier run has evaluated a window."""
        return not self.evaluated_before

    def track(self, older_reports: Sequence[Report], newest: Report) -> TrackedRun:
        """Return the newest report with every breach that it should show. Nothing is written."""
        run = self.evaluation.run
        drift_results = list(self._list_drift_results(older_reports))
        known = _without_superseded(self._applicable, drift_results)
        measured = [*self._list_results(), *drift_results]
        after, changes = update_breaches(known, measured, run.breach_clock, self._recall_known_failure)
        never_checked = frozenset(rule.id for rule in self.evaluation.rules if _always_skips(rule))
        with_lost_rows = {rule_id for (rule_id, _), breach in self._applicable.items() if self._has_lost_rows(breach)}
        changes = replace(changes, never_checked=never_checked, lost=changes.repaired & with_lost_rows)
        covered = {table.name for table in run.contract.tables if run.location.covers(table)}
        in_covered = {key: breach for key, breach in after.items() if breach.latest.result.object in covered}
        if run.reads_server:
            report = self._add_untracked_failures(apply_breaches(newest, in_covered, run.breach_clock), older_reports)
            stored_report = report
        else:  # a batch's own results are never waived, and say nothing about the server's windows
            report = newest
            in_windows = {key: breach for key, breach in in_covered.items() if breach.latest.scope is not None}
            stored_report = apply_breaches(newest, in_windows, run.breach_clock)
        if len(covered) < len(run.contract.tables):
            stored_report = self._carry_over_problems(stored_report, covered)
        return TrackedRun(report, stored_report, self._stored, after, changes)

    @cached_property
    def _stored(self) -> Breaches:
        """The breaches as the last run left them."""
        return stored_breaches.load(self.db, self.history_key)

    @cached_property
    def _applicable(self) -> Breaches:
        """The stored breaches whose rule and scope the contract still has.

        A run with a mistyped year leaves breaches that are dated ahead. Those in windows that have not closed yet are
        dropped, and the others count from now.
        """
        run = self.evaluation.run
        rules = {rule.id: rule for rule in self.evaluation.rules if rule.kind in TRACKED_KINDS or rule.name == "drift"}
        newest = run.breach_clock.newest_window
        applicable = {}
        for (rule_id, scope), breach in self._stored.items():
            is_ahead = breach.found_at > run.as_of
            is_unclosed = isinstance(scope, Window) and newest is not None and scope > newest
            if rule_id in rules and self._has_scope(rules[rule_id], scope) and not (is_ahead and is_unclosed):
                dated = replace(breach, found_at=run.as_of) if is_ahead else breach
                applicable[rule_id, scope] = _withhold_private_values(dated, rules[rule_id])
        return applicable

    def _has_scope(self, rule: Rule, scope: Scope) -> bool:
        """Return whether the rule is still evaluated on this scope. A run that has not read it says yes."""
        run = self.evaluation.run
        if not run.reads_server or self.evaluation.measurements_of(rule.table) is None:
            return True
        if isinstance(scope, Window):
            return rule.windowed and run.window_spec is not None and is_window_of(run.window_spec, scope)
        return rule.windowed == (scope is not None)

    def _has_lost_rows(self, breach: Breach) -> bool:
        """Return whether an open breach's rows have left its scope, so that a pass there does not show a repair.

        They have if a closed window or the whole table is empty. A SQL rule also loses sight of rows whose time is
        erased, since it sees only windows.
        """
        scope, failure = breach.latest.scope, breach.latest.result
        rule = next(rule for rule in self.evaluation.rules if rule.id == failure.id)
        measured = self.evaluation.measurements_of(rule.table)
        if breach.state is not BreachState.OPEN or not measured or scope not in measured.row_counts:
            return False
        rows = measured.row_counts[scope]
        if rule.kind is MeasureKind.SQL and rows < (failure.rows or 0) and measured.row_counts.get(NO_WINDOW):
            return True
        if self.evaluation.is_partial(scope):
            return measured.row_counts[None] == 0
        return rows == 0

    def _list_results(self) -> Iterator[ScopeResult]:
        """Yield the run's failures on data that can be read again, and its passes where a breach was, oldest first."""
        if not self.evaluation.run.reads_server:
            return
        row_level_ids = {rule.id for rule in self.evaluation.rules if rule.kind in ROW_LEVEL_KINDS}
        for scope in (*self.older_scopes, *self.evaluation.present_scopes):
            failures = self.evaluation.scope_failures(scope)
            failing_ids = {found.result.id for found in failures}
            breached = (rule for rule in self.evaluation.rules if (rule.id, scope) in self._applicable)
            passes = self.evaluation.evaluate_scope(scope, (rule for rule in breached if rule.id not in failing_ids))
            for found in (*failures, *passes):
                if scope in self.trimmed and found.result.id not in row_level_ids:
                    found = replace(found, result=replace(found.result, status="pass"))
                yield found

    def _list_drift_results(self, older_reports: Sequence[Report]) -> Iterator[ScopeResult]:
        """Yield the drift errors that have come into windows since they were evaluated, and what became of known ones.

        An error that a window had from the start is no breach, as the drift detector follows it into the next windows.
        A breach stands if its window is not judged again or is skipped, unless the rows are gone.
        """
        for report in older_reports:
            for result in report.results:
                if result.rule != "drift" or not result.windowed or report.window not in self.evaluated_before:
                    continue
                assert report.window
                if result.health == "fail":
                    is_new = (report.window.start, result.id, result.cause) not in self._stored_drift_errors
                    if is_new or (result.id, report.window) in self._applicable:
                        yield ScopeResult(report.window, result)
                elif result.status in ("pass", "fail") or result.rows == 0:
                    yield ScopeResult(report.window, replace(result, status="pass"))
        for breach in self._applicable.values():
            if breach.is_drift and breach.latest.scope in self.trimmed:
                yield replace(breach.latest, result=replace(breach.latest.result, status="pass"))

    @cached_property
    def _stored_drift_errors(self) -> set[tuple[datetime, str, str | None]]:
        """The start of each measured window with the rule and cause of each drift error in its latest report."""
        return result_series.load_drift_errors(self.db, self.history_key, self.evaluation.windows[0].start)

    def _recall_known_failure(self, found: ScopeResult) -> Breach | None:
        """Return the breach to record for a failure that is not news, or None if it is.

        Bad rows keep their breach when the contract changes its windows. What a first run finds in older windows is
        waived. So is what a store from before breaches were tracked already shows, unless its incident is still open.
        """
        if inherited := find_inherited_breach(found, self._in_former_scopes):
            return inherited
        return self._recall_from_history(found)

    @cached_property
    def _in_former_scopes(self) -> list[Breach]:
        """The stored breaches of the contract's rules, in scopes that it no longer has."""
        rules = {rule.id: rule for rule in self.evaluation.rules}
        return [
            breach
            for (rule_id, scope), breach in self._stored.items()
            if rule_id in rules and not self._has_scope(rules[rule_id], scope)
        ]

    def _recall_from_history(self, found: ScopeResult) -> Breach | None:
        """Return the breach for a failure that dates from before breaches were tracked, or None if it does not."""
        as_of = self.evaluation.run.as_of
        window = found.scope
        is_in_incident = found.result.id in self._ids_in_incident
        if not isinstance(window, Window):
            return Breach(found, as_of) if window is None and is_in_incident else None
        is_older = window in self.older_scopes and window not in self.rewritten
        if self.is_first_run and is_in_incident:
            return Breach(found, as_of)
        if self.is_first_run:
            return Breach(found, as_of, BreachState.WAIVED, _BEFORE_MONITORING) if is_older else None
        if self.has_survey or (window.start, found.result.id) not in self._stored_failures:
            return None
        if is_in_incident or not is_older:
            return Breach(found, min(window.end, as_of))
        return Breach(found, as_of, BreachState.WAIVED, _BEFORE_MONITORING)

    @cached_property
    def _ids_in_incident(self) -> set[str]:
        """The ids of the rules that have failed in the unresolved incident, and have not recovered."""
        incident = incidents.find_unresolved(self.db, self.history_key)
        return {failure.id for failure in incident.causes} if incident else set()

    @cached_property
    def _stored_failures(self) -> set[tuple[datetime, str]]:
        """The start of each measured window with each rule whose latest stored result there is a problem."""
        return result_series.load_window_failures(self.db, self.history_key, self.evaluation.windows[0].start)

    @cached_property
    def _new_metric_ids(self) -> set[str]:
        """The ids of the metrics without a limit that are new or edited, so that their past is no news."""
        forecast_ids = {rule.id for rule in self.evaluation.rules if rule.kind is MeasureKind.FORECAST}
        known = rule_ids.load(self.db, self.history_key) if forecast_ids else {}
        by_content = ids_by_content(self.evaluation.rules)
        return {rule_id for content_id, rule_id in by_content.items() if content_id not in known} & forecast_ids

    def _add_untracked_failures(self, newest: Report, older_reports: Sequence[Report]) -> Report:
        """Return the newest report with the problems that this run newly found in older windows, and are no breaches.

        They are drift warnings, drift in windows that the run catches up on, distance tests, and rules that could not
        be measured. They show in this run's report alone, which is enough for them to alert.
        """
        if self.is_first_run:
            return newest
        tracked_ids = {rule.id for rule in self.evaluation.rules if rule.kind in TRACKED_KINDS}
        found: dict[str, list[ScopeResult]] = {}
        for report in reversed(older_reports):
            for result in (problem for problem in report.problems if problem.id not in self._new_metric_ids):
                is_untracked = result.status == "error" or result.id not in tracked_ids
                assert report.window
                if result.windowed and is_untracked and (report.window.start, result.id) not in self._stored_failures:
                    found.setdefault(result.id, []).append(ScopeResult(report.window, result))
        results = (
            add_failures(result, found[result.id], newest.window)
            if result.id in found and result.health == "pass"
            else result
            for result in newest.results
        )
        return replace(newest, results=tuple(results))

    def _carry_over_problems(self, report: Report, covered: Collection[str]) -> Report:
        """Return the report with the last known problems of the objects that this run did not read."""
        previous = reports.load_history(self.db, self.history_key, last=1)
        problems: dict[str, list[Result]] = {}
        for problem in previous[0].problems if previous else ():
            if problem.object is not None and problem.object not in covered:
                problems.setdefault(problem.rule_id, []).append(problem)
        results = []
        for own in report.results:
            carried = {problem.id: problem for problem in problems.get(own.id, ())}
            last_known = carried.pop(own.id, None)
            results.append(replace(last_known, windowed=False, window_result=own) if last_known else own)
            results += carried.values()
        return replace(report, results=tuple(results))


def _without_superseded(breaches: Breaches, drift_results: Sequence[ScopeResult]) -> Breaches:
    """Return the breaches without those whose window now has a drift error of another cause, which is a new breach."""
    errors = {(found.result.id, found.scope): found.result for found in drift_results if found.result.status == "fail"}
    return {
        key: breach
        for key, breach in breaches.items()
        if key not in errors or errors[key].cause == breach.latest.result.cause
    }


def _withhold_private_values(breach: Breach, rule: Rule) -> Breach:
    """Return a drift breach without its values if its field or segment is private, which it may not have been then."""
    if not (breach.is_drift and rule.table):
        return breach
    result = breach.latest.result
    private_paths = {field.path for *_, field in iter_field_paths(rule.table.fields) if field.private}
    if private_paths.isdisjoint((result.field, result.segment and result.segment.field)):
        return breach
    message = f"{result.field or result.object} has changed ({result.cause})"
    withheld = replace(result, message=message, estimate=None, segment=None)
    return replace(breach, latest=replace(breach.latest, result=withheld))


def _always_skips(rule: Rule) -> bool:
    """Return whether the contract alone makes a rule skip."""
    return rule.unmeasured is not None and rule.unmeasured.status == "skip" and not rule.unmeasured.only_this_time
