"""Judge an evaluation's profiles against their past, window by window, so that each becomes part of the next one's."""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from contract_ops.contracts.holidays import holiday_dates
from contract_ops.contracts.model import Table
from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS
from contract_ops.drift.detector import detect_drift
from contract_ops.drift.distance_tests import evaluate_distance_test
from contract_ops.drift.findings import TOLERANCE_BY_SENSITIVITY
from contract_ops.drift.messages import describe_outcome
from contract_ops.drift.seasonality import Seasonality
from contract_ops.model.measurements import TableMeasurements, WindowKey
from contract_ops.model.profiles import WHOLE_TABLE, Observation
from contract_ops.model.results import Result, format_iso
from contract_ops.monitor.evaluation import Evaluation
from contract_ops.rules.results import make_result
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.rules.windows import window_at


class DriftEvaluator:
    def __init__(self, evaluation: Evaluation, stored: Mapping[str, Sequence[Observation]]) -> None:
        self.evaluation, self.windowing = evaluation, evaluation.contract.window
        self.observations = {table.name: list(stored.get(table.name, ())) for table in evaluation.contract.tables}
        self.zone = ZoneInfo(self.windowing.timezone) if self.windowing else UTC

    def evaluate(self, slot: WindowKey) -> tuple[dict[str, Result], dict[str, Observation]]:
        """The results by rule id, and by object what history does not hold yet, or holds with other marks."""
        results: list[Result] = []
        observed = {}
        for table in self.evaluation.contract.tables:
            known = self.observations[table.name]
            if not (current := self._observe(table, slot, known)):
                continue
            rules, past = list(self._rules(table, slot)), _past(current, known)
            results += [
                make_result(
                    rule,
                    **evaluate_distance_test(rule.field.path, rule.argument, current, past),
                    rows=current.profile.rows,
                )
                for rule in rules
                if rule.name == "distance" and rule.field
            ]
            automatic, current = self._drift(table, [rule for rule in rules if rule.name == "drift"], current, past)
            results += automatic
            same = next((each for each in known if each.key == current.key), None)
            if current.windowed or not same or (same.at == current.at and same.drift_states != current.drift_states):
                known[:] = [each for each in known if each is not same]
                insort(known, current, key=lambda each: each.at)
                observed[table.name] = current
        return {result.id: result for result in results}, observed

    def _observe(self, table: Table, slot: WindowKey, known: Sequence[Observation]) -> Observation | None:
        """With the marks that accept it, if it was judged before. A batch that has not changed keeps its time too."""
        measured = self.evaluation.measurements[table.name]
        profiles = measured.profiles if isinstance(measured, TableMeasurements) else {}
        if slot is not None and slot in profiles:
            later = (
                mark
                for each in reversed(known)
                if each.windowed and each.at >= slot.end
                for mark in each.drift_states.items()
            )
            marks = {path: mark for path, mark in later if mark.accepted and mark.since <= slot.end}
            return Observation(format_iso(slot.start), slot.end, profiles[slot], windowed=True, drift_states=marks)
        if slot != self.evaluation.newest_window or None not in profiles:
            return None
        last = next((each for each in reversed(known) if not each.windowed), None)
        if last and last.key == profiles[None].digest:
            return replace(last, profile=profiles[None])
        return Observation(profiles[None].digest, self.evaluation.as_of_by_window[None], profiles[None], windowed=False)

    def _rules(self, table: Table, slot: WindowKey) -> Iterator[Rule]:
        for rule in self.evaluation.rules:
            if (
                rule.table is table
                and rule.kind is MeasureKind.PROFILE
                and not self.evaluation.unmeasured_reason(rule, slot)
            ):
                yield rule

    def _drift(
        self, table: Table, rules: Sequence[Rule], current: Observation, past: Sequence[Observation]
    ) -> tuple[list[Result], Observation]:
        if not (table.drift and rules):
            return [], current
        by_path = {rule.field.path if rule.field else WHOLE_TABLE: rule for rule in rules}
        calendar = Seasonality(self.zone, holiday_dates(table.drift.holidays) if table.drift.holidays else None)
        placed = self._placed(table, current, past)
        past = [each for each in past if each.at < placed.at] if placed is not current else past
        paths = [path for path in by_path if path in current.profile.fields]
        outcomes = detect_drift(placed, past, paths, calendar, TOLERANCE_BY_SENSITIVITY[table.drift.sensitivity])
        results = [
            make_result(by_path[path], **describe_outcome(outcome, table.name, past), rows=current.profile.rows)
            for path, outcome in outcomes.items()
            if path in by_path
        ]
        return results, replace(current, drift_states={path: each.mark for path, each in outcomes.items() if each.mark})

    def _placed(self, table: Table, current: Observation, past: Sequence[Observation]) -> Observation:
        """A batch that is judged against windows stands in for the window that most of its rows belong to."""
        column = self.windowing and self.windowing.time_column_of(table)
        if (
            not (self.windowing and column)
            or current.windowed
            or len(past) < MIN_BASELINE_WINDOWS
            or not past[-1].windowed
        ):
            return current
        times = current.profile.fields.get(column.field.path)
        if not times or not times.distribution.total:
            return current
        zone = ZoneInfo(column.field.options.get("defaultTimezone") or self.windowing.timezone)
        seconds = float(times.distribution.quantile(0.5))
        if not past[MIN_BASELINE_WINDOWS - 1].at.timestamp() <= seconds <= current.at.timestamp() + 86400:
            return current
        middle = datetime(1970, 1, 1, tzinfo=zone) + timedelta(seconds=seconds)
        window = window_at(self.windowing, middle.astimezone(UTC))
        return replace(current, key=format_iso(window.start), at=window.end, windowed=True)


def _past(current: Observation, known: Sequence[Observation]) -> list[Observation]:
    """A window is compared with earlier windows. So is a batch, where there are any; otherwise with earlier batches."""
    windowed = current.windowed or any(each.windowed for each in known)
    return [
        each
        for each in known
        if each.windowed == windowed
        and each.at <= current.at
        and each.key != current.key
        and (current.windowed or each.profile.digest != current.profile.digest)
    ]
