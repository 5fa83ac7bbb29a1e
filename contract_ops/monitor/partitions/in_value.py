"""Evaluate partitions whose rows are handed over as a batch.

A time partition is recorded at the time of its end, whenever it is run. So it is compared with the partitions before
it, running it again replaces its record, and an old one cannot end an incident. Each key of a dimension that is not
time has a history of its own, which commands name with `--server`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from contract_ops.alerts.dispatcher import print_alerts
from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.common.formatting import join_limited
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.data_location import DataLocation
from contract_ops.model.breaches import BreachChanges
from contract_ops.model.measurements import Unmeasured
from contract_ops.model.results import HistoryKey, Period, Report, Result, Window, urgency_key
from contract_ops.monitor.change_detection import WindowChoice
from contract_ops.monitor.check import is_about_window_size, skip_rule
from contract_ops.monitor.evaluation import Evaluation, RunInput
from contract_ops.monitor.partitions.model import PartitionSet, Piece
from contract_ops.monitor.partitions.pieces import NOT_WHOLE, evaluate_pieces, needs_whole_window, soften_lateness
from contract_ops.monitor.run_history import RunHistory
from contract_ops.monitor.runner import Runner
from contract_ops.rules.row_level import ROW_LEVEL_KINDS
from contract_ops.rules.rule import Rule
from contract_ops.store import batches, incidents
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

_NOT_WHOLE = Unmeasured(NOT_WHOLE, "skip", only_this_time=True)
_NOT_ONE_PARTITION = replace(
    _NOT_WHOLE, reason="its limit is for one partition; these are several, or one has not ended"
)
_KINDS_OF_ONE_FIGURE = (MeasureKind.SQL, MeasureKind.AGGREGATE)


class ValuePartitionRunner(Runner):
    """Runs a contract once, on a batch that holds some partitions."""

    def __init__(self, contract: Contract, store: Store, settings: Settings, written: PartitionSet, asset: str) -> None:
        history_key = _choose_history(contract, settings, written)
        super().__init__(contract, store, settings, asset=asset, history_key=history_key)
        self._written = written
        self._now = self.clock.now()
        self._end = written.periods[-1].end if written.periods else self._now
        self._is_one_whole_partition = len(written.partitions) == 1 and self._end <= self._now
        self._window_results: dict[str, Result] = {}

    def run_partitions(self, data: Any) -> Report:
        """Evaluate and record the batch, and return its report. Every row counts, whatever its time."""
        data = data.read_all() if hasattr(data, "read_all") else data  # a stream could not be read a second time
        location = DataLocation.for_contract(self.contract, self.settings.server, data)
        _, report = self._run(RunInput(self.contract, location, self.settings, min(self._end, self._now), self._now))
        self._alert_if_unannounced(report)
        periods = self._written.periods
        covers = Period(periods[0].start, periods[-1].end) if periods else report.covers
        return replace(report, covers=covers, results=tuple(map(soften_lateness, report.results)))

    def _measure(
        self, run: RunInput, history: RunHistory, requested: Collection[Window]
    ) -> tuple[WindowChoice, Evaluation]:
        """Scan the batch. It is profiled only if it is one whole partition, as nothing else is like its baseline."""
        rules = self._fit_to_size(run, history)
        evaluation = Evaluation(run, rules, [], {} if self._is_one_whole_partition else None)
        if self._is_one_whole_partition and self._written.periods:
            measured = filter(None, map(evaluation.measurements_of, self.contract.tables))
            digests = [profile.digest for table in measured for profile in table.profiles.values()]
            with self.store.writing() as db:
                batches.delete_superseded(db, self.history_key, run.as_of, digests)
        return WindowChoice([], {}), evaluation

    def _fit_to_size(self, run: RunInput, history: RunHistory) -> list[Rule]:
        """Return the batch's rules, with those as skips that hold for another amount of data than it has."""
        rules = self._plan_rules(run, history, windowed=False)
        if self.contract.window and self._written.periods:
            pieces = self._written.cut(self.contract.window, self._now)
            unfit = self._measure_by_window(run, self._plan_rules(run, history, windowed=True), pieces)
            reason = _NOT_WHOLE
        else:
            sized = [rule for rule in rules if is_about_window_size(replace(rule, windowed=True))]
            unfit = [] if self._is_one_whole_partition else sized
            reason = _NOT_ONE_PARTITION
        unfit_ids = {rule.id for rule in unfit}
        return [skip_rule(rule, reason) if rule.id in unfit_ids else rule for rule in rules]

    def _measure_by_window(self, run: RunInput, rules: Sequence[Rule], pieces: Sequence[Piece]) -> list[Rule]:
        """Keep for `_amend` the results that depend on how rows are grouped. Return the rules unfit for the batch."""
        is_all_whole = all(piece.is_whole for piece in pieces)
        if len(pieces) > 1 and (grouped := list(filter(_depends_on_grouping, rules))):
            self._window_results = evaluate_pieces(run, grouped, pieces)
        if not is_all_whole:
            return list(filter(needs_whole_window, rules))
        return list(filter(is_about_window_size, rules)) if len(pieces) > 1 else []

    def _amend(self, report: Report) -> Report:
        """Return the batch's report with the results by window, where those fail or the batch has none."""
        results = []
        for result in report.results:
            by_window = self._window_results.get(result.id)
            if by_window and (result.status == "skip" or by_window.health != "pass"):
                result = replace(by_window, windowed=False, window_result=None, scopes=())
            results.append(result)
        return replace(report, results=tuple(results))

    def _incident_time(self, report: Report) -> datetime:
        """Return the real time. From the partition's end, an incident would be overdue as soon as it opened."""
        return self._now

    def _alert_if_unannounced(self, report: Report) -> None:
        """Open an incident for the errors of a partition that is older than the latest, unless one is open."""
        errors = tuple(result for result in report.problems if soften_lateness(result).health != "warn")
        if not errors:
            return
        with self.store.writing() as db:
            manager = IncidentManager(db, self.settings, self.clock.now())
            if not incidents.find_unresolved(db, self.history_key):
                named = tuple(
                    replace(result, message=f"in {self._written.name}, {result.message}") for result in errors
                )
                alerted = replace(report, as_of=manager.now, results=named)
                manager.update_from_report(self.contract, self.history_key, alerted, BreachChanges(), self.asset)
        print_alerts(manager.alerts_to_print)


def _depends_on_grouping(rule: Rule) -> bool:
    """Return whether a rule could pass on several windows together though it fails in one, as a percentage can."""
    is_share = rule.kind in ROW_LEVEL_KINDS and rule.limit.percent
    return is_about_window_size(rule) or (rule.windowed and (is_share or rule.kind in _KINDS_OF_ONE_FIGURE))


def _choose_history(contract: Contract, settings: Settings, written: PartitionSet) -> HistoryKey:
    """Return the history of some partitions' values. It is never the server's, whose windows they are not."""
    own = history_key_for(contract, settings)
    labels = {partition.label for partition in written.partitions}
    label = labels.pop() if len(labels) == 1 else None
    return replace(own, server=f"{own.server}/{label or 'value'}" if own.server else label or "")


def combine_reports(by_key: Mapping[str, Report]) -> Report:
    """Return one report for those of several partitions, oldest first, with each rule's worst result among them."""
    reports = list(by_key.values())
    if len(reports) == 1:
        return reports[0]
    by_rule: dict[str, list[tuple[str, Result]]] = {}
    for key, report in by_key.items():
        for result in report.results:
            by_rule.setdefault(result.id, []).append((key, result))
    covers = Period(reports[0].covers.start, reports[-1].covers.end)
    return replace(reports[-1], covers=covers, results=tuple(map(_choose_worst, by_rule.values())))


def _choose_worst(results: Sequence[tuple[str, Result]]) -> Result:
    """Return the worst of a rule's results by partition key, saying whose it is and where else the rule fails."""
    key, worst = min(reversed(results), key=lambda found: (urgency_key(found[1]), found[1].status == "skip"))
    others = [other for other, result in results if other != key and result.health != "pass"]
    also = f"; it also fails in {join_limited(others)}" if others else ""
    return replace(worst, message=f"in the partition {key}, {worst.message}{also}")
