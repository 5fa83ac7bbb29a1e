"""Evaluate a contract against its history, record the results, and alert.

`Runner.run` is the pipeline: load history, measure, evaluate each window, record. The store is held only while loading
and recording, never during the scan. `Monitor` is its public face in Python; the commands and Dagster use `Runner`.
"""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from contract_ops.alerts.dispatcher import drain_outbox, print_alerts
from contract_ops.alerts.failures import EarlierFailures
from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.common import progress
from contract_ops.common.clock import Clock, parse_time
from contract_ops.common.settings import Settings, load_settings
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.contracts.model import Contract, iter_field_paths
from contract_ops.engines.data_location import DataLocation
from contract_ops.model.measurements import CachedWindow, Offsets, TableMeasurements, WindowCache
from contract_ops.model.profiles import Observation
from contract_ops.model.results import Report, Result, Window
from contract_ops.model.status import ContractSummary
from contract_ops.monitor import kafka_state
from contract_ops.monitor.drift_checks import DriftEvaluator
from contract_ops.monitor.evaluation import Evaluation
from contract_ops.monitor.sla_history import add_sla_history
from contract_ops.reporting.dagster_names import asset_name
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.summary import summarise_contract
from contract_ops.rules.windows import RECHECKED_WINDOWS
from contract_ops.store import offsets, reports, status, window_cache
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Store, Transaction
from contract_ops.store.lookup import history_key_for

if TYPE_CHECKING:
    import pandas as pd

_REVISITED_WINDOWS = RECHECKED_WINDOWS + 1  # the newest window, and those before it that are checked for late rows
_MAX_PLAUSIBLE_LEAD = timedelta(days=1)  # a report dated further ahead than this is taken for a mistyped `--as-of`


class Monitor:
    """Evaluates one contract against its history, records the results and sends alerts.

    `store` holds the history: it is a DuckDB file's path, a PostgreSQL URL, or ":memory:".
    """

    def __init__(
        self, contract: ContractLike, store: str | os.PathLike[str] | None = None, *, server: str | None = None
    ) -> None:
        settings = load_settings(store=store and os.fspath(store), server=server)
        self._runner = Runner(as_contract(contract), Store(settings.store), settings)

    def run(
        self, data: Any = None, *, as_of: datetime | str | None = None, record: bool = True, object: str | None = None
    ) -> Report:
        """Evaluate, record and alert, and return the newest report. With `record=False` nothing is stored or sent."""
        report = self._runner.run(data, as_of, record, object)[-1]
        if record:
            self._runner.deliver_alerts()
        return report

    def history(self) -> list[Report]:
        """Return every stored report, oldest first."""
        with self._runner.store.reading() as db:
            return reports.load_history(db, self._runner.history_key)

    def history_frame(self) -> pd.DataFrame:
        """Return every stored result, oldest first, with the columns of the store's `results` view."""
        import pandas as pd

        with self._runner.store.reading() as db:
            column_names, rows = reports.load_result_rows(db, self._runner.history_key)
        return pd.DataFrame(rows, columns=column_names)


@dataclass(frozen=True)
class _History:
    """What a run reads from the store before it measures."""

    fingerprints: dict[Window, str]  # of the windows that have been evaluated before
    observations: dict[str, list[Observation]]  # by object
    window_cache: WindowCache
    offsets: Mapping[str, Offsets]  # by object; empty unless the source is a Kafka topic


@dataclass(frozen=True)
class _EvaluatedWindow:
    """What a run has to record about one window, or about the whole dataset if it has no windows."""

    report: Report
    fingerprint: str | None
    observations: dict[str, Observation]  # by object, those that are new or have changed


class Runner:
    """Runs one contract against one store, any number of times."""

    def __init__(
        self, contract: Contract, store: Store, settings: Settings, clock: Clock | None = None, asset: str | None = None
    ) -> None:
        """`asset` is the Dagster asset that alerts link to, if it is not the contract's own."""
        self.contract = contract
        self.store = store
        self.settings = settings
        self.clock = clock or Clock()
        self.history_key = history_key_for(contract, settings)
        self.asset = asset or asset_name(contract)
        self._baselines = BaselineRepository(self.history_key)
        self._has_recorded = False

    @cached_property
    def summary(self) -> ContractSummary:
        """What the status pages and charts need to know about the contract."""
        return summarise_contract(self.contract, plan_rules(self.contract, drift=True), self.asset)

    def run(
        self,
        data: Any = None,
        as_of: datetime | str | None = None,
        record: bool = True,
        object_name: str | None = None,
        extra_results: Sequence[Result] = (),
    ) -> list[Report]:
        """Evaluate the newest window and any that are new or have changed, and return their reports, oldest first.

        `extra_results` are added to the newest report. Slack alerts are only queued: `deliver_alerts` sends them.
        """
        started_at = self.clock.now()
        as_of = parse_time(as_of, started_at)
        location = DataLocation.for_contract(self.contract, self.settings.server, data, object_name)
        history = self._load_history(location, as_of)
        evaluation = self._measure(location, history, as_of, started_at)
        evaluated = self._evaluate_windows(evaluation, history, as_of, extra_results)
        if record:
            self._record(evaluation, evaluated, history, started_at)
        return [window.report for window in evaluated]

    def deliver_alerts(self) -> None:
        """Send the queued alerts to Slack."""
        drain_outbox(self.store, self.settings, self.clock)

    def _load_history(self, location: DataLocation, as_of: datetime) -> _History:
        """Read what a run needs of earlier runs, from one snapshot of the store."""
        with self.store.reading() as db:
            fingerprints = reports.load_fingerprints(db, self.history_key) if self.contract.window else {}
            baseline_start = _oldest_revisited_time(fingerprints, as_of) - _longest_declared_baseline(self.contract)
            return _History(
                fingerprints=fingerprints,
                observations=self._baselines.load(db, baseline_start, as_of),
                window_cache=window_cache.load(db, self.history_key) if self.contract.window else {},
                offsets=offsets.load(db, self.history_key) if location.is_topic else {},
            )

    def _measure(self, location: DataLocation, history: _History, as_of: datetime, now: datetime) -> Evaluation:
        """Scan the data. A Kafka topic is read from where the last run stopped, up to `now`."""
        if location.is_topic:
            location = replace(location, offsets=history.offsets, until=now)
        evaluation = Evaluation(
            self.contract, location, self.settings, as_of, now, history.fingerprints, history.window_cache
        )
        if freshness_rules := kafka_state.select_topic_freshness_rules(evaluation.rules, evaluation.measurements):
            with self.store.reading() as db:
                newest_row_times = {
                    rule.id: offsets.find_newest_row_time(db, self.history_key, rule.id, as_of)
                    for rule in freshness_rules
                }
            kafka_state.carry_over_freshness(evaluation.measurements, newest_row_times)
        return evaluation

    def _evaluate_windows(
        self, evaluation: Evaluation, history: _History, as_of: datetime, extra_results: Sequence[Result]
    ) -> list[_EvaluatedWindow]:
        """Build a report for each window that needs one, oldest first, so that each is in the next one's baseline."""
        drift = DriftEvaluator(evaluation, history.observations)
        window_keys = evaluation.windows_to_evaluate(history.fingerprints)
        evaluated = []
        for window_key in progress.track(window_keys, lambda _: "judging against history"):
            drift_results, observations = drift.evaluate(window_key)
            was_evaluated = window_key in history.fingerprints
            report = evaluation.build_report(window_key, drift_results, as_of=as_of if was_evaluated else None)
            if window_key == evaluation.newest_window:
                report = add_sla_history(report, self.contract, evaluation.rules, self.store, self.history_key)
                report = replace(report, results=(*report.results, *extra_results))
            fingerprint = evaluation.fingerprint(window_key) if window_key else None
            evaluated.append(_EvaluatedWindow(report, fingerprint, observations))
        return evaluated

    def _record(
        self, evaluation: Evaluation, evaluated: Sequence[_EvaluatedWindow], history: _History, started_at: datetime
    ) -> None:
        """Store a run's reports, incident, alerts, cache and offsets in one transaction, then print any alerts."""
        newest = evaluated[-1].report
        with progress.step("recording"), self.store.writing() as db:
            now = self.clock.now()  # read under the lock, so that a store's write times go back only if the clock does
            manager = IncidentManager(db, self.settings, now)
            # These two compare the run with what was stored before it, so they come before the reports are saved.
            is_backfill = self._is_backfill(db, newest, now)
            late_failures = self._find_new_failures_in_older_windows(db, evaluated[:-1], history)
            # If the clock has stepped back since the run started, the reports date from before the step.
            self._save_reports(db, evaluated, recorded_at=max(started_at, now))
            if not is_backfill:
                manager.update_from_report(self.contract, self.history_key, newest, late_failures, self.asset)
                if not self._has_recorded:
                    status.save_summary(db, self.history_key, self.summary)
            self._save_window_cache(db, evaluation, history.window_cache)
            offsets.advance(db, self.history_key, history.offsets, kafka_state.end_offsets(evaluation.measurements))
        self._has_recorded = True
        print_alerts(manager.alerts_to_print)

    def _is_backfill(self, db: Transaction, report: Report, now: datetime) -> bool:
        """Return whether the store holds a later report than this one, in which case this one does not alert.

        Stored reports that are dated implausibly far ahead count only if this one is too: a run with a mistyped year
        must not silence those that follow it.
        """
        plausible_until = now + _MAX_PLAUSIBLE_LEAD
        until = plausible_until if report.as_of <= plausible_until else reports.END_OF_TIME
        latest_as_of = reports.find_latest_as_of(db, self.history_key, until, now)
        return latest_as_of is not None and report.as_of < latest_as_of

    def _find_new_failures_in_older_windows(
        self, db: Transaction, older: Sequence[_EvaluatedWindow], history: _History
    ) -> EarlierFailures:
        """Return the failures in older windows that the store does not hold yet. A first run has none to alert on."""
        if not history.fingerprints:
            return []
        failures = [
            (window.report.window, result)
            for window in older
            for result in window.report.problems
            if window.report.window and result.windowed
        ]
        if not failures:
            return []
        oldest_window, _ = failures[0]
        stored = reports.load_window_failures(db, self.history_key, oldest_window.start)
        return [(window, result) for window, result in failures if (window.start, result.id) not in stored]

    def _save_reports(self, db: Transaction, evaluated: Sequence[_EvaluatedWindow], recorded_at: datetime) -> None:
        """Store each window's report, and its observations for later drift baselines."""
        fingerprinted = [(window.report, window.fingerprint) for window in evaluated]
        report_ids = reports.add(db, self.history_key, fingerprinted, recorded_at)
        observations = [
            (report_id, object_name, observation)
            for report_id, window in zip(report_ids, evaluated, strict=True)
            for object_name, observation in window.observations.items()
        ]
        self._baselines.save(db, observations)

    def _save_window_cache(self, db: Transaction, evaluation: Evaluation, stored: WindowCache) -> None:
        """Cache each object's measurements of the windows that the next run revisits, if they are not cached yet."""
        revisited = evaluation.windows[-_REVISITED_WINDOWS:]
        if not revisited:
            return
        for object_name, measured in evaluation.measurements.items():
            if not isinstance(measured, TableMeasurements):
                continue
            cached = {
                window: measured.cached_windows[window] for window in revisited if window in measured.cached_windows
            }
            if _cache_signature(cached) != _cache_signature(stored.get(object_name, {})):
                window_cache.save(db, self.history_key, object_name, cached)


def _oldest_revisited_time(evaluated_windows: Collection[Window], as_of: datetime) -> datetime:
    """Return the start of the oldest window that a run at `as_of` may evaluate again, or `as_of` if there is none."""
    closed = sorted(window for window in evaluated_windows if window.end <= as_of)
    return min([as_of, *(window.start for window in closed[-_REVISITED_WINDOWS:])])


def _longest_declared_baseline(contract: Contract) -> timedelta:
    """Return the longest `baseline` that any field's quality rule declares, or zero if none does."""
    baselines: list[timedelta] = [
        rule.arguments.get("baseline", timedelta())
        for table in contract.tables
        for field_path in iter_field_paths(table.fields)
        for rule in field_path[-1].quality
    ]
    return max(baselines, default=timedelta())


def _cache_signature(cached_windows: Mapping[Window, CachedWindow]) -> dict[Window, tuple[str, set[str]]]:
    """Return what tells two caches of an object apart: each window's cache key, and the ids of its rules."""
    return {window: (cached.cache_key, set(cached.measurements)) for window, cached in cached_windows.items()}
