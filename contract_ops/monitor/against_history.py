"""Judge an evaluation's profiles against their past, window by window, so that each becomes part of the next one's."""

from __future__ import annotations

from bisect import insort
from collections.abc import Mapping, Sequence

from contract_ops.contracts.model import Table
from contract_ops.drift.declared import judge_distance
from contract_ops.measurements import Slot, TableMeasurements
from contract_ops.monitor.evaluation import Evaluation
from contract_ops.profiles import Observation
from contract_ops.results import Result, iso
from contract_ops.rules.rule import Method
from contract_ops.rules.verdicts import verdict


class History:
    def __init__(self, evaluation: Evaluation, stored: Mapping[str, Sequence[Observation]]) -> None:
        self.evaluation = evaluation
        self.observations = {table.name: list(stored.get(table.name, ())) for table in evaluation.contract.tables}

    def judge(self, slot: Slot) -> tuple[dict[str, Result], dict[str, Observation]]:
        """The results by rule id, and by object what was observed that history does not hold yet."""
        results: dict[str, Result] = {}
        observed = {}
        for table in self.evaluation.contract.tables:
            if current := self._observe(table, slot):
                known = self.observations[table.name]
                results |= self._results(table, slot, current, _past(current, known))
                if current.windowed or not any(each.key == current.key for each in known):
                    known[:] = [each for each in known if each.key != current.key]
                    insort(known, current, key=lambda each: each.at)
                    observed[table.name] = current
        return results, observed

    def _observe(self, table: Table, slot: Slot) -> Observation | None:
        measured = self.evaluation.tables[table.name]
        profiles = measured.profiles if isinstance(measured, TableMeasurements) else {}
        if slot is not None and slot in profiles:
            return Observation(iso(slot.start), slot.end, profiles[slot], windowed=True)
        if slot == self.evaluation.newest and None in profiles:
            return Observation(profiles[None].digest, self.evaluation.clock[None], profiles[None], windowed=False)
        return None

    def _results(self, table: Table, slot: Slot, current: Observation, past: list[Observation]) -> dict[str, Result]:
        results = {}
        for rule in self.evaluation.rules:
            if (
                rule.table is table
                and rule.method is Method.PROFILE
                and rule.field
                and not self.evaluation.obstacle(rule, slot)
            ):
                results[rule.id] = verdict(
                    rule, **judge_distance(rule.field.path, rule.argument, current, past), rows=current.profile.rows
                )
        return results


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
