"""Measure many rules in one pass over a table, window by window."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import duckdb

from contract_ops import sql
from contract_ops.contracts.model import Chain
from contract_ops.engine.relation import BEFORE, FILE, PART, ROW, WINDOW, Relation
from contract_ops.engine.sandbox import explained
from contract_ops.measurements import Count, Outcome, Slot, TableMeasurements, Unmeasured
from contract_ops.phrases import clipped
from contract_ops.results import Sample
from contract_ops.rules.rule import Rule

SAMPLES = 3
_SAMPLE_CHARACTERS = 200

Groups = dict[int | None, Sequence[Any]]  # aggregates by window index


@dataclass(frozen=True)
class Probe:
    """A rule's aggregates, and how those of one or more windows become its outcome."""

    rule: Rule
    aggregates: list[str]
    outcome: Callable[[list[Sequence[Any]], int], Outcome]
    predicate: str | None = None
    shown: dict[str, str] = field(default_factory=dict)  # what a sample shows, by field
    preferred: str = "FALSE"  # rows that make the most telling samples


def counting(rule: Rule, predicate: str, shown: dict[str, str], preferred: str = "FALSE") -> Probe:
    aggregate = f"count(CASE WHEN {predicate} THEN 1 END)"  # FILTER clauses cost time quadratic in their number
    return Probe(
        rule, [aggregate], lambda groups, rows: Count(sum(g[0] for g in groups), rows), predicate, shown, preferred
    )


class Scanner:
    def __init__(self, relation: Relation, into: TableMeasurements, secret: bool) -> None:
        self.relation, self.into = relation, into
        self.secret = secret  # whether the contract classifies any field

    def slots(self, rule: Rule) -> dict[Slot, int | None]:
        """Where a rule is measured, with each window's index. None stands for the whole dataset."""
        by_window = rule.windowed or rule.name == "present"
        return {w: i for i, w in enumerate(self.relation.windows)} if by_window else {None: None}

    def give_up(self, rule: Rule, why: Unmeasured) -> None:
        self.into.outcomes |= {(rule.id, slot): why for slot in (None, *self.relation.windows)}

    def fail(self, rule: Rule, error: Exception) -> None:
        self.give_up(rule, Unmeasured(f"the rule could not be measured: {explained(error, self.secret)}"))

    def grouped(self, aggregates: Iterable[str], rows: str) -> Groups:
        query = f"SELECT {WINDOW}, {', '.join(aggregates)} FROM {rows} GROUP BY {WINDOW}"
        return {index: values for index, *values in self.relation.connection.execute(query).fetchall()}

    def scan(self, probes: Sequence[Probe], rows: str) -> None:
        """If the shared scan fails and the data is sound, each rule is tried alone, so only the broken one is lost."""
        try:
            self._scan(probes, rows)
        except duckdb.Error as error:
            if not self.into.rows:
                self.relation.read_through()
                self._scan([], rows)
            if len(probes) == 1:
                self.fail(probes[0].rule, error)
            else:
                for probe in probes:
                    self.scan([probe], rows)

    def _scan(self, probes: Sequence[Probe], rows: str) -> None:
        groups = self.grouped(["count(*)", *(a for probe in probes for a in probe.aggregates)], rows)
        sizes = {index: values[0] for index, values in groups.items()}
        self.into.rows = {None: sum(sizes.values())} | {w: sizes.get(i, 0) for i, w in enumerate(self.relation.windows)}
        self.into.rows_before = sizes.get(BEFORE, 0)
        start = 1
        for probe in probes:
            own: Groups = {index: values[start : start + len(probe.aggregates)] for index, values in groups.items()}
            start += len(probe.aggregates)
            for slot, index in self.slots(probe.rule).items():
                self.into.outcomes[probe.rule.id, slot] = probe.outcome(_of(own, index), self.into.rows[slot])
        self._sample([probe for probe in probes if probe.predicate and self._is_breached(probe.rule)], rows)

    def _is_breached(self, rule: Rule) -> bool:
        counts = (self.into.outcomes[rule.id, slot] for slot in self.slots(rule))
        return any(
            isinstance(c, Count) and c.violations and not rule.limit.holds(rule.value(c.violations, c.rows))
            for c in counts
        )

    def _sample(self, probes: list[Probe], rows: str) -> None:
        if not probes:
            return
        aggregates = [
            f"min(CASE WHEN {p.predicate} THEN {self.sample(p.shown, p.preferred)} END, {SAMPLES})" for p in probes
        ]
        groups = self.grouped(aggregates, f"{rows} WHERE {' OR '.join(f'({probe.predicate})' for probe in probes)}")
        for position, probe in enumerate(probes):
            for slot, index in self.slots(probe.rule).items():
                count = self.into.outcomes[probe.rule.id, slot]
                assert isinstance(count, Count)
                samples = self.samples([values[position] for values in _of(groups, index)], list(probe.shown))
                self.into.outcomes[probe.rule.id, slot] = Count(count.violations, count.rows, samples)

    def count_rows(self, rule: Rule, offenders: str, shown: dict[str, str]) -> None:
        """Measure a rule from a relation that holds each offending row once."""
        groups = self.grouped(["count(*)", f"min({self.sample(shown, keyed=False)}, {SAMPLES})"], offenders)
        for slot, index in self.slots(rule).items():
            own = _of(groups, index)
            samples = self.samples([values[1] for values in own], list(shown))
            self.into.outcomes[rule.id, slot] = Count(sum(values[0] for values in own), self.into.rows[slot], samples)

    def _key(self) -> list[Chain]:
        fields = self.relation.table.fields
        return [(each,) for each in fields if each.key_position is not None and not each.secret]

    def sample(self, shown: dict[str, str], preferred: str = "FALSE", keyed: bool = True) -> str:
        """A struct that sorts by position, so that the same rows are always chosen."""
        key = [self.relation.locate(chain).cell.raw for chain in self._key() if keyed]
        values, keys = (
            f"CAST([{', '.join(f'left({v}, {_SAMPLE_CHARACTERS + 1})' for v in side)}] AS VARCHAR[])"
            for side in (shown.values(), key)
        )
        rank = f"coalesce(NOT ({preferred}), TRUE)"
        return sql.struct({"rank": rank, "part": PART, "file": FILE, "row": ROW, "values": values, "key": keys})

    def samples(self, found: list[list[dict[str, Any]] | None], names: list[str]) -> tuple[Sample, ...]:
        rows = sorted(
            (row for some in found for row in some or ()), key=lambda r: (r["rank"], r["part"], r["file"], r["row"])
        )
        key_names = [chain[-1].path for chain in self._key()]
        return tuple(
            Sample(
                self.relation.place(row["part"], row["file"], row["row"]),
                _shown(names, row["values"]),
                {name: value for name, value in _shown(key_names, row["key"]).items() if name not in names},
            )
            for row in rows[:SAMPLES]
        )


def _shown(names: list[str], values: list[str | None]) -> dict[str, str | None]:
    return {name: value and clipped(value, _SAMPLE_CHARACTERS) for name, value in zip(names, values, strict=False)}


def _of(groups: Groups, index: int | None) -> list[Sequence[Any]]:
    return list(groups.values()) if index is None else [groups[index]] if index in groups else []
