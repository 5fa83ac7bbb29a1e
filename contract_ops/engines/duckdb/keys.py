"""Rules that compare rows with each other: repeated keys, and references with no match."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from duckdb import DuckDBPyConnection

from contract_ops.common import sql
from contract_ops.contracts.model import NUMERIC, Chain
from contract_ops.engines.duckdb.casting.expressions import Cell
from contract_ops.engines.duckdb.relation import PLACE, WINDOW, Relation
from contract_ops.engines.duckdb.scan import Scanner
from contract_ops.rules.rule import Rule
from contract_ops.sources.model import private_name

_SORTED_FROM = 500_000  # rows; fewer are grouped sooner than NumPy is imported
_LISTED = 1_000_000  # repeated hashes; more are left for DuckDB to find, as it can spill them


@dataclass(frozen=True)
class Keys:
    """A relation with one key in each row. A key inside an array gives a row for each item."""

    sql: str
    cells: list[Cell]
    values: list[str]
    in_array: bool

    def lacking(self, rule: Rule) -> str:
        nulls = [f"coalesce({cell.null}, TRUE)" for cell in self.cells]
        return f"({(' OR ' if rule.name == 'primaryKey' else ' AND ').join(nulls)})"

    def compared(self, rule: Rule) -> str:
        return f"NOT {self.lacking(rule)} AND NOT coalesce({' OR '.join(cell.wrong for cell in self.cells)}, FALSE)"


def keys_of(relation: Relation, chains: Sequence[Chain], rows: str | None = None) -> Keys:
    located = [relation.locate(chain) for chain in chains]
    in_array = located[0].many is not None
    rows, cells = rows or relation.sql, [each.cell for each in located]
    if in_array:
        items = ", ".join(f"unnest({each.each(each.cell.packed())}) AS key{i}" for i, each in enumerate(located))
        rows = f"(SELECT {WINDOW}, {PLACE}, {items} FROM {rows})"
        cells = [Cell.inside(f"key{i}") for i in range(len(located))]
    values = [cell.value if chain[-1].type else cell.raw for cell, chain in zip(cells, chains, strict=True)]
    return Keys(rows, cells, values, in_array)


def _record(scanner: Scanner, rule: Rule, keys: Keys, selections: Sequence[str]) -> None:
    """Each selection is what follows the SELECT list of a query for offending keys."""
    shown = {
        chain[-1].path: cell.raw for chain, cell in zip(rule.keys, keys.cells, strict=True) if not chain[-1].secret
    }
    columns = ", ".join([WINDOW, PLACE, *(f"{raw} AS shown{i}" for i, raw in enumerate(shown.values()))])
    offenders = " UNION ALL ".join(f"SELECT {columns} {selection}" for selection in selections)
    if keys.in_array:
        offenders = f"SELECT DISTINCT ON ({PLACE}) * FROM ({offenders}) ORDER BY ALL"
    scanner.count_rows(rule, f"({offenders})", {name: f"shown{i}" for i, name in enumerate(shown)})


def measure_repeats(scanner: Scanner, rule: Rule) -> None:
    """The first row with a key, by window and then by position, is in the right; the rest are surplus."""
    keys = keys_of(scanner.relation, rule.keys)
    key, lacking, compared = ", ".join(keys.values), keys.lacking(rule), keys.compared(rule)
    # Hashes find the few candidates in little memory, and the real values then decide.
    hashes = f"SELECT hash({key}) AS hash FROM {keys.sql} WHERE {compared}"
    is_repeated = repeated(scanner.relation.connection, f"hash({key})", hashes, scanner.census.rows)
    surplus = f"""FROM {keys.sql} WHERE {compared} AND {is_repeated}
        QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY {WINDOW} NULLS FIRST, {PLACE}) > 1"""
    _record(
        scanner, rule, keys, [surplus, f"FROM {keys.sql} WHERE {lacking}"] if rule.name == "primaryKey" else [surplus]
    )


def repeated(connection: DuckDBPyConnection, value: str, hashes: str, rows: int = _SORTED_FROM) -> str:
    """SQL for whether a value is one that the query `hashes` gives more than once."""
    if rows >= _SORTED_FROM:
        from contract_ops.engines.duckdb.duplicate_hashes import given_twice

        found = given_twice(connection, hashes)
        if not len(found):
            return "FALSE"
        if len(found) <= _LISTED:
            table, listed = private_name(), sql.literal(",".join(map(str, found.tolist())))
            connection.execute(f"CREATE TEMP TABLE {table} AS SELECT CAST(unnest(split({listed}, ',')) AS UBIGINT)")
            return f"{value} IN (FROM {table})"
    return f"{value} IN ({hashes} GROUP BY ALL HAVING count(*) > 1)"


def measure_orphans(scanner: Scanner, rule: Rule, parent: Relation, targets: Sequence[Chain]) -> None:
    keys, selection = orphans(scanner.relation, rule, parent, targets, scanner.rows_for(rule))
    _record(scanner, rule, keys, [selection])


def are_alike(chain: Chain, target: Chain) -> bool:
    """Whether a reference and its target are compared as values. Otherwise they are compared as text."""
    kinds = {chain[-1].type, target[-1].type}
    return len(kinds) == 1 or kinds == set(NUMERIC)


def orphans(
    relation: Relation, rule: Rule, parent: Relation, targets: Sequence[Chain], rows: str | None = None
) -> tuple[Keys, str]:
    """As in SQL, a reference with a null part refers to nothing and is not judged."""
    keys, known = keys_of(relation, rule.keys, rows), keys_of(parent, targets)
    ours, theirs = [], []
    for index, (chain, target) in enumerate(zip(rule.keys, targets, strict=True)):
        alike = are_alike(chain, target)
        ours.append(keys.values[index] if alike else keys.cells[index].raw)
        theirs.append(f"{known.values[index] if alike else known.cells[index].raw} AS target{index}")
    joined = " AND ".join(f"{value} = target{index}" for index, value in enumerate(ours))
    complete = " AND ".join(f"{value} IS NOT NULL" for value in keys.values)
    return keys, f"FROM {keys.sql} ANTI JOIN (SELECT {', '.join(theirs)} FROM {known.sql}) ON {joined} WHERE {complete}"
