"""Evaluate a contract against its history, record the results, and alert.

`Runner.run` is the pipeline: load the history, choose the windows, measure, evaluate each window, track breaches and
record. The store is held only while reading and recording, never during a scan. The commands, Dagster and the public
`Monitor` all use it.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from contract_ops.alerts.dispatcher import drain_outbox, print_alerts
from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.common import progress
from contract_ops.common.clock import Clock, parse_time
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.contracts.upstream import load_referenced
from contract_ops.engines.data_location import DataLocation
from contract_ops.model.measurements import WindowKey
from contract_ops.model.observations import Observation
from contract_ops.model.results import HistoryKey, Report, Result, Window
from contract_ops.model.status import ContractSummary
from contract_ops.monitor import kafka_state
from contract_ops.monitor.change_detection import (
    WindowChoice,
    choose_windows,
    find_overlooked_windows,
    with_digests_as_read,
)
from contract_ops.monitor.check import add_present_failures
from contract_ops.monitor.contract_files import add_origin
from contract_ops.monitor.coverage import add_coverage
from contract_ops.monitor.drift_checks import DriftEvaluator
from contract_ops.monitor.evaluation import Evaluation, RunInput
from contract_ops.monitor.purge.history import apply_privacy, is_purge_due
from contract_ops.monitor.recording import EvaluatedRun, EvaluatedWindow
from contract_ops.monitor.requested_days import RequestedDays, RequestedPeriod
from contract_ops.monitor.run_history import RunHistory, load_run_history
from contract_ops.monitor.sla_history import add_sla_history
from contract_ops.monitor.unchanged_drift import find_unchanged_drift_results
from contract_ops.reporting.dagster_names import asset_name
from contract_ops.rules.ids import keep_stored_ids
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.rule import Rule
from contract_ops.rules.summary import summarise_contract
from contract_ops.rules.windows import select_unbroken
from contract_ops.sources.databases.pool import shared_pool
from contract_ops.store import dismissals, offsets, reports, status
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for


class Runner:
    """Runs one contract against one store, any number of times."""

    def __init__(
        self,
        contract: Contract,
        store: Store,
        settings: Settings,
        clock: Clock | None = None,
        asset: str | None = None,
        history_key: HistoryKey | None = None,
    ) -> None:
        """`asset`, which alerts link to in Dagster, and `history_key` are the contract's own unless they are given."""
        self.contract = contract
        self.store = store
        self.settings = settings
        self.clock = clock or Clock()
        self.history_key = history_key or history_key_for(contract, settings)
        self.asset = asset or asset_name(contract)
        self._baselines = BaselineRepository(self.history_key)
        self._stored_ids: dict[str, str] = {}
        self._has_recorded = False

    @cached_property
    def summary(self) -> ContractSummary:
        """What the status pages and charts need to know about the contract. Read it after a run."""
        rules = keep_stored_ids(plan_rules(self.contract, drift=True), self._stored_ids)
        upstream = {*self.contract.upstream, *(other.id for other in load_referenced(self.contract).values())}
        return replace(summarise_contract(self.contract, rules, self.asset), upstream=tuple(sorted(upstream)))

    def run(
        self,
        data: Any = None,
        as_of: datetime | str | None = None,
        record: bool = True,
        object_name: str | None = None,
        extra_results: Sequence[Result] = (),
        days: RequestedDays | None = None,
        upstream_ticks: Mapping[HistoryKey, datetime] | None = None,
        recheck: RequestedPeriod | None = None,
    ) -> list[Report]:
        """Evaluate the newest window and any that are new or have changed, and return their reports, oldest first.

        The newest report speaks for the whole table, and gets the `extra_results`. With `days`, their windows are
        evaluated too, and only their own reports are returned. Slack alerts are queued until `deliver_alerts`.
        `upstream_ticks` says when upstream contracts were last due, if other processes evaluate them. The windows
        of `recheck` are evaluated again as those of `days` are, but all the reports are returned.
        """
        now = self.clock.now()
        location = DataLocation.for_contract(self.contract, self.settings.server, data, object_name)
        run = RunInput(self.contract, location, self.settings, parse_time(as_of, now), now)
        requested = [window for period in (days, recheck) if period for window in period.to_windows(run)]
        evaluated, newest = self._run(run, requested, record, extra_results, upstream_ticks)
        if days and run.window_spec and evaluated.evaluated[-1].fingerprint:
            own_reports = (*evaluated.older_reports, evaluated.newest_report)
            return [report for report in own_reports if report.window in requested]
        return [*evaluated.older_reports, newest]

    def deliver_alerts(self) -> None:
        """Send the queued alerts to Slack."""
        drain_outbox(self.store, self.settings, self.clock)

    def _run(
        self,
        run: RunInput,
        requested: Collection[Window] = (),
        record: bool = True,
        extra_results: Sequence[Result] = (),
        upstream_ticks: Mapping[HistoryKey, datetime] | None = None,
        rewritten: Collection[Window] = (),
    ) -> tuple[EvaluatedRun, Report]:
        """Take a run through the pipeline, and return it with its newest report, which speaks for the whole table."""
        history = self._load_history(run, may_purge=record)
        self._stored_ids = dict(history.rule_ids)
        with shared_pool(self.settings):
            choice, evaluation = self._measure(run, history, requested)
        evaluated = replace(self._evaluate(history, choice, evaluation, requested, extra_results), rewritten=rewritten)
        newest = self._record(evaluated, upstream_ticks) if record else self._conclude_without_recording(evaluated)
        return evaluated, newest

    def _plan_rules(self, run: RunInput, history: RunHistory, windowed: bool) -> list[Rule]:
        """Return the contract's rules, under the ids that the history knows them by."""
        planned = plan_rules(self.contract, run.location.server_name, windowed=windowed, drift=True)
        return keep_stored_ids(planned, history.rule_ids)

    def _amend(self, report: Report) -> Report:
        """Return the newest report as it is to be recorded. A subclass may replace some of its results."""
        return report

    def _incident_time(self, report: Report) -> datetime:
        """Return the time at which the newest report changes the incident."""
        return report.as_of

    def _load_history(self, run: RunInput, may_purge: bool) -> RunHistory:
        """Read what earlier runs have left, after purging the values of any field that has become private."""
        with self.store.reading() as db:
            if not (may_purge and is_purge_due(db, self.history_key, self.contract)):
                return load_run_history(db, self.history_key, run)
        with progress.step("removing private values from the history"), self.store.writing() as db:
            apply_privacy(db, self.history_key, self.contract)
            self._baselines = BaselineRepository(self.history_key)  # its cache still holds them
            return load_run_history(db, self.history_key, run)

    def _measure(
        self, run: RunInput, history: RunHistory, requested: Collection[Window]
    ) -> tuple[WindowChoice, Evaluation]:
        """Choose the windows and scan them. If that shows further windows to be due, scan again with those."""
        rules = self._plan_rules(run, history, windowed=run.window_spec is not None)
        if run.location.is_topic:
            return WindowChoice([], {}), self._measure_topic(run, rules, history)
        with progress.step("looking for changes"):
            choice = choose_windows(run, rules, history.fingerprints, history.surveys, history.breaches)
        cache = {
            name: {window: entry for window, entry in entries.items() if window not in requested}
            for name, entries in history.window_cache.items()
        }
        tables = None if requested else history.table_cache
        windows = sorted({*choice.windows, *requested})
        evaluation = Evaluation(run, rules, windows, cache, choice.aged_out, table_cache=tables)
        if overlooked := find_overlooked_windows(evaluation, choice.changes, history.surveys, history.breaches):
            tables = None if tables is None else evaluation.cached_tables
            windows = sorted({*windows, *overlooked})
            evaluation = Evaluation(run, rules, windows, cache, choice.aged_out, table_cache=tables)
        return with_digests_as_read(choice, evaluation), evaluation

    def _measure_topic(self, run: RunInput, rules: Sequence[Rule], history: RunHistory) -> Evaluation:
        """Scan a Kafka topic from where the last run stopped. With no new message, its freshness is carried over."""
        location = replace(run.location, offsets=history.offsets, until=run.now)
        evaluation = Evaluation(replace(run, location=location), rules, [], {})
        if freshness_rules := kafka_state.select_topic_freshness_rules(rules, evaluation.measurements):
            with self.store.reading() as db:
                newest_row_times = {
                    rule.id: offsets.find_newest_row_time(db, self.history_key, rule.id, run.as_of)
                    for rule in freshness_rules
                }
            kafka_state.carry_over_freshness(evaluation.measurements, newest_row_times)
        return evaluation

    def _evaluate(
        self,
        history: RunHistory,
        choice: WindowChoice,
        evaluation: Evaluation,
        requested: Collection[Window],
        extra_results: Sequence[Result],
    ) -> EvaluatedRun:
        """Build a report for each window that needs one, oldest first, so that each is in the next one's baseline."""
        older_windows = _select_windows_of_history(evaluation, history.fingerprints)
        to_report = [
            window
            for window in older_windows
            if window not in choice.trimmed and _needs_report(evaluation, window, history, window in requested)
        ]
        unchanged = None if to_report or requested else find_unchanged_drift_results(evaluation, history)
        if unchanged is None:
            drift = self._load_drift_evaluator(evaluation, to_report)
            windows = progress.track([*to_report, evaluation.newest_window], lambda _: "judging against history")
            evaluated = [_evaluate_window(evaluation, history, key, *drift.evaluate(key)) for key in windows]
        else:
            newest_window = _evaluate_window(evaluation, history, evaluation.newest_window, unchanged, {})
            evaluated = [replace(newest_window, has_stored_metrics=True)]
        newest = self._amend(evaluated[-1].report)
        newest = add_sla_history(newest, self.contract, evaluation.rules, self.store, self.history_key)
        evaluated[-1] = replace(evaluated[-1], report=replace(newest, results=(*newest.results, *extra_results)))
        return EvaluatedRun(self.history_key, history, choice, evaluation, older_windows, evaluated)

    def _load_drift_evaluator(self, evaluation: Evaluation, older_windows: Sequence[Window]) -> DriftEvaluator:
        """Load the observations that the newest window, and these older ones, are compared with."""
        as_of = evaluation.run.as_of
        oldest_time = min([as_of, *(window.start for window in (*older_windows, *evaluation.windows[-1:]))])
        baselines = (rule.argument["baseline"] for rule in evaluation.rules if rule.name == "distance" and rule.field)
        longest_baseline = min(max(baselines, default=timedelta()), oldest_time - reports.START_OF_TIME)
        with self.store.reading() as db:
            observations = self._baselines.load(db, oldest_time - longest_baseline, as_of)
            dismissed = dismissals.load(db, self.history_key)
        return DriftEvaluator(evaluation, observations, dismissed)

    def _conclude_without_recording(self, run: EvaluatedRun) -> Report:
        """Return the newest report as recording the run would."""
        with self.store.reading() as db:
            if run.is_backfill(db, self.clock.now()):
                report = add_present_failures(run.newest_report, run.evaluation)
            else:
                report = run.track_breaches(db).report
        return add_coverage(report, run.evaluation, run.choice.changes)

    def _record(self, run: EvaluatedRun, upstream_ticks: Mapping[HistoryKey, datetime] | None) -> Report:
        """Store a run's reports, breaches, incident and alerts in one transaction, and return its newest report."""

        def with_coverage(report: Report) -> Report:
            return add_coverage(report, run.evaluation, run.choice.changes)

        with progress.step("recording"), self.store.writing() as db:
            now = self.clock.now()  # read under the lock, so that a store's write times go back only if the clock does
            # If the clock has stepped back since the run started, the reports date from before the step.
            recorded_at = max(run.evaluation.run.now, now)
            apply_privacy(db, self.history_key, self.contract)  # a field whose values this stores is no longer purged
            if run.is_backfill(db, now):
                report = with_coverage(add_present_failures(run.newest_report, run.evaluation))
                run.save_reports(db, report, self._baselines, recorded_at)
                return report
            tracked = run.track_breaches(db)
            stored_report = with_coverage(tracked.stored_report)
            run.save_reports(db, stored_report, self._baselines, recorded_at)
            run.save_tracking(db, tracked)
            manager = IncidentManager(db, self.settings, now)
            alerted = replace(stored_report, as_of=self._incident_time(stored_report))
            manager.update_from_report(
                self.contract, self.history_key, alerted, tracked.changes, self.asset, upstream_ticks
            )
            if not self._has_recorded:
                status.save_summary(db, self.history_key, add_origin(self.summary, self.contract))
        self._has_recorded = True
        print_alerts(manager.alerts_to_print)
        return with_coverage(tracked.report)


def _evaluate_window(
    evaluation: Evaluation,
    history: RunHistory,
    window_key: WindowKey,
    drift_results: Mapping[str, Result],
    observations: dict[str, Observation],
) -> EvaluatedWindow:
    """Return what to record of one window. One that was evaluated before gets a report with the run's own time."""
    as_of = evaluation.run.as_of if window_key in history.fingerprints else None
    report = evaluation.build_report(window_key, drift_results, as_of)
    return EvaluatedWindow(report, evaluation.fingerprint(window_key) if window_key else None, observations)


def _select_windows_of_history(evaluation: Evaluation, evaluated: Collection[Window]) -> list[Window]:
    """Return the measured windows before the newest, without the empty ones from before the history begins.

    A new history begins with the dataset's first row.
    """
    older = evaluation.windows[:-1]
    tables = [measured for table in evaluation.contract.tables if (measured := evaluation.measurements_of(table))]
    if not older or (not evaluated and any(table.rows_before for table in tables)):
        return list(older)
    with_rows = {window for window in older if any(table.row_counts.get(window) for table in tables)}
    first = min(select_unbroken(evaluated) or with_rows or evaluation.windows[-1:])
    return [window for window in older if window in with_rows or window >= first]


def _needs_report(evaluation: Evaluation, window: Window, history: RunHistory, is_requested: bool) -> bool:
    """Return whether an older window gets a report: it could be measured whole, and is new, changed or asked for."""
    fingerprint = evaluation.fingerprint(window)
    return fingerprint is not None and (is_requested or fingerprint != history.fingerprints.get(window))
