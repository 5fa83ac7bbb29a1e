"""Measure the rules that compare rows with each other: duplicate keys, and foreign keys with no match."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from duckdb import DuckDBPyConnection

from contract_ops.common import sql
from contract_ops.contracts.model import NUMERIC_TYPES, FieldPath
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.engines.duckdb.fine_digits import NO_FINE_DIGITS, fine_digits_sql
from contract_ops.engines.duckdb.other_windows import time_order_sql
from contract_ops.engines.duckdb.relation import ROW_POSITION, TIME, WINDOW, Relation
from contract_ops.engines.duckdb.row_ids import cell_text_sql
from contract_ops.engines.duckdb.scan import FIRST_OF_ROW, Scanner
from contract_ops.engines.timeline import NOT_YET
from contract_ops.rules.rule import Rule
from contract_ops.sources.model import unique_sql_name

if TYPE_CHECKING:
    from contract_ops.engines.duckdb.duplicate_hashes import HashArray

_MIN_ROWS_TO_SORT_HASHES = 500_000  # DuckDB groups fewer in less time than NumPy takes to import
_MAX_LISTED_HASHES = 1_000_000  # more duplicates are left for DuckDB to find, as it can spill them to disk


@dataclass(frozen=True)
class KeyRows:
    """A subquery with one key in each row. A key inside an array gives a row for each item."""

    sql: str
    cells: list[Cell]  # one for each field of the key
    values: list[str]  # what is compared of each: its typed value, or its text if it has no declared type
    fine_digits: list[str]  # of each, which tell apart values that are equal in the engine's type
    in_array: bool

    @property
    def identity(self) -> str:
        """A SQL list of expressions that are all equal in two rows exactly if their keys are."""
        return ", ".join([*self.values, *(digits for digits in self.fine_digits if digits != NO_FINE_DIGITS)])

    def missing_predicate(self, rule: Rule) -> str:
        """Return SQL for whether a row has no key: a null in any field of a primary key, or in all of another key."""
        operator = " OR " if rule.name == "primaryKey" else " AND "
        return f"({operator.join(f'coalesce({cell.null}, TRUE)' for cell in self.cells)})"

    def comparable_predicate(self, rule: Rule) -> str:
        """Return SQL for whether a row has a key that can be compared: not missing, and not of the wrong type."""
        wrong_type = " OR ".join(cell.wrong_type for cell in self.cells)
        return f"NOT {self.missing_predicate(rule)} AND NOT coalesce({wrong_type}, FALSE)"

    def complete_predicate(self) -> str:
        """Return SQL for whether every field of a row's key has a value."""
        return " AND ".join(f"{value} IS NOT NULL" for value in self.values)

    def sample_values(self, rule: Rule, targets: Sequence[FieldPath] = ()) -> list[tuple[str, str]]:
        """Return the path and the SQL text of each of the key's fields that samples show."""
        shown = shown_key_paths(rule, targets)
        return [
            (field_path[-1].path, cell.raw)
            for field_path, cell in zip(rule.key_paths, self.cells, strict=True)
            if field_path[-1].path in shown
        ]

    def id_texts(self, rule: Rule) -> list[str]:
        """Return the SQL text of each field of the key that goes into a violation's id."""
        return [
            cell_text_sql(field_path[-1], cell)
            for field_path, cell in zip(rule.key_paths, self.cells, strict=True)
            if not field_path[-1].contains_classified
        ]


def shown_key_paths(rule: Rule, targets: Sequence[FieldPath] = ()) -> list[str]:
    """Return the paths of a key's fields whose values samples show.

    A foreign key holds values of the same kind as its `targets`, so it is as private as they are.
    """
    hidden = {index for index, target in enumerate(targets) if target[-1].contains_classified}
    fields = (field_path[-1] for field_path in rule.key_paths)
    return [field.path for index, field in enumerate(fields) if not field.contains_private and index not in hidden]


def select_keys(relation: Relation, key_paths: Sequence[FieldPath], rows: str | None = None) -> KeyRows:
    """Build a subquery with one row for each value of a key, from a whole relation or from the subquery `rows`."""
    locations = [relation.locate_whole(field_path) for field_path in key_paths]
    rows = rows or relation.sql
    cells = [location.cell for location in locations]
    in_array = locations[0].cell_list is not None
    if in_array:
        items = ", ".join(
            f"unnest({location.map_cells(location.cell.to_struct())}) AS key{index}"
            for index, location in enumerate(locations)
        )
        rows = f"(SELECT {WINDOW}, {TIME}, {ROW_POSITION}, {items} FROM {rows})"
        cells = [Cell.from_struct(f"key{index}") for index in range(len(locations))]
    values = [
        cell.value if field_path[-1].type else cell.raw for cell, field_path in zip(cells, key_paths, strict=True)
    ]
    fine_digits = [
        fine_digits_sql(field_path[-1], cell, relation.schema)
        for cell, field_path in zip(cells, key_paths, strict=True)
    ]
    return KeyRows(rows, cells, values, fine_digits, in_array)


def measure_duplicates(scanner: Scanner, rule: Rule) -> None:
    """Count the rows that repeat an earlier row's key, and for a primary key also those that lack one.

    The first row with a key, by `claim_order_sql` and then by position, is valid.
    """
    keys = select_keys(scanner.relation, rule.key_paths)
    key = ", ".join(keys.values)
    comparable = keys.comparable_predicate(rule)
    # Hashes find the few candidates in little memory, and the real values then decide.
    hashes = f"SELECT hash({key}) AS hash FROM {keys.sql} WHERE {comparable}"
    is_candidate = find_duplicate_candidates(
        scanner.relation.connection, f"hash({key})", hashes, scanner.row_counts.rows, scanner.duplicate_hashes.get(key)
    )
    order = f"{claim_order_sql(scanner, rule, keys)} NULLS FIRST, {ROW_POSITION}"
    is_repeat = f"row_number() OVER (PARTITION BY {keys.identity} ORDER BY {order}) > 1"
    claims = f"FROM {keys.sql} WHERE {comparable} AND {is_candidate} AND {WINDOW} <> {NOT_YET}"
    from_clauses = [f"{claims} QUALIFY {is_repeat}"]
    if rule.name == "primaryKey":
        from_clauses.append(f"FROM {keys.sql} WHERE {keys.missing_predicate(rule)}")
    _count_violations(scanner, rule, keys, from_clauses)


def claim_order_sql(scanner: Scanner, rule: Rule, keys: KeyRows) -> str:
    """Return SQL for the order in which scopes claim a key: rows with no time first, and those in the future last.

    The order within a window decides only which of its rows are duplicates. Where a row has several keys it also
    decides how many are, so a window that was not asked for must then be ordered as it would be if it were.
    """
    is_counted_everywhere = scanner.plan.counts_elsewhere(rule)
    return time_order_sql(scanner.relation, by_whole_windows=keys.in_array and is_counted_everywhere)


def find_duplicate_candidates(
    connection: DuckDBPyConnection,
    hash_sql: str,
    hashes_query: str,
    rows: int = _MIN_ROWS_TO_SORT_HASHES,
    duplicates: HashArray | None = None,
) -> str:
    """Find the hashes that `hashes_query` gives more than once, and return SQL that tests a hash for being one.

    A large table is scanned now, and a small one when that SQL runs. `rows` is the size of the table, which is taken
    to be large if it is not given. `duplicates` are those hashes, if an earlier scan has found them.
    """
    if duplicates is None and rows >= _MIN_ROWS_TO_SORT_HASHES:
        from contract_ops.engines.duckdb.duplicate_hashes import find_duplicate_hashes

        duplicates = find_duplicate_hashes(connection, hashes_query)
    if duplicates is not None:
        if not len(duplicates):
            return "FALSE"
        if len(duplicates) <= _MAX_LISTED_HASHES:
            table = unique_sql_name()
            listed = sql.literal(",".join(map(str, duplicates.tolist())))
            connection.execute(f"CREATE TEMP TABLE {table} AS SELECT CAST(unnest(split({listed}, ',')) AS UBIGINT)")
            return f"{hash_sql} IN (FROM {table})"
    return f"{hash_sql} IN ({hashes_query} GROUP BY ALL HAVING count(*) > 1)"


def measure_orphans(scanner: Scanner, rule: Rule, parent: Relation, targets: Sequence[FieldPath]) -> None:
    """Count the rows whose foreign key matches no row of the parent table."""
    keys, from_clause = select_orphans(scanner.relation, rule, parent, targets, scanner.rows_for(rule))
    _count_violations(scanner, rule, keys, [from_clause], targets)


def can_compare_as_values(field_path: FieldPath, target: FieldPath) -> bool:
    """Return whether a foreign key's field and its target have comparable types. If not, their texts are compared."""
    types = {field_path[-1].type, target[-1].type}
    return len(types) == 1 or types == set(NUMERIC_TYPES)


def compares_fine_digits(field_path: FieldPath, target: FieldPath) -> bool:
    """Return whether a foreign key's field and its target must agree in their fine digits, which needs one type."""
    return field_path[-1].type == target[-1].type


def select_orphans(
    relation: Relation, rule: Rule, parent: Relation, targets: Sequence[FieldPath], rows: str | None = None
) -> tuple[KeyRows, str]:
    """Return a foreign key's `KeyRows`, and a FROM clause that keeps those with no match in the parent table.

    As in SQL, a foreign key with a null in any field refers to nothing, and is no orphan.
    """
    keys = select_keys(relation, rule.key_paths, rows)
    parent_keys = select_keys(parent, targets)
    parent_columns = []
    join_conditions = []
    for index, (field_path, target) in enumerate(zip(rule.key_paths, targets, strict=True)):
        as_values = can_compare_as_values(field_path, target)
        child_value = keys.values[index] if as_values else keys.cells[index].raw
        parent_value = parent_keys.values[index] if as_values else parent_keys.cells[index].raw
        parent_columns.append(f"{parent_value} AS target{index}")
        join_conditions.append(f"{child_value} = target{index}")
        fine_digits = (keys.fine_digits[index], parent_keys.fine_digits[index])
        if compares_fine_digits(field_path, target) and set(fine_digits) != {NO_FINE_DIGITS}:
            parent_columns.append(f"{fine_digits[1]} AS digits{index}")
            join_conditions.append(f"{fine_digits[0]} = digits{index}")
    parent_rows = f"(SELECT {', '.join(parent_columns)} FROM {parent_keys.sql})"
    join = f"ANTI JOIN {parent_rows} ON {' AND '.join(join_conditions)}"
    return keys, f"FROM {keys.sql} {join} WHERE {keys.complete_predicate()}"


def _count_violations(
    scanner: Scanner, rule: Rule, keys: KeyRows, from_clauses: Sequence[str], targets: Sequence[FieldPath] = ()
) -> None:
    """Measure a rule from FROM clauses that give its violating keys. A row counts once, however many it has."""
    texts = dict(keys.sample_values(rule, targets))
    aliases = {path: f"shown{index}" for index, path in enumerate(texts)}
    id_texts = {f"id{index}": text for index, text in enumerate(keys.id_texts(rule))}
    named = {aliases[path]: text for path, text in texts.items()} | id_texts
    columns = ", ".join([WINDOW, TIME, ROW_POSITION, *(f"{text} AS {alias}" for alias, text in named.items())])
    violations = " UNION ALL ".join(f"SELECT {columns} {from_clause}" for from_clause in from_clauses)
    is_first = "TRUE"
    if keys.in_array:
        order = ", ".join([*aliases.values(), ROW_POSITION])
        is_first = f"row_number() OVER (PARTITION BY {ROW_POSITION} ORDER BY {order}) = 1"
    rows = f"(SELECT *, {is_first} AS {FIRST_OF_ROW} FROM ({violations}))"
    scanner.count_violations(rule, rows, aliases, list(id_texts), time_order_sql(scanner.relation))
