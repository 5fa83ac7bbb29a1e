"""Measure many rules in few passes over a table, window by window."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import duckdb

from contract_ops.common import sql
from contract_ops.common.formatting import truncate
from contract_ops.engines.duckdb.relation import FILE, PART, ROW, ROW_POSITION, WINDOW, Relation
from contract_ops.engines.duckdb.row_counts import WindowRowCounts, select_windows
from contract_ops.engines.duckdb.sandbox import describe_error
from contract_ops.engines.pushdown import can_skip_old_rows
from contract_ops.engines.scan_plan import ScanPlan
from contract_ops.model.measurements import MAX_SAMPLES, Unmeasured, ViolationCount, WindowKey
from contract_ops.model.results import Sample
from contract_ops.rules.rule import Rule

MAX_SAMPLE_CHARACTERS = 200
_LARGE = 200_000  # rows from which a pass for each column is quicker than one for all
_A_FILE = 20_000  # and rows for each file of the table, as every pass opens them all
_PASSES = 32  # at most, as each takes longer to plan the wider the table is

Groups = dict[int | None, Sequence[Any]]  # aggregates by window index


@dataclass(frozen=True)
class RuleAggregate:
    """A rule that counts the rows which its predicate picks."""

    rule: Rule
    predicate: str
    sample_values: dict[str, str] = field(default_factory=dict)  # what a sample shows, by field
    preferred_samples: str = "FALSE"  # rows that make the most telling samples


class Scanner:
    def __init__(self, relation: Relation, census: WindowRowCounts, agenda: ScanPlan, secret: bool) -> None:
        """On a cluster, the relation and its census are one task's share of the agenda's table."""
        self.relation, self.row_counts, self.plan = relation, census, agenda
        self.output = replace(agenda.empty_measurements(), row_counts=census.by_window(relation.windows))
        self.has_classified_fields = secret  # whether the contract classifies any field
        self._read_through = False
        self._unkeyed: list[tuple[str, WindowKey]] = []
        self._rows_in: dict[tuple[int, ...], str] = {}

    def windows_for(self, rule: Rule) -> dict[WindowKey, int | None]:
        """Where a rule is to be measured, with each window's index. None stands for the whole dataset."""
        return {self.relation.windows[i]: i for i in self.plan.windows_to_scan(rule)} if rule.windowed else {None: None}

    def rows_for(self, rule: Rule) -> str:
        """A relation with every row that could break the rule where it is measured."""
        if not rule.windowed:
            return self.relation.pruned_sql if can_skip_old_rows(rule, self.relation.time_column) else self.relation.sql
        return self.rows_in_windows(self.plan.windows_to_scan(rule))

    def rows_in_windows(self, windows: tuple[int, ...]) -> str:
        if windows not in self._rows_in:
            self._rows_in[windows] = select_windows(self.relation, self.row_counts, set(windows))
        return self._rows_in[windows]

    def record_unmeasured(self, rule: Rule, why: Unmeasured) -> None:
        self.output.measurements |= {(rule.id, slot): why for slot in (None, *self.relation.windows)}

    def record_error(self, rule: Rule, error: Exception) -> None:
        self.record_unmeasured(
            rule, Unmeasured(f"the rule could not be measured: {describe_error(error, self.has_classified_fields)}")
        )

    def grouped(self, aggregates: Iterable[str], rows: str) -> Groups:
        query = f"SELECT {WINDOW}, {', '.join(aggregates)} FROM {rows} GROUP BY {WINDOW}"
        return {index: values for index, *values in self.relation.connection.execute(query).fetchall()}

    def scan(self, probes: Sequence[RuleAggregate], dressed: Callable[[str], str] = str) -> None:
        """If a shared pass fails and the data is sound, each rule is tried alone, so only the broken one is lost."""
        for probe in probes:
            if probe.predicate == "FALSE":
                self._record(probe.rule, {}, [])
        for rows, shared in self._passes([p for p in probes if p.predicate != "FALSE" and self.windows_for(p.rule)]):
            try:
                self._count(shared, dressed(rows))
            except duckdb.Error as error:
                if not (self._read_through or isinstance(error, duckdb.InterruptException)):
                    self.relation.verify_readable()
                    self._read_through = True
                if len(shared) == 1:
                    self.record_error(shared[0].rule, error)
                else:
                    for probe in shared:
                        self.scan([probe], dressed)

    def _passes(self, probes: Sequence[RuleAggregate]) -> Iterator[tuple[str, list[RuleAggregate]]]:
        by_rows: dict[str, dict[object, list[RuleAggregate]]] = {}
        for probe in probes:
            by_rows.setdefault(self.rows_for(probe.rule), {}).setdefault(probe.rule.field_path[:1], []).append(probe)
        for rows, by_column in by_rows.items():
            columns = list(by_column.values())
            size = sum(self.output.row_counts[slot] for slot in self.windows_for(columns[0][0].rule))
            large = size >= max(_LARGE, _A_FILE * self.relation.schema.files)
            passes = min(len(columns), _PASSES) if large else 1
            for first in range(passes):
                yield rows, [probe for column in columns[first::passes] for probe in column]

    def _count(self, probes: Sequence[RuleAggregate], rows: str) -> None:
        """Few rows break any rule, so those are found first and then told apart."""
        aggregates = [
            aggregate
            for p in probes
            for aggregate in (
                f"count(CASE WHEN {p.predicate} THEN 1 END)",  # FILTER clauses cost time quadratic in their number
                f"min(CASE WHEN {p.predicate} THEN {_sample(p.sample_values, p.preferred_samples)} END, {MAX_SAMPLES})",
            )
        ]
        groups = self.grouped(aggregates, f"{rows} WHERE {' OR '.join(f'({probe.predicate})' for probe in probes)}")
        for position, probe in enumerate(probes):
            own: Groups = {index: values[2 * position : 2 * position + 2] for index, values in groups.items()}
            self._record(probe.rule, own, list(probe.sample_values))
            self._unkeyed += [(probe.rule.id, slot) for slot in self.windows_for(probe.rule)]

    def count_violations(self, rule: Rule, offenders: str, shown: dict[str, str]) -> None:
        """Measure a rule from a relation that holds each offending row once."""
        self._record(rule, self.grouped(["count(*)", f"min({_sample(shown)}, {MAX_SAMPLES})"], offenders), list(shown))

    def _record(self, rule: Rule, groups: Groups, names: list[str]) -> None:
        for slot, index in self.windows_for(rule).items():
            own = list(groups.values()) if index is None else [groups[index]] if index in groups else []
            found = {(r["rank"], r["part"], r["file"], r["row"]): r["values"] for _, some in own for r in some or ()}
            order = sorted(found)[:MAX_SAMPLES]
            samples = tuple(
                Sample(self.relation.describe_row(*each[1:]), name_sample_values(names, found[each])) for each in order
            )
            self.output.measurements[rule.id, slot] = ViolationCount(
                sum(count for count, _ in own), self.output.row_counts[slot], samples, tuple(order)
            )

    def add_primary_keys_to_samples(self) -> None:
        """Give each sample its row's primary key. Looked up afterwards, it is read from few row groups."""
        key = [
            each
            for each in self.relation.table.fields
            if each.key_position is not None and not each.contains_classified
        ]
        counts = {
            at: found for at in self._unkeyed if isinstance(found := self.output.measurements[at], ViolationCount)
        }
        places = {order[1:] for count in counts.values() for order in count.sample_order}
        self._unkeyed = []
        if not (key and places):
            return
        files, rows = ({place[index] for place in places} for index in (1, 2))
        query = f"""SELECT {ROW_POSITION}, {sample_texts_sql(self.relation.locate((each,)).cell.raw for each in key)}
            FROM {self.relation.sql} WHERE {FILE} BETWEEN {min(files)} AND {max(files)}
            AND {ROW} BETWEEN {min(rows)} AND {max(rows)} AND {sql.in_list(ROW, rows)}
            AND {sql.in_list(f"concat_ws(' ', {ROW_POSITION})", (" ".join(map(str, place)) for place in places))}"""
        names = [each.path for each in key]
        keys = {
            row[:3]: name_sample_values(names, row[3]) for row in self.relation.connection.execute(query).fetchall()
        }
        for at, count in counts.items():
            samples = (
                replace(sample, key={n: v for n, v in keys.get(order[1:], {}).items() if n not in sample.values})
                for sample, order in zip(count.samples, count.sample_order, strict=True)
            )
            self.output.measurements[at] = replace(count, samples=tuple(samples))


def _sample(values: dict[str, str], preferred: str = "FALSE") -> str:
    """A struct that sorts by position, so that the same rows are always chosen."""
    rank = f"coalesce(NOT ({preferred}), TRUE)"
    return sql.struct(
        {"rank": rank, "part": PART, "file": FILE, "row": ROW, "values": sample_texts_sql(values.values())}
    )


def sample_texts_sql(values: Iterable[str]) -> str:
    return f"CAST([{', '.join(f'left({value}, {MAX_SAMPLE_CHARACTERS + 1})' for value in values)}] AS VARCHAR[])"


def name_sample_values(names: list[str], values: list[str | None]) -> dict[str, str | None]:
    return {name: value and truncate(value, MAX_SAMPLE_CHARACTERS) for name, value in zip(names, values, strict=False)}
