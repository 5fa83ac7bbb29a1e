"""Rules that compare rows with each other: repeated keys, and references with no match."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from contract_ops.contracts.model import NUMERIC, Chain
from contract_ops.engine.raw import Cell
from contract_ops.engine.relation import PLACE, WINDOW, Relation
from contract_ops.engine.scan import Scanner
from contract_ops.rules.rule import Rule


@dataclass(frozen=True)
class _Keys:
    """A relation with one key in each row. A key inside an array gives a row for each item."""

    sql: str
    cells: list[Cell]
    values: list[str]
    in_array: bool


def _keys(relation: Relation, chains: Sequence[Chain]) -> _Keys:
    located = [relation.locate(chain) for chain in chains]
    in_array = located[0].many is not None
    rows, cells = relation.sql, [each.cell for each in located]
    if in_array:
        items = ", ".join(f"unnest({each.each(each.cell.packed())}) AS key{i}" for i, each in enumerate(located))
        rows = f"(SELECT {WINDOW}, {PLACE}, {items} FROM {rows})"
        cells = [Cell.inside(f"key{i}") for i in range(len(located))]
    values = [cell.value if chain[-1].type else cell.raw for cell, chain in zip(cells, chains, strict=True)]
    return _Keys(rows, cells, values, in_array)


def _record(scanner: Scanner, rule: Rule, keys: _Keys, selections: Sequence[str]) -> None:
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
    keys = _keys(scanner.relation, rule.keys)
    key = ", ".join(keys.values)
    nulls = [f"coalesce({cell.null}, TRUE)" for cell in keys.cells]
    lacking = f"({' OR '.join(nulls)})" if rule.name == "primaryKey" else f"({' AND '.join(nulls)})"
    compared = f"NOT {lacking} AND NOT coalesce({' OR '.join(cell.wrong for cell in keys.cells)}, FALSE)"
    # Hashes find the few candidates in little memory, and the real values then decide.
    repeated = f"SELECT hash({key}) FROM {keys.sql} WHERE {compared} GROUP BY ALL HAVING count(*) > 1"
    surplus = f"""FROM {keys.sql} WHERE {compared} AND hash({key}) IN ({repeated})
        QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY {WINDOW} NULLS FIRST, {PLACE}) > 1"""
    _record(
        scanner, rule, keys, [surplus, f"FROM {keys.sql} WHERE {lacking}"] if rule.name == "primaryKey" else [surplus]
    )


def measure_orphans(scanner: Scanner, rule: Rule, parent: Relation, targets: Sequence[Chain]) -> None:
    """As in SQL, a reference with a null part refers to nothing and is not judged."""
    keys, known = _keys(scanner.relation, rule.keys), _keys(parent, targets)
    ours, theirs = [], []
    for index, (chain, target) in enumerate(zip(rule.keys, targets, strict=True)):
        kinds = {chain[-1].type, target[-1].type}
        alike = len(kinds) == 1 or kinds == set(NUMERIC)
        ours.append(keys.values[index] if alike else keys.cells[index].raw)
        theirs.append(f"{known.values[index] if alike else known.cells[index].raw} AS target{index}")
    joined = " AND ".join(f"{value} = target{index}" for index, value in enumerate(ours))
    complete = " AND ".join(f"{value} IS NOT NULL" for value in keys.values)
    selection = f"FROM {keys.sql} ANTI JOIN (SELECT {', '.join(theirs)} FROM {known.sql}) ON {joined} WHERE {complete}"
    _record(scanner, rule, keys, [selection])
