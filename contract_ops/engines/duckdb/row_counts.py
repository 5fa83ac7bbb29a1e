"""How many rows each file has in each window. It reads the window's column alone, and decides what else is read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from contract_ops.common import sql
from contract_ops.engines.duckdb.relation import BEFORE, FILE, PART, WINDOW, Relation
from contract_ops.model.measurements import Slot
from contract_ops.model.results import Window


@dataclass(frozen=True)
class Holding:
    """One file's rows in one window."""

    window: int
    part: int
    file: int
    rows: int
    label: str
    stamp: str | None


@dataclass
class Census:
    rows: int
    before: int = 0  # rows older than the first window
    holdings: list[Holding] = field(default_factory=list)

    def sizes(self, windows: Collection[Window]) -> dict[Slot, int]:
        counts = Counter[int]()
        for each in self.holdings:
            counts[each.window] += each.rows
        return {None: self.rows} | {window: counts[index] for index, window in enumerate(windows)}


def take_census(relation: Relation) -> Census:
    execute, source = relation.connection.execute, relation.source
    census = Census(execute(f"SELECT count(*) FROM {relation.sql}").fetchall()[0][0] + source.unread)
    if relation.windows:
        census.before = census.rows
        query = f"SELECT {WINDOW}, {PART}, {FILE}, count(*) FROM {relation.recent} GROUP BY ALL ORDER BY ALL"
        for window, part, file, rows in execute(query).fetchall():
            census.before -= 0 if window == BEFORE else rows
            if window is not None and 0 <= window < len(relation.windows):
                label = source.parts[part].labels[file]
                census.holdings.append(Holding(window, part, file, rows, label, source.stamps.get(label)))
    return census


def rows_in(relation: Relation, census: Census, windows: Collection[int]) -> str:
    """The relation cut down to these windows, in terms by which DuckDB skips whole files and row groups."""
    files = [each.file for each in census.holdings if each.window in windows]
    if not files:
        return f"(FROM {relation.sql} LIMIT 0)"
    among = f"{FILE} BETWEEN {min(files)} AND {max(files)} AND {sql.among(WINDOW, sorted(windows))}"
    return f"(FROM {relation.sql} WHERE {among} AND {relation.around(min(windows), max(windows))})"
