"""Rules that compare rows with each other: repeated keys, and references with no match."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from contract_ops.common import sql
from contract_ops.contracts.model import NUMERIC_TYPES, FieldPath
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.engines.duckdb.relation import ROW_POSITION, WINDOW, Relation
from contract_ops.engines.duckdb.scan import Scanner
from contract_ops.rules.rule import Rule
from contract_ops.sources.model import unique_sql_name

_SORTED_FROM = 500_000  # rows; fewer are grouped sooner than NumPy is imported
_LISTED = 1_000_000  # repeated hashes; more are left for DuckDB to find, as it can spill them


@dataclass(frozen=True)
class KeyRows:
    """A relation with one key in each row. A key inside an array gives a row for each item."""

    sql: str
    cells: list[Cell]
    values: list[str]
    in_array: bool

    def missing_predicate(self, rule: Rule) -> str:
        nulls = [f"coalesce({cell.null}, TRUE)" for cell in self.cells]
        return f"({(' OR ' if rule.name == 'primaryKey' else ' AND ').join(nulls)})"

    def comparable_predicate(self, rule: Rule) -> str:
        return f"NOT {self.missing_predicate(rule)} AND NOT coalesce({' OR '.join(cell.wrong_type for cell in self.cells)}, FALSE)"


def select_keys(relation: Relation, chains: Sequence[FieldPath], rows: str | None = None) -> KeyRows:
    located = [relation.locate(chain) for chain in chains]
    in_array = located[0].cell_list is not None
    rows, cells = rows or relation.sql, [each.cell for each in located]
    if in_array:
        items = ", ".join(
            f"unnest({each.map_cells(each.cell.to_struct())}) AS key{i}" for i, each in enumerate(located)
        )
        rows = f"(SELECT {WINDOW}, {ROW_POSITION}, {items} FROM {rows})"
        cells = [Cell.from_struct(f"key{i}") for i in range(len(located))]
    values = [cell.value if chain[-1].type else cell.raw for cell, chain in zip(cells, chains, strict=True)]
    return KeyRows(rows, cells, values, in_array)


def _record(scanner: Scanner, rule: Rule, keys: KeyRows, selections: Sequence[str]) -> None:
    """Each selection is what follows the SELECT list of a query for offending keys."""
    shown = {
        chain[-1].path: cell.raw
        for chain, cell in zip(rule.key_paths, keys.cells, strict=True)
        if not chain[-1].contains_classified
    }
    columns = ", ".join([WINDOW, ROW_POSITION, *(f"{raw} AS shown{i}" for i, raw in enumerate(shown.values()))])
    offenders = " UNION ALL ".join(f"SELECT {columns} {selection}" for selection in selections)
    if keys.in_array:
        offenders = f"SELECT DISTINCT ON ({ROW_POSITION}) * FROM ({offenders}) ORDER BY ALL"
    scanner.count_violations(rule, f"({offenders})", {name: f"shown{i}" for i, name in enumerate(shown)})


def measure_duplicates(scanner: Scanner, rule: Rule) -> None:
    """The first row with a key, by window and then by position, is in the right; the rest are surplus."""
    keys = select_keys(scanner.relation, rule.key_paths)
    key, lacking, compared = ", ".join(keys.values), keys.missing_predicate(rule), keys.comparable_predicate(rule)
    # Hashes find the few candidates in little memory, and the real values then decide.
    hashes = f"SELECT hash({key}) AS hash FROM {keys.sql} WHERE {compared}"
    is_repeated = duplicate_predicate(scanner.relation.connection, f"hash({key})", hashes, scanner.row_counts.rows)
    surplus = f"""FROM {keys.sql} WHERE {compared} AND {is_repeated}
        QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY {WINDOW} NULLS FIRST, {ROW_POSITION}) > 1"""
    _record(
        scanner, rule, keys, [surplus, f"FROM {keys.sql} WHERE {lacking}"] if rule.name == "primaryKey" else [surplus]
    )


def duplicate_predicate(connection: DuckDBPyConnection, value: str, hashes: str, rows: int = _SORTED_FROM) -> str:
    """SQL for whether a value is one that the query `hashes` gives more than once."""
    if rows >= _SORTED_FROM:
        from contract_ops.engines.duckdb.duplicate_hashes import find_duplicate_hashes

        found = find_duplicate_hashes(connection, hashes)
        if not len(found):
            return "FALSE"
        if len(found) <= _LISTED:
            table, listed = unique_sql_name(), sql.literal(",".join(map(str, found.tolist())))
            connection.execute(f"CREATE TEMP TABLE {table} AS SELECT CAST(unnest(split({listed}, ',')) AS UBIGINT)")
            return f"{value} IN (FROM {table})"
    return f"{value} IN ({hashes} GROUP BY ALL HAVING count(*) > 1)"


def measure_orphans(scanner: Scanner, rule: Rule, parent: Relation, targets: Sequence[FieldPath]) -> None:
    keys, selection = select_orphans(scanner.relation, rule, parent, targets, scanner.rows_for(rule))
    _record(scanner, rule, keys, [selection])


def can_compare_as_values(chain: FieldPath, target: FieldPath) -> bool:
    """Whether a reference and its target are compared as values. Otherwise they are compared as text."""
    kinds = {chain[-1].type, target[-1].type}
    return len(kinds) == 1 or kinds == set(NUMERIC_TYPES)


def select_orphans(
    relation: Relation, rule: Rule, parent: Relation, targets: Sequence[FieldPath], rows: str | None = None
) -> tuple[KeyRows, str]:
    """As in SQL, a reference with a null part refers to nothing and is not judged."""
    keys, known = select_keys(relation, rule.key_paths, rows), select_keys(parent, targets)
    ours, theirs = [], []
    for index, (chain, target) in enumerate(zip(rule.key_paths, targets, strict=True)):
        alike = can_compare_as_values(chain, target)
        ours.append(keys.values[index] if alike else keys.cells[index].raw)
        theirs.append(f"{known.values[index] if alike else known.cells[index].raw} AS target{index}")
    joined = " AND ".join(f"{value} = target{index}" for index, value in enumerate(ours))
    complete = " AND ".join(f"{value} IS NOT NULL" for value in keys.values)
    return keys, f"FROM {keys.sql} ANTI JOIN (SELECT {', '.join(theirs)} FROM {known.sql}) ON {joined} WHERE {complete}"
