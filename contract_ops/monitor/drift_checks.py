"""Evaluate a run's drift and distance rules, by comparing its profiles with the stored ones.

The `drift` package does the statistics. `table_history` chooses what is compared with what.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from contract_ops.contracts.holidays import holiday_dates
from contract_ops.contracts.model import DriftPolicy, Table
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.drift.declared_metrics import evaluate_against_past
from contract_ops.drift.detector import detect_drift
from contract_ops.drift.distance_tests import evaluate_distance_test
from contract_ops.drift.field_history import MIN_BASELINE_WINDOWS
from contract_ops.drift.findings import TOLERANCE_BY_SENSITIVITY
from contract_ops.drift.messages import describe_outcome
from contract_ops.drift.seasonality import Seasonality
from contract_ops.model.measurements import WindowKey
from contract_ops.model.observations import Dismissal, DriftStates, Observation
from contract_ops.model.profiles import WHOLE_TABLE, metric_path
from contract_ops.model.results import Result, Window, format_iso
from contract_ops.monitor.drift_locations import add_locations
from contract_ops.monitor.evaluation import Evaluation
from contract_ops.monitor.metric_history import list_profiles
from contract_ops.monitor.table_history import TableHistory
from contract_ops.rules.aggregates import name_expression
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import Rule
from contract_ops.rules.windows import window_at

# How far a batch's median time may lie after its evaluation. It is a local time, so it can be ahead of UTC.
_MAX_BATCH_LEAD_SECONDS = 86_400


class DriftEvaluator:
    """Evaluates the windows of one run against history.

    Call `evaluate` for the oldest window first: each window joins the history that the next is compared with.
    """

    def __init__(
        self, evaluation: Evaluation, stored: Mapping[str, Sequence[Observation]], dismissals: Sequence[Dismissal]
    ) -> None:
        """`stored` holds each object's observations, oldest first."""
        self._evaluation = evaluation
        self._windowing = evaluation.contract.window
        self._zone = ZoneInfo(self._windowing.timezone) if self._windowing else UTC
        self._histories = {}
        for table in evaluation.contract.tables:
            self._histories[table] = TableHistory(
                stored.get(table.name, ()),
                [dismissal for dismissal in dismissals if dismissal.object == table.name],
                list_profiles(evaluation, table),
                evaluation.newest_window,
                evaluation.as_of_by_window[None],
            )

    def evaluate(self, window_key: WindowKey) -> tuple[dict[str, Result], dict[str, Observation]]:
        """Return one window's results by rule id, and by object the observations that need to be stored."""
        results: list[Result] = []
        to_store = {}
        for table, history in self._histories.items():
            if not (current := history.observe(window_key)):
                continue
            rules = self._select_profile_rules(table, window_key)
            if window_key != self._evaluation.newest_window and history.is_older_than_all(current):
                results += [make_result(rule, "skip", "it is older than every stored profile") for rule in rules]
                continue
            past = history.select_comparable(current)
            results += _evaluate_distance_rules(rules, current, past)
            observed = current
            drift_results, current = self._evaluate_drift_rules(table, rules, current, past, window_key)
            metric_results, states = self._evaluate_metric_rules(table, rules, observed, past)
            results += drift_results + metric_results
            current = replace(current, drift_states=_with_metric_states(current.drift_states, states))
            if history.add(current):
                to_store[table.name] = current
        return {result.id: result for result in results}, to_store

    def _select_profile_rules(self, table: Table, window_key: WindowKey) -> list[Rule]:
        """Return a table's rules that are evaluated from its profile, and that could be measured in the window."""
        return [
            rule
            for rule in self._evaluation.rules
            if rule.table is table
            and rule.kind in (MeasureKind.PROFILE, MeasureKind.FORECAST)
            and not self._evaluation.unmeasured_reason(rule, window_key)
        ]

    def _evaluate_drift_rules(
        self, table: Table, rules: Sequence[Rule], current: Observation, past: Sequence[Observation], key: WindowKey
    ) -> tuple[list[Result], Observation]:
        """Return the results of automatic drift detection, and `current` with the drift states that it found."""
        rule_by_path = _index_drift_rules(rules)
        if not (table.drift and rule_by_path):
            return [], current
        seasonality = self._build_seasonality(table.drift)
        compared, past = self._align_batch_with_windows(table, current, past)
        paths = [WHOLE_TABLE, *(path for path in rule_by_path if path in current.profile.fields)]
        histories = self._histories[table].build_field_histories(paths, compared, past, seasonality)
        outcomes = detect_drift(histories, TOLERANCE_BY_SENSITIVITY[table.drift.sensitivity])
        results = [
            make_result(
                rule_by_path[path],
                **describe_outcome(outcome, table.name),
                rows=current.profile.rows,
                expected_ranges=outcome.expected_ranges,
            )
            for path, outcome in outcomes.items()
            if path in rule_by_path
        ]
        results = add_locations(results, outcomes, table, self._evaluation, key)
        drift_states = {path: tuple(outcome.states) for path, outcome in outcomes.items() if outcome.states}
        return results, replace(current, drift_states=drift_states)

    def _evaluate_metric_rules(
        self, table: Table, rules: Sequence[Rule], current: Observation, past: Sequence[Observation]
    ) -> tuple[list[Result], DriftStates]:
        """Return the results of the metrics that have no limit, and the drift states of each, which may be none."""
        rule_by_path = {metric_path(rule.id): rule for rule in rules if rule.kind is MeasureKind.FORECAST}
        if not rule_by_path:
            return [], {}
        policy = table.drift or DriftPolicy()
        compared, past = self._align_batch_with_windows(table, current, past)
        seasonality = self._build_seasonality(policy)
        histories = self._histories[table].build_field_histories(list(rule_by_path), compared, past, seasonality)
        results, drift_states = [], {}
        for path, rule in rule_by_path.items():
            name = name_expression(rule.argument["expression"])
            outcome, states = evaluate_against_past(histories[path], TOLERANCE_BY_SENSITIVITY[policy.sensitivity], name)
            results.append(make_result(rule, **outcome, rows=current.profile.rows))
            drift_states[path] = tuple(states)
        return results, drift_states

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


def _with_metric_states(states: DriftStates, of_metrics: DriftStates) -> DriftStates:
    """Return an observation's drift states with those of its metrics replaced."""
    return {path: of_path for path, of_path in {**states, **of_metrics}.items() if of_path}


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
