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
from contract_ops.engines.data_location import DataLocation
from contract_ops.model.breaches import BreachChanges
from contract_ops.model.measurements import Unmeasured
from contract_ops.model.results import HistoryKey, Period, Report, Result, Window, urgency_key
from contract_ops.monitor.change_detection import WindowChoice
from contract_ops.monitor.check import is_about_window_size, skip_rule
from contract_ops.monitor.evaluation import Evaluation, RunInput
from contract_ops.monitor.partitions.model import PartitionSet
from contract_ops.monitor.partitions.pieces import NOT_WHOLE, evaluate_pieces, needs_whole_window, soften_lateness
from contract_ops.monitor.run_history import RunHistory
from contract_ops.monitor.runner import Runner
from contract_ops.rules.rule import Rule
from contract_ops.store import batches, incidents
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

_NOT_ONE_PARTITION = Unmeasured("its limit is for one whole partition; these are several, or one has not ended", "skip")


class ValuePartitionRunner(Runner):
    """Runs a contract once, on a batch that holds some partitions."""

    def __init__(self, contract: Contract, store: Store, settings: Settings, written: PartitionSet, asset: str) -> None:
        history_key = _choose_history(contract, settings, written)
        super().__init__(contract, store, settings, asset=asset, history_key=history_key)
        self._written = written
        self._now = self.clock.now()
        self._end = written.periods[-1].end if written.periods else self._now
        self._is_one_whole_partition = len(written.partitions) == 1 and self._end <= self._now
        self._size_results: dict[str, Result] = {}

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
        """Return the batch's rules, without those that hold for another amount of data than it has.

        Limits on a window's size are measured in each whole window instead, and kept for `_amend`.
        """
        rules = self._plan_rules(run, history, windowed=False)
        spec = self.contract.window
        if not (spec and self._written.periods):
            is_unfit = not self._is_one_whole_partition
            return [
                skip_rule(rule, _NOT_ONE_PARTITION)
                if is_unfit and is_about_window_size(replace(rule, windowed=True))
                else rule
                for rule in rules
            ]
        pieces = self._written.cut(spec, self._now)
        windowed = self._plan_rules(run, history, windowed=True)
        is_all_whole = all(piece.is_whole for piece in pieces)
        if is_all_whole and len(pieces) == 1:
            return rules
        sized = list(filter(is_about_window_size, windowed))
        if sized and any(piece.is_whole for piece in pieces):
            self._size_results = evaluate_pieces(run, sized, pieces)
        unfit_ids = {rule.id for rule in (sized if is_all_whole else filter(needs_whole_window, windowed))}
        return [skip_rule(rule, Unmeasured(NOT_WHOLE, "skip")) if rule.id in unfit_ids else rule for rule in rules]

    def _amend(self, report: Report) -> Report:
        """Return the batch's report with the results that were measured window by window."""
        measured = {
            rule_id: replace(result, windowed=False, window_result=None, scopes=())
            for rule_id, result in self._size_results.items()
        }
        return replace(report, results=tuple(measured.get(result.id, result) for result in report.results))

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
