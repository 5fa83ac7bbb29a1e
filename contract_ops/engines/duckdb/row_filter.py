"""Find every rule that each row breaks, by the predicates that `check` counts with."""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from contract_ops.common import sql
from contract_ops.engines.duckdb import aggregates, custom_sql, keys, sandbox
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.relation import FILE, PART, ROW, ROW_POSITION, Relation
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.sources.model import unique_sql_name


class RowFilter:
    """`table` has a row for each bad row: its place, and `broken`, the indexes of its rules in `rules`."""

    def __init__(self, catalog: Catalog, relation: Relation, now: datetime) -> None:
        self.catalog, self.relation, self.now = catalog, relation, now
        self.execute = relation.connection.execute
        self.rules: list[Rule] = []
        self.bad_rows_table, self._faults, self._mask = unique_sql_name(), unique_sql_name(), unique_sql_name()
        self.execute(f"CREATE TEMP TABLE {self._faults} ({PART} BIGINT, {FILE} BIGINT, {ROW} BIGINT, rule INTEGER)")
        self._starts: list[list[int]] = []

    def predicate(self, rule: Rule) -> str:
        if rule.kind is MeasureKind.ROWS:
            return aggregates.row_aggregate(rule, self.relation).predicate
        reach = sandbox.inspect_condition(
            self.relation.connection, sandbox.expand_sql(rule.argument["expression"], rule, "NULL")
        )
        return custom_sql.condition_aggregate(rule, self.relation, reach, {None: self.now}).predicate

    def apply_row_rules(self, rules: Sequence[Rule]) -> None:
        """All in one scan."""
        if not rules:
            return
        flags = ", ".join(f'{self.predicate(rule)} AS "#broke{index}"' for index, rule in enumerate(rules))
        picked = ", ".join(
            f'CASE WHEN "#broke{index}" THEN {self._index(rule)} END' for index, rule in enumerate(rules)
        )
        # OFFSET keeps the filter from being pushed down, where each predicate would be computed a second time.
        flagged = f"(SELECT {ROW_POSITION}, {flags} FROM {custom_sql.with_declared_names(self.relation)} OFFSET 0)"
        some = " OR ".join(f'"#broke{index}"' for index in range(len(rules)))
        each = f"SELECT {ROW_POSITION}, unnest([{picked}]) AS rule FROM {flagged} WHERE {some}"
        self.execute(f"INSERT INTO {self._faults} FROM ({each}) WHERE rule IS NOT NULL")

    def apply_foreign_key(self, rule: Rule) -> None:
        parent, targets = self.catalog.open_foreign_key_target(rule.argument)
        self._add(rule, keys.select_orphans(self.relation, rule, parent, targets)[1])

    def apply_unique_keys(self, rules: Sequence[Rule], published: Relation | None = None) -> None:
        """Last, as the first row with a key that is otherwise acceptable keeps it. `published` rows came first."""
        claims = []
        for rule in rules:
            found = keys.select_keys(self.relation, rule.key_paths)
            if rule.name == "primaryKey":
                self._add(rule, f"FROM {found.sql} WHERE {found.missing_predicate(rule)}")
            sides = [(found, ROW_POSITION)] + (
                [(keys.select_keys(published, rule.key_paths), "-1, 0, 0")] if published else []
            )
            held = " UNION ALL ".join(
                f"SELECT {place}, row({', '.join(each.values)}) AS key FROM {each.sql} WHERE {each.comparable_predicate(rule)}"
                for each, place in sides
            )
            repeated = keys.duplicate_predicate(
                self.relation.connection, "hash(key)", f"SELECT hash(key) FROM ({held})"
            )
            claims.append(
                f"SELECT {ROW_POSITION}, {self._index(rule)} AS rule, dense_rank() OVER (ORDER BY key) AS key "
                f"FROM ({held}) WHERE {repeated}"
            )
        if claims:
            self._settle(" UNION ALL ".join(claims))

    def finish(self) -> int:
        """Returns how many rows are bad."""
        grouped = f"SELECT {ROW_POSITION}, list(DISTINCT rule ORDER BY rule) AS broken FROM {self._faults} GROUP BY ALL"
        self.execute(f"CREATE TEMP TABLE {self.bad_rows_table} AS {grouped}")
        places = self.execute(f"SELECT {ROW_POSITION} FROM {self.bad_rows_table}").fetchnumpy()
        part, file, row = (np.asarray(column, dtype=np.int64) for column in places.values())
        # A bit for each row up to a file's last bad one, so that a plain scan, which keeps the rows' order, can filter.
        firsts = np.cumsum([0, *(len(each.labels) for each in self.relation.source.parts)])
        sizes = np.full(firsts[-1], 1)
        np.maximum.at(sizes, firsts[part] + file, row + 2)
        starts = np.cumsum([0, *sizes])
        bits = np.zeros(starts[-1], dtype=bool)
        bits[starts[firsts[part] + file] + row] = True
        self._starts = [starts[a : b + 1].tolist() for a, b in pairwise(firsts)]
        self.execute(f"SET VARIABLE {self._mask} = CAST(? AS BIT)", [np.packbits(bits).tobytes()])
        return len(row)

    def bad_row_predicate(self, part: int | None = None) -> str:
        """SQL for the typed relation, or for one part's own."""
        if part is None:
            cases = (f"WHEN {index} THEN {self._bit(index, FILE, ROW)}" for index in range(len(self._starts)))
            return f"CASE {PART} {' '.join(cases)} END"
        own = self.relation.source.parts[part]
        return self._bit(part, own.file_index_sql, own.row_number_sql)

    def _bit(self, part: int, file: str, row: str) -> str:
        starts = sql.array(self._starts[part])
        position = f"least({starts}[{file} + 1] + {row}, {starts}[{file} + 2] - 1)"
        return f"(get_bit(getvariable({sql.literal(self._mask.strip(chr(34)))}), CAST({position} AS INTEGER)) = 1)"

    def _index(self, rule: Rule) -> int:
        if rule not in self.rules:
            self.rules.append(rule)
        return self.rules.index(rule)

    def _add(self, rule: Rule, selection: str) -> None:
        self.execute(f"INSERT INTO {self._faults} SELECT DISTINCT {ROW_POSITION}, {self._index(rule)} {selection}")

    def _settle(self, claims: str) -> None:
        """In order: a row that loses one key claims none of its others, so they stay free for a later row."""
        bad = f"({ROW_POSITION}) IN (SELECT ({ROW_POSITION}) FROM {self._faults})"
        query = f"SELECT {ROW_POSITION}, {bad}, rule, key FROM ({claims}) ORDER BY {ROW_POSITION}"
        batches: Any = self.relation.connection.sql(query).to_arrow_reader(100_000)
        rows = (row for batch in batches for row in zip(*(column.to_pylist() for column in batch.columns), strict=True))
        taken = [bytearray() for _ in self.rules]
        lost = array("q")
        for (*place, is_bad), group in groupby(rows, key=lambda row: row[:4]):
            wanted = [row[4:] for row in group]
            for rule, key in wanted:
                taken[rule].extend(bytes(max(key + 1 - len(taken[rule]), 0)))
            twice = {rule for (rule, _), count in Counter(wanted).items() if count > 1} if len(wanted) > 1 else set()
            clashes = set() if place[0] < 0 else twice | {rule for rule, key in wanted if taken[rule][key]}
            for rule in clashes:
                lost.extend([*place, rule])
            for rule, key in () if clashes or is_bad else wanted:
                taken[rule][key] = 1
        columns = np.frombuffer(lost, dtype=np.int64).reshape(-1, 4).T
        self.relation.connection.from_arrow(
            pa.table([np.ascontiguousarray(c) for c in columns], list("abcd"))
        ).insert_into(self._faults)
