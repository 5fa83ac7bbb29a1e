"""What is left to measure in one table, once its columns and its census are known, and what follows from them alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from contract_ops.common.formatting import quoted
from contract_ops.contracts.model import Chain, Contract, Table
from contract_ops.engines.duckdb.row_counts import Census
from contract_ops.model.measurements import Count, Remembered, Shape, TableMeasurements, Unmeasured
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule


class Agenda:
    """It holds no connection, so a cluster's driver can make it for the whole table and send it to each task."""

    def __init__(
        self,
        contract: Contract,
        table: Table,
        rules: Sequence[Rule],
        shape: Shape,
        census: Census,
        windows: Sequence[Window],
        earlier: Mapping[Window, Remembered] | None,
    ) -> None:
        """With `earlier`, what history remembers of the windows, the table is profiled too."""
        self.shape, self.census, self.windows, self.all_rules = shape, census, windows, rules
        self.column = contract.window.column_of(table) if contract.window and windows else None
        self.blocked = {rule.id: why for rule in rules if (why := self.why_not(rule, rule.needs))}
        self.rules = [rule for rule in rules if not rule.unmeasured and rule.id not in self.blocked]
        self.profiled = earlier is not None and not (self.column and obstacle(shape, [self.column.chain]))
        self.steady: set[Rule] = set()
        self.stamps: dict[Window, str] = {}
        self.known: dict[Window, Remembered] = {}
        if earlier is not None and windows:
            from contract_ops.engines import window_cache

            self.steady = {rule for rule in self.rules if window_cache.is_self_contained(rule, contract)}
            self.stamps = window_cache.stamps(contract, table, shape, census, windows)
            self.known = window_cache.unchanged(self.stamps, earlier, list(self.steady))

    def due(self, rule: Rule | None) -> tuple[int, ...]:
        """The windows in which a rule, or else the profile, has to be measured."""
        reused = self.known if rule is None or rule in self.steady else {}
        return tuple(index for index, window in enumerate(self.windows) if window not in reused)

    def why_not(self, rule: Rule, needs: Sequence[Chain]) -> Unmeasured | None:
        if rule.unmeasured:
            return None
        if rule.name == "present":  # it is the rule that reports its own field's absence
            needs = [chain[:-1] for chain in needs]
        why = obstacle(self.shape, [*needs, *([self.column.chain] if self.column and rule.windowed else [])])
        reports_it = rule.name == "type" and rule.field and self.shape.fields[rule.field].ambiguity
        return replace(why, status="skip") if why and not reports_it else why

    def blank(self) -> TableMeasurements:
        return TableMeasurements(self.shape, self.census.sizes(self.windows), self.census.before)

    def complete(self, into: TableMeasurements) -> None:
        """Add everything that took no scan."""
        if self.stamps:
            from contract_ops.engines import window_cache as recall

            recall.restore(into, self.known)
            into.remembered = recall.remembered(into, self.stamps, list(self.steady))
        into.outcomes |= {(rule, slot): why for rule, why in self.blocked.items() for slot in (None, *self.windows)}
        for present in self.rules:
            if present.name == "present" and present.field and not self.shape.lacks(present.field):
                self._count_absence(present, into)

    def _count_absence(self, present: Rule, into: TableMeasurements) -> None:
        """A window whose rows all come from files without a column is not judged on it."""
        parts, lacking = self.shape.fields[present.chain[-1]].absent_parts, Counter[int]()
        if not parts:
            return
        for each in self.census.holdings:
            lacking[each.window] += each.rows * (each.part in parts)
        why = Unmeasured(f"the column {quoted(present.chain[-1].path)} is absent", "skip")
        affected = [r for r in self.all_rules if r.windowed and any(present.field in chain for chain in r.needs)]
        for index, window in enumerate(self.windows):
            into.outcomes[present.id, window] = Count(lacking[index], into.rows[window])
            if lacking[index] == into.rows[window] > 0:
                into.outcomes |= {(rule.id, window): why for rule in affected}


def obstacle(shape: Shape, needs: Sequence[Chain]) -> Unmeasured | None:
    for field in (field for chain in needs for field in chain):
        if shape.lacks(field):
            return Unmeasured(f"the column {quoted(field.path)} is absent", "skip")
        if ambiguity := shape.fields[field].ambiguity:
            return Unmeasured(f"{quoted(field.path)} in {shape.origin} cannot be read: {ambiguity}")
    return None
