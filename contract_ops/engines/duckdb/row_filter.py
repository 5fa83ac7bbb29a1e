"""Find every rule that each row breaks, so that a batch can be split into good rows and dead letters.

It uses the same predicates as a check counts with, so the two always agree.
"""

from __future__ import annotations

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.engines.duckdb import aggregates, custom_sql, keys
from contract_ops.engines.duckdb.catalog import Catalog
from contract_ops.engines.duckdb.relation import FILE, PART, ROW, ROW_POSITION, Relation
from contract_ops.engines.scan_plan import unreadable_field_reason
from contract_ops.rules.rule import Rule
from contract_ops.sources.model import unique_sql_name

_PUBLISHED_PART = -1  # stands for the part of rows that were published earlier, so that they sort first
_BATCH_ROWS = 100_000
_VIOLATION_COLUMNS = ["part", "file", "row", "rule"]


class RowFilter:
    """Collects the violations of one relation, row by row.

    Call the `apply_` methods, with `apply_unique_keys` last, and then `finish`. After that, `bad_rows_table` has a row
    for each bad row: its position, and in `broken` the indexes into `rules` of those that it broke.
    """

    def __init__(self, catalog: Catalog, relation: Relation, now: datetime) -> None:
        self.catalog = catalog
        self.relation = relation
        self.now = now
        self.rules: list[Rule] = []
        self.bad_rows_table = unique_sql_name()
        self.execute = relation.connection.execute
        self._violations_table = unique_sql_name()
        self._bitmap_variable = unique_sql_name()
        self._bitmap_offsets: list[list[int]] = []  # for each part, where each file's bits begin and the last one's end
        self.execute(
            f"CREATE TEMP TABLE {self._violations_table} ({PART} BIGINT, {FILE} BIGINT, {ROW} BIGINT, rule INTEGER)"
        )

    def predicate(self, rule: Rule) -> str:
        """Return SQL that is true for the rows that break a row rule or a condition."""
        if rule.kind is MeasureKind.ROWS:
            return aggregates.row_aggregate(rule, self.relation).predicate
        names = custom_sql.inspect_condition_rule(self.relation, rule)
        return custom_sql.condition_aggregate(rule, self.relation, names, {None: self.now}).predicate

    def apply_row_rules(self, rules: Sequence[Rule]) -> None:
        """Reject the rows that break any of these row rules and conditions, in one scan."""
        if not rules:
            return
        flags = {f'"#broke{index}"': rule for index, rule in enumerate(rules)}
        flag_columns = ", ".join(f"{self.predicate(rule)} AS {flag}" for flag, rule in flags.items())
        rule_indexes = ", ".join(f"CASE WHEN {flag} THEN {self._register(rule)} END" for flag, rule in flags.items())
        rows = custom_sql.with_declared_names(self.relation)
        # OFFSET keeps the filter from being pushed down, where each predicate would be computed a second time.
        flagged = f"(SELECT {ROW_POSITION}, {flag_columns} FROM {rows} OFFSET 0)"
        broken = f"SELECT {ROW_POSITION}, unnest([{rule_indexes}]) AS rule FROM {flagged} WHERE {' OR '.join(flags)}"
        self.execute(f"INSERT INTO {self._violations_table} FROM ({broken}) WHERE rule IS NOT NULL")

    def apply_foreign_key(self, rule: Rule) -> None:
        """Reject the rows whose foreign key has no match. Raises ValueError or SourceError if it cannot be followed."""
        parent, targets = self.catalog.open_foreign_key_target(rule.argument)
        if unreadable := unreadable_field_reason(parent.schema, targets):
            raise SourceError(unreadable.reason)
        _, orphans = keys.select_orphans(self.relation, rule, parent, targets)
        self._reject(rule, orphans)

    def reject_files_without_column(self, present_rule: Rule) -> None:
        """Reject every row of the files that lack the column of a `present` rule."""
        absent_parts = self.relation.schema.fields[present_rule.field_path[-1]].absent_parts
        self._reject(present_rule, f"FROM {self.relation.sql} WHERE {sql.in_list(PART, absent_parts)}")

    def apply_unique_keys(self, rules: Sequence[Rule], published: Relation | None = None) -> None:
        """Reject duplicate keys, keeping the first valid row of each. Call this after the other rules.

        The rows of `published` were accepted earlier, so they keep their keys.
        """
        claim_queries = []
        for rule in rules:
            own_keys = keys.select_keys(self.relation, rule.key_paths)
            if rule.name == "primaryKey":
                self._reject(rule, f"FROM {own_keys.sql} WHERE {own_keys.missing_predicate(rule)}")
            claim_queries.append(self._select_key_claims(rule, own_keys, published))
        if claim_queries:
            self._reject_lost_claims(" UNION ALL ".join(claim_queries))

    def finish(self) -> int:
        """Create `bad_rows_table`, make `bad_row_predicate` usable, and return the number of bad rows."""
        self.execute(
            f"""CREATE TEMP TABLE {self.bad_rows_table} AS
                SELECT {ROW_POSITION}, list(DISTINCT rule ORDER BY rule) AS broken
                FROM {self._violations_table} GROUP BY ALL"""
        )
        positions = self.execute(f"SELECT {ROW_POSITION} FROM {self.bad_rows_table}").fetchnumpy()
        parts, files, rows = (np.asarray(column, dtype=np.int64) for column in positions.values())
        self._store_bitmap(parts, files, rows)
        return len(rows)

    def bad_row_predicate(self, part_index: int | None = None) -> str:
        """Return SQL for whether a row is bad, in the typed relation or, with `part_index`, in that part's own."""
        if part_index is None:
            part_indexes = range(len(self._bitmap_offsets))
            cases = " ".join(f"WHEN {index} THEN {self._bit_predicate(index, FILE, ROW)}" for index in part_indexes)
            return f"CASE {PART} {cases} END"
        part = self.relation.source.parts[part_index]
        return self._bit_predicate(part_index, part.file_index_sql, part.row_number_sql)

    def _store_bitmap(self, parts: NDArray[np.int64], files: NDArray[np.int64], rows: NDArray[np.int64]) -> None:
        """Store the positions of the bad rows as a bitmap, which a plain scan can test without losing the rows' order.

        Each file has a bit for every row up to its last bad one, and then one clear bit that stands for all the rest.
        """
        first_file_of_part = np.cumsum([0, *(len(part.labels) for part in self.relation.source.parts)])
        file_numbers = first_file_of_part[parts] + files
        bits_per_file = np.full(first_file_of_part[-1], 1)
        np.maximum.at(bits_per_file, file_numbers, rows + 2)
        offsets = np.cumsum([0, *bits_per_file])
        bits = np.zeros(offsets[-1], dtype=bool)
        bits[offsets[file_numbers] + rows] = True
        self._bitmap_offsets = [offsets[first : end + 1].tolist() for first, end in pairwise(first_file_of_part)]
        self.execute(f"SET VARIABLE {self._bitmap_variable} = CAST(? AS BIT)", [np.packbits(bits).tobytes()])

    def _bit_predicate(self, part_index: int, file_sql: str, row_sql: str) -> str:
        """Return SQL for whether the bitmap marks a row of one part as bad."""
        offsets = sql.array(self._bitmap_offsets[part_index])
        bit = f"least({offsets}[{file_sql} + 1] + {row_sql}, {offsets}[{file_sql} + 2] - 1)"
        variable = sql.literal(self._bitmap_variable.strip('"'))
        return f"(get_bit(getvariable({variable}), CAST({bit} AS INTEGER)) = 1)"

    def _register(self, rule: Rule) -> int:
        """Return a rule's index in `rules`, adding the rule if it is new."""
        if rule not in self.rules:
            self.rules.append(rule)
        return self.rules.index(rule)

    def _reject(self, rule: Rule, from_clause: str) -> None:
        """Record that the rows of a FROM clause break a rule."""
        self.execute(
            f"INSERT INTO {self._violations_table} SELECT DISTINCT {ROW_POSITION}, {self._register(rule)} {from_clause}"
        )

    def _select_key_claims(self, rule: Rule, own_keys: keys.KeyRows, published: Relation | None) -> str:
        """Return a query for the claims on a rule's contested keys: each claiming row, and a number for its key."""
        claimants = [(own_keys, ROW_POSITION)]
        if published:
            claimants.append((keys.select_keys(published, rule.key_paths), f"{_PUBLISHED_PART}, 0, 0"))
        all_keys = " UNION ALL ".join(
            f"SELECT {position}, row({', '.join([*key_rows.values, *key_rows.fine_digits])}) AS key "
            f"FROM {key_rows.sql} WHERE {key_rows.comparable_predicate(rule)}"
            for key_rows, position in claimants
        )
        is_contested = keys.find_duplicate_candidates(
            self.relation.connection, "hash(key)", f"SELECT hash(key) FROM ({all_keys})"
        )
        return (
            f"SELECT {ROW_POSITION}, {self._register(rule)} AS rule, dense_rank() OVER (ORDER BY key) AS key "
            f"FROM ({all_keys}) WHERE {is_contested}"
        )

    def _reject_lost_claims(self, claims_query: str) -> None:
        """Reject each row that claims a key which an earlier valid row holds."""
        is_bad = f"({ROW_POSITION}) IN (SELECT ({ROW_POSITION}) FROM {self._violations_table})"
        query = f"SELECT {ROW_POSITION}, {is_bad}, rule, key FROM ({claims_query}) ORDER BY {ROW_POSITION}"
        lost = _find_lost_claims(self._stream_rows(query), len(self.rules))
        columns = np.frombuffer(lost, dtype=np.int64).reshape(-1, len(_VIOLATION_COLUMNS)).T
        violations = pa.table([np.ascontiguousarray(column) for column in columns], _VIOLATION_COLUMNS)
        self.relation.connection.from_arrow(violations).insert_into(self._violations_table)

    def _stream_rows(self, query: str) -> Iterator[tuple[Any, ...]]:
        """Yield a query's rows, holding one batch in memory at a time."""
        batches: Any = self.relation.connection.sql(query).to_arrow_reader(_BATCH_ROWS)
        for batch in batches:
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _find_lost_claims(claims: Iterable[tuple[Any, ...]], rule_count: int) -> array[int]:
    """Give each key to the first valid row that claims it, and return the part, file, row and rule of every loser.

    Claims are (part, file, row, is already bad, rule, key), in order of position. A row that is bad, or that loses one
    key, takes none of its keys, so they stay free for a later row.
    """
    taken = [bytearray() for _ in range(rule_count)]  # for each rule, a flag for each key's number
    lost = array("q")
    for (part, file, row, is_bad), row_claims in groupby(claims, key=lambda claim: claim[:4]):
        wanted = [claim[4:] for claim in row_claims]
        for rule, key in wanted:
            taken[rule].extend(bytes(max(key + 1 - len(taken[rule]), 0)))
        broken_rules = set() if part == _PUBLISHED_PART else _find_conflicts(wanted, taken)
        for rule in broken_rules:
            lost.extend([part, file, row, rule])
        if not (broken_rules or is_bad):
            for rule, key in wanted:
                taken[rule][key] = 1
    return lost


def _find_conflicts(wanted: Sequence[tuple[int, ...]], taken: Sequence[bytearray]) -> set[int]:
    """Return the rules under which one row wants a key that is taken, or, from an array, the same key twice."""
    conflicts = {rule for rule, key in wanted if taken[rule][key]}
    if len(wanted) > 1:
        conflicts |= {rule for (rule, _), count in Counter(wanted).items() if count > 1}
    return conflicts
