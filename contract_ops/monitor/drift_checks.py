"""Evaluate a run's drift and distance rules, by comparing its profiles with the stored ones.

The `drift` package does the statistics. This module chooses what is compared with what, and what is worth storing.
"""

from __future__ import annotations

from bisect import insort
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from contract_ops.contracts.holidays import holiday_dates
from contract_ops.contracts.model import DriftPolicy, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS
from contract_ops.drift.detector import detect_drift
from contract_ops.drift.distance_tests import evaluate_distance_test
from contract_ops.drift.findings import TOLERANCE_BY_SENSITIVITY
from contract_ops.drift.messages import describe_outcome
from contract_ops.drift.seasonality import Seasonality
from contract_ops.model.measurements import TableMeasurements, WindowKey
from contract_ops.model.profiles import WHOLE_TABLE, DriftState, Observation, Profile
from contract_ops.model.results import Result, Window, format_iso
from contract_ops.monitor.evaluation import Evaluation
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule
from contract_ops.rules.windows import window_at

# How far a batch's median time may lie after its evaluation. It is a local time, so it can be ahead of UTC.
_MAX_BATCH_LEAD_SECONDS = 86_400


class DriftEvaluator:
    """Evaluates the windows of one run against history.

    Call `evaluate` for the oldest window first: each window joins the history that the next is compared with.
    """

    def __init__(self, evaluation: Evaluation, stored: Mapping[str, Sequence[Observation]]) -> None:
        """`stored` holds each object's observations, oldest first."""
        self._evaluation = evaluation
        self._windowing = evaluation.contract.window
        self._histories = {table.name: list(stored.get(table.name, ())) for table in evaluation.contract.tables}
        self._zone = ZoneInfo(self._windowing.timezone) if self._windowing else UTC

    def evaluate(self, window_key: WindowKey) -> tuple[dict[str, Result], dict[str, Observation]]:
        """Return one window's results by rule id, and by object the observations that need to be stored."""
        results: list[Result] = []
        to_store = {}
        for table in self._evaluation.contract.tables:
            history = self._histories[table.name]
            if not (current := self._build_observation(table, window_key, history)):
                continue
            rules = self._select_profile_rules(table, window_key)
            if window_key != self._evaluation.newest_window and _is_before_history(current, history):
                results += [make_result(rule, "skip", "it is older than every stored profile") for rule in rules]
                continue
            past = _select_comparable(current, history)
            results += _evaluate_distance_rules(rules, current, past)
            drift_results, current = self._evaluate_drift_rules(table, rules, current, past)
            results += drift_results
            if _add_to_history(current, history):
                to_store[table.name] = current
        return {result.id: result for result in results}, to_store

    def _build_observation(
        self, table: Table, window_key: WindowKey, history: Sequence[Observation]
    ) -> Observation | None:
        """Return a table's profile in a window as an observation, or None if it has none.

        A table that is profiled whole, as a batch, is observed once in a run, along with the newest window.
        """
        measured = self._evaluation.measurements[table.name]
        profiles = measured.profiles if isinstance(measured, TableMeasurements) else {}
        if window_key is not None and window_key in profiles:
            return Observation(
                format_iso(window_key.start),
                window_key.end,
                profiles[window_key],
                windowed=True,
                drift_states=_find_accepted_drift(window_key, history),
            )
        if window_key == self._evaluation.newest_window and None in profiles:
            return _build_batch_observation(profiles[None], self._evaluation.as_of_by_window[None], history)
        return None

    def _select_profile_rules(self, table: Table, window_key: WindowKey) -> list[Rule]:
        """Return a table's rules that are evaluated from its profile, and that could be measured in the window."""
        return [
            rule
            for rule in self._evaluation.rules
            if rule.table is table
            and rule.kind is MeasureKind.PROFILE
            and not self._evaluation.unmeasured_reason(rule, window_key)
        ]

    def _evaluate_drift_rules(
        self, table: Table, rules: Sequence[Rule], current: Observation, past: Sequence[Observation]
    ) -> tuple[list[Result], Observation]:
        """Return the results of automatic drift detection, and `current` with the drift states that it found."""
        rule_by_path = _index_drift_rules(rules)
        if not (table.drift and rule_by_path):
            return [], current
        seasonality = self._build_seasonality(table.drift)
        compared, past = self._align_batch_with_windows(table, current, past)
        paths = [path for path in rule_by_path if path in current.profile.fields]
        outcomes = detect_drift(compared, past, paths, seasonality, TOLERANCE_BY_SENSITIVITY[table.drift.sensitivity])
        results = [
            make_result(rule_by_path[path], **describe_outcome(outcome, table.name, past), rows=current.profile.rows)
            for path, outcome in outcomes.items()
            if path in rule_by_path
        ]
        drift_states = {path: outcome.state for path, outcome in outcomes.items() if outcome.state}
        return results, replace(current, drift_states=drift_states)

    def _build_seasonality(self, policy: DriftPolicy) -> Seasonality:
        """Return the calendar of a table's seasonal patterns: the windows' time zone, and the table's holidays."""
        return Seasonality(self._zone, holiday_dates(policy.holidays) if policy.holidays else None)

    def _align_batch_with_windows(
        self, table: Table, current: Observation, past: Sequence[Observation]
    ) -> tuple[Observation, Sequence[Observation]]:
        """Return the observation and the past to compare it with, treating a batch as the window that it belongs to.

        Both are returned unchanged, unless `current` is a batch and `past` holds enough windows for a baseline.
        """
        if current.windowed or len(past) < MIN_BASELINE_WINDOWS or not past[-1].windowed:
            return current, past
        window = self._find_median_window(table, current, earliest=past[MIN_BASELINE_WINDOWS - 1].at)
        if window is None:
            return current, past
        as_window = replace(current, key=format_iso(window.start), at=window.end, windowed=True)
        return as_window, [observation for observation in past if observation.at < window.end]

    def _find_median_window(self, table: Table, batch: Observation, earliest: datetime) -> Window | None:
        """Return the window that holds a batch's median time, or None if that is unknown or out of range."""
        time_column = self._windowing and self._windowing.time_column_of(table)
        if not (self._windowing and time_column):
            return None
        times = batch.profile.fields.get(time_column.field.path)
        if not times or not times.distribution.total:
            return None
        zone = ZoneInfo(time_column.field.options.get("defaultTimezone") or self._windowing.timezone)
        median_seconds = float(times.distribution.quantile(0.5))
        if not earliest.timestamp() <= median_seconds <= batch.at.timestamp() + _MAX_BATCH_LEAD_SECONDS:
            return None
        median_time = datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=median_seconds)
        return window_at(self._windowing, median_time.astimezone(UTC))


def _is_before_history(current: Observation, history: Sequence[Observation]) -> bool:
    """Return whether a window is older than all that have a profile. A few stray old rows must not join a baseline."""
    oldest = next((observation for observation in history if observation.windowed), None)
    return oldest is not None and current.at < oldest.at


def _find_accepted_drift(window: Window, history: Sequence[Observation]) -> dict[str, DriftState]:
    """Return, by field path, the accepted drift that covers a window which is being evaluated again.

    The acceptance is stored on this window or a later one. Where several have it, the earliest is used.
    """
    accepted = {}
    for observation in reversed(history):
        if observation.windowed and observation.at >= window.end:
            for path, state in observation.drift_states.items():
                if state.accepted and state.since <= window.end:
                    accepted[path] = state
    return accepted


def _build_batch_observation(profile: Profile, as_of: datetime, history: Sequence[Observation]) -> Observation:
    """Return a batch's observation. One that equals the last batch keeps that one's time and drift states."""
    last_batch = next((observation for observation in reversed(history) if not observation.windowed), None)
    if last_batch and last_batch.key == profile.digest:
        return replace(last_batch, profile=profile)
    return Observation(profile.digest, as_of, profile, windowed=False)


def _select_comparable(current: Observation, history: Sequence[Observation]) -> list[Observation]:
    """Return the earlier observations that `current` is compared with.

    A window is compared with windows. So is a batch, where there are any, and otherwise with batches; but never with
    data that is identical to its own.
    """
    use_windows = current.windowed or any(observation.windowed for observation in history)
    return [
        observation
        for observation in history
        if observation.windowed == use_windows
        and observation.at <= current.at
        and observation.key != current.key
        and (current.windowed or observation.profile.digest != current.profile.digest)
    ]


def _index_drift_rules(rules: Sequence[Rule]) -> dict[str, Rule]:
    """Return the automatic drift rules among `rules` by field path, with the table's own under `WHOLE_TABLE`."""
    return {rule.field.path if rule.field else WHOLE_TABLE: rule for rule in rules if rule.name == "drift"}


def _evaluate_distance_rules(rules: Sequence[Rule], current: Observation, past: Sequence[Observation]) -> list[Result]:
    """Return the results of the distance tests that the contract declares among `rules`."""
    results = []
    for rule in rules:
        if rule.name == "distance" and rule.field:
            outcome = evaluate_distance_test(rule.field.path, rule.argument, current, past)
            results.append(make_result(rule, **outcome, rows=current.profile.rows))
    return results


def _add_to_history(current: Observation, history: list[Observation]) -> bool:
    """Insert an observation in time order, in place of any with its key, and return whether it was inserted.

    A batch that is there already is replaced only if it is the same occurrence, and its drift states have changed.
    """
    previous = next((observation for observation in history if observation.key == current.key), None)
    if previous:
        has_new_states = previous.at == current.at and previous.drift_states != current.drift_states
        if not (current.windowed or has_new_states):
            return False
        history.remove(previous)
    insort(history, current, key=lambda observation: observation.at)
    return True
