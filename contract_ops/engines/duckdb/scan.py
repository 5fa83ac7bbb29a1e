"""Measure many rules in few passes over a table, window by window."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb

from contract_ops.common import sql
from contract_ops.common.formatting import clipped
from contract_ops.engines.duckdb.relation import FILE, PART, PLACE, ROW, WINDOW, Relation
from contract_ops.engines.duckdb.row_counts import Census, rows_in
from contract_ops.engines.duckdb.sandbox import explained
from contract_ops.engines.pushdown import is_quiet
from contract_ops.engines.scan_plan import Agenda
from contract_ops.model.measurements import SAMPLES, Count, Slot, Unmeasured
from contract_ops.model.results import Sample
from contract_ops.rules.rule import Rule

SAMPLE_CHARACTERS = 200
_LARGE = 200_000  # rows from which a pass for each column is quicker than one for all
_A_FILE = 20_000  # and rows for each file of the table, as every pass opens them all
_PASSES = 32  # at most, as each takes longer to plan the wider the table is

Groups = dict[int | None, Sequence[Any]]  # aggregates by window index


@dataclass(frozen=True)
class Probe:
    """A rule that counts the rows which its predicate picks."""

    rule: Rule
    predicate: str
    shown: dict[str, str] = field(default_factory=dict)  # what a sample shows, by field
    preferred: str = "FALSE"  # rows that make the most telling samples


class Scanner:
    def __init__(self, relation: Relation, census: Census, agenda: Agenda, secret: bool) -> None:
        """On a cluster, the relation and its census are one task's share of the agenda's table."""
        self.relation, self.census, self.agenda = relation, census, agenda
        self.into = replace(agenda.blank(), rows=census.sizes(relation.windows))
        self.secret = secret  # whether the contract classifies any field
        self._read_through = False
        self._unkeyed: list[tuple[str, Slot]] = []
        self._rows_in: dict[tuple[int, ...], str] = {}

    def slots(self, rule: Rule) -> dict[Slot, int | None]:
        """Where a rule is to be measured, with each window's index. None stands for the whole dataset."""
        return {self.relation.windows[i]: i for i in self.agenda.due(rule)} if rule.windowed else {None: None}

    def rows_for(self, rule: Rule) -> str:
        """A relation with every row that could break the rule where it is measured."""
        if not rule.windowed:
            return self.relation.recent if is_quiet(rule, self.relation.clock) else self.relation.sql
        return self.rows_in(self.agenda.due(rule))

    def rows_in(self, windows: tuple[int, ...]) -> str:
        if windows not in self._rows_in:
            self._rows_in[windows] = rows_in(self.relation, self.census, set(windows))
        return self._rows_in[windows]

    def give_up(self, rule: Rule, why: Unmeasured) -> None:
        self.into.outcomes |= {(rule.id, slot): why for slot in (None, *self.relation.windows)}

    def fail(self, rule: Rule, error: Exception) -> None:
        self.give_up(rule, Unmeasured(f"the rule could not be measured: {explained(error, self.secret)}"))

    def grouped(self, aggregates: Iterable[str], rows: str) -> Groups:
        query = f"SELECT {WINDOW}, {', '.join(aggregates)} FROM {rows} GROUP BY {WINDOW}"
        return {index: values for index, *values in self.relation.connection.execute(query).fetchall()}

    def scan(self, probes: Sequence[Probe], dressed: Callable[[str], str] = str) -> None:
        """If a shared pass fails and the data is sound, each rule is tried alone, so only the broken one is lost."""
        for probe in probes:
            if probe.predicate == "FALSE":
                self._record(probe.rule, {}, [])
        for rows, shared in self._passes([p for p in probes if p.predicate != "FALSE" and self.slots(p.rule)]):
            try:
                self._count(shared, dressed(rows))
            except duckdb.Error as error:
                if not (self._read_through or isinstance(error, duckdb.InterruptException)):
                    self.relation.read_through()
                    self._read_through = True
                if len(shared) == 1:
                    self.fail(shared[0].rule, error)
                else:
                    for probe in shared:
                        self.scan([probe], dressed)

    def _passes(self, probes: Sequence[Probe]) -> Iterator[tuple[str, list[Probe]]]:
        by_rows: dict[str, dict[object, list[Probe]]] = {}
        for probe in probes:
            by_rows.setdefault(self.rows_for(probe.rule), {}).setdefault(probe.rule.chain[:1], []).append(probe)
        for rows, by_column in by_rows.items():
            columns = list(by_column.values())
            size = sum(self.into.rows[slot] for slot in self.slots(columns[0][0].rule))
            large = size >= max(_LARGE, _A_FILE * self.relation.shape.files)
            passes = min(len(columns), _PASSES) if large else 1
            for first in range(passes):
                yield rows, [probe for column in columns[first::passes] for probe in column]

    def _count(self, probes: Sequence[Probe], rows: str) -> None:
        """Few rows break any rule, so those are found first and then told apart."""
        aggregates = [
            aggregate
            for p in probes
            for aggregate in (
                f"count(CASE WHEN {p.predicate} THEN 1 END)",  # FILTER clauses cost time quadratic in their number
                f"min(CASE WHEN {p.predicate} THEN {_sample(p.shown, p.preferred)} END, {SAMPLES})",
            )
        ]
        groups = self.grouped(aggregates, f"{rows} WHERE {' OR '.join(f'({probe.predicate})' for probe in probes)}")
        for position, probe in enumerate(probes):
            own: Groups = {index: values[2 * position : 2 * position + 2] for index, values in groups.items()}
            self._record(probe.rule, own, list(probe.shown))
            self._unkeyed += [(probe.rule.id, slot) for slot in self.slots(probe.rule)]

    def count_rows(self, rule: Rule, offenders: str, shown: dict[str, str]) -> None:
        """Measure a rule from a relation that holds each offending row once."""
        self._record(rule, self.grouped(["count(*)", f"min({_sample(shown)}, {SAMPLES})"], offenders), list(shown))

    def _record(self, rule: Rule, groups: Groups, names: list[str]) -> None:
        for slot, index in self.slots(rule).items():
            own = list(groups.values()) if index is None else [groups[index]] if index in groups else []
            found = {(r["rank"], r["part"], r["file"], r["row"]): r["values"] for _, some in own for r in some or ()}
            order = sorted(found)[:SAMPLES]
            samples = tuple(Sample(self.relation.place(*each[1:]), shown(names, found[each])) for each in order)
            self.into.outcomes[rule.id, slot] = Count(
                sum(count for count, _ in own), self.into.rows[slot], samples, tuple(order)
            )

    def add_keys(self) -> None:
        """Give each sample its row's primary key. Looked up afterwards, it is read from few row groups."""
        key = [each for each in self.relation.table.fields if each.key_position is not None and not each.secret]
        counts = {at: found for at in self._unkeyed if isinstance(found := self.into.outcomes[at], Count)}
        places = {order[1:] for count in counts.values() for order in count.order}
        self._unkeyed = []
        if not (key and places):
            return
        files, rows = ({place[index] for place in places} for index in (1, 2))
        query = f"""SELECT {PLACE}, {texts(self.relation.locate((each,)).cell.raw for each in key)}
            FROM {self.relation.sql} WHERE {FILE} BETWEEN {min(files)} AND {max(files)}
            AND {ROW} BETWEEN {min(rows)} AND {max(rows)} AND {sql.among(ROW, rows)}
            AND {sql.among(f"concat_ws(' ', {PLACE})", (" ".join(map(str, place)) for place in places))}"""
        names = [each.path for each in key]
        keys = {row[:3]: shown(names, row[3]) for row in self.relation.connection.execute(query).fetchall()}
        for at, count in counts.items():
            samples = (
                replace(sample, key={n: v for n, v in keys.get(order[1:], {}).items() if n not in sample.values})
                for sample, order in zip(count.samples, count.order, strict=True)
            )
            self.into.outcomes[at] = replace(count, samples=tuple(samples))


def _sample(values: dict[str, str], preferred: str = "FALSE") -> str:
    """A struct that sorts by position, so that the same rows are always chosen."""
    rank = f"coalesce(NOT ({preferred}), TRUE)"
    return sql.struct({"rank": rank, "part": PART, "file": FILE, "row": ROW, "values": texts(values.values())})


def texts(values: Iterable[str]) -> str:
    return f"CAST([{', '.join(f'left({value}, {SAMPLE_CHARACTERS + 1})' for value in values)}] AS VARCHAR[])"


def shown(names: list[str], values: list[str | None]) -> dict[str, str | None]:
    return {name: value and clipped(value, SAMPLE_CHARACTERS) for name, value in zip(names, values, strict=False)}
