"""Conclude a run against the store: track its breaches, and record its reports, its state and its alerts.

All of it happens in one transaction, so that two runs at once cannot both take a breach for new.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from contract_ops.model.measurements import CachedWindow, TableMeasurements
from contract_ops.model.observations import Observation
from contract_ops.model.results import ExpectedRange, HistoryKey, Report, Window
from contract_ops.model.surveys import StoredSurvey
from contract_ops.monitor import kafka_state
from contract_ops.monitor.breach_tracking import BreachTracker, TrackedRun
from contract_ops.monitor.change_detection import (
    TableChanges,
    WindowChoice,
    counterpart_survey_name,
    list_unmeasured_ids,
)
from contract_ops.monitor.evaluation import Evaluation
from contract_ops.monitor.metric_history import list_metric_points
from contract_ops.monitor.run_history import RunHistory
from contract_ops.rules.ids import ids_by_content
from contract_ops.rules.windows import RECHECKED_WINDOWS
from contract_ops.store import (
    breaches,
    field_metrics,
    offsets,
    reports,
    rule_ids,
    rule_metrics,
    surveys,
    table_cache,
    window_cache,
)
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Transaction

_CACHED_WINDOWS = RECHECKED_WINDOWS + 1  # the newest window, and those before it that every run measures
_MAX_PLAUSIBLE_LEAD = timedelta(days=1)  # a report dated further ahead than this is taken for a mistyped `--as-of`


@dataclass(frozen=True)
class EvaluatedWindow:
    """What a run has to record about one window, or about the whole dataset if it has no windows."""

    report: Report
    fingerprint: str | None
    observations: dict[str, Observation]  # by object, those that are new or have changed
    has_stored_metrics: bool = False  # whether the last run has stored the same metrics, with their expected ranges


@dataclass(frozen=True)
class EvaluatedRun:
    """A run that has measured and evaluated its windows, and is yet to be recorded."""

    history_key: HistoryKey
    history: RunHistory
    choice: WindowChoice
    evaluation: Evaluation
    older_windows: Sequence[Window]  # the measured windows before the newest that belong to the history
    evaluated: Sequence[EvaluatedWindow]  # those that need a report, oldest first, and last the newest
    rewritten: Collection[Window] = ()  # those that are known to have just been written

    @property
    def older_reports(self) -> list[Report]:
        """The reports of the windows before the newest."""
        return [window.report for window in self.evaluated[:-1]]

    @property
    def newest_report(self) -> Report:
        """The newest report, with the results of its own window alone."""
        return self.evaluated[-1].report

    def is_backfill(self, db: Transaction, now: datetime) -> bool:
        """Return whether the store holds a later report, in which case this run changes no breach and does not alert.

        Stored reports that are dated implausibly far ahead count only if this one is too: a run with a mistyped year
        must not silence those that follow it.
        """
        as_of = self.newest_report.as_of
        plausible_until = now + _MAX_PLAUSIBLE_LEAD
        until = plausible_until if as_of <= plausible_until else reports.END_OF_TIME
        latest_as_of = reports.find_latest_as_of(db, self.history_key, until, now)
        return latest_as_of is not None and as_of < latest_as_of

    def track_breaches(self, db: Transaction) -> TrackedRun:
        """Compare the run with the stored breaches and results. Call this before its own reports are saved."""
        tracker = BreachTracker(
            db,
            self.history_key,
            self.evaluation,
            self.older_windows,
            self.choice.trimmed,
            evaluated_before=self.history.fingerprints,
            has_survey=bool(self.history.surveys),
            rewritten=self.rewritten,
        )
        return tracker.track(self.older_reports, self.newest_report)

    def save_reports(
        self, db: Transaction, newest: Report, baselines: BaselineRepository, recorded_at: datetime
    ) -> None:
        """Store each window's report, observations and metrics, with what spares the next run from reading again."""
        windows = [*self.evaluated[:-1], replace(self.evaluated[-1], report=newest)]
        fingerprinted = [(window.report, window.fingerprint) for window in windows]
        report_ids = reports.add(db, self.history_key, fingerprinted, recorded_at)
        observations = [
            (report_id, object_name, observation)
            for report_id, window in zip(report_ids, windows, strict=True)
            for object_name, observation in window.observations.items()
        ]
        baselines.save(db, observations)
        if not self.evaluated[-1].has_stored_metrics:
            self._save_metrics(db, report_ids)
        for table in self.evaluation.contract.tables:
            if measured := self.evaluation.measurements_of(table):
                self._save_caches(db, table.name, measured)
        end_offsets = kafka_state.end_offsets(self.evaluation.measurements)
        offsets.advance(db, self.history_key, self.history.offsets, end_offsets)

    def save_tracking(self, db: Transaction, tracked: TrackedRun) -> None:
        """Store what the next run compares itself with: the breaches, the rules' ids and the surveys."""
        breaches.save(db, self.history_key, tracked.breaches_before, tracked.breaches_after)
        ids = ids_by_content(self.evaluation.rules)
        if ids != self.history.rule_ids:
            rule_ids.save(db, self.history_key, ids)
        if self.evaluated[-1].fingerprint is None:
            return  # an object went unread, so the changed windows got no reports, and must stay due
        for name, changes in self.choice.changes.items():
            unmeasured_ids = list_unmeasured_ids(self.evaluation, self.evaluation.contract.table(name))
            self._save_survey(db, name, changes, unmeasured_ids)
        for rule_id, changes in self.choice.counterparts.items():
            self._save_survey(db, counterpart_survey_name(rule_id), changes, ())

    def _save_survey(self, db: Transaction, name: str, changes: TableChanges, unmeasured_ids: tuple[str, ...]) -> None:
        """Store a table's survey under a name, unless the last run has stored the same."""
        survey = StoredSurvey(changes.survey, changes.definition, changes.full_check_at, unmeasured_ids)
        if survey != self.history.surveys.get(name):
            surveys.save(db, self.history_key, name, survey)

    def _save_metrics(self, db: Transaction, report_ids: Sequence[int]) -> None:
        """Store the built-in and the declared metrics of each reported window."""
        field_metrics.save(db, self.history_key, list(self._list_profiled_rows(report_ids)))
        points = (point for window in self.evaluated for point in list_metric_points(self.evaluation, window.report))
        rule_metrics.save(db, self.history_key, points)

    def _list_profiled_rows(self, report_ids: Sequence[int]) -> Iterator[field_metrics.ProfiledRows]:
        """Yield each object's profile in each reported window. One without windows goes with the newest report."""
        for table in self.evaluation.contract.tables:
            measured = self.evaluation.measurements_of(table)
            profiles = measured.profiles if measured else {}
            for report_id, evaluated in zip(report_ids, self.evaluated, strict=True):
                report = evaluated.report
                window = None if None in profiles and report_id == report_ids[-1] else report.window
                if window in profiles:
                    ranges = _index_drift_ranges(report, table.name)
                    yield field_metrics.ProfiledRows(
                        table.name, window, profiles[window], report_id, report.as_of, ranges
                    )

    def _save_caches(self, db: Transaction, table_name: str, measured: TableMeasurements) -> None:
        """Cache an object's windows that the next run revisits, and all its measurements if it was read."""
        revisited = [*self.evaluation.windows[-_CACHED_WINDOWS:], *self.evaluation.open_windows]
        windows = {window: entry for window, entry in measured.cached_windows.items() if window in revisited}
        stored = _cache_signature(self.history.window_cache.get(table_name, {}))
        present = _cache_signature(windows)
        if revisited and present != stored:
            unchanged = [window for window in present if present[window] == stored.get(window)]
            window_cache.save(db, self.history_key, table_name, windows, unchanged)
        if measured.cached_table is not (self.history.table_cache or {}).get(table_name):
            table_cache.save(db, self.history_key, table_name, measured.cached_table, windows)


def _index_drift_ranges(report: Report, object_name: str) -> dict[str | None, tuple[ExpectedRange, ...]]:
    """Return the ranges that drift detection expected in an object, by field path, with None for its rows."""
    drift = (result for result in report.results if result.rule == "drift" and result.object == object_name)
    return {result.field: result.expected_ranges for result in drift}


def _cache_signature(cached_windows: Mapping[Window, CachedWindow]) -> dict[Window, tuple[str, set[str]]]:
    """Return what tells two caches of an object apart: each window's cache key, and the ids of its rules."""
    return {window: (cached.cache_key, set(cached.measurements)) for window, cached in cached_windows.items()}
