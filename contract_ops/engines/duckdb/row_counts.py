"""How many rows each file has in each window. It reads the window's column alone, and decides what else is read."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from contract_ops.common import sql
from contract_ops.engines.duckdb.relation import BEFORE_FIRST_WINDOW, FILE, PART, WINDOW, Relation
from contract_ops.model.measurements import WindowKey
from contract_ops.model.results import Window


@dataclass(frozen=True)
class FileWindowCount:
    """One file's rows in one window."""

    window: int
    part: int
    file: int
    rows: int
    label: str
    version: str | None


@dataclass
class WindowRowCounts:
    rows: int
    rows_before: int = 0  # rows older than the first window
    by_file: list[FileWindowCount] = field(default_factory=list)

    def by_window(self, windows: Collection[Window]) -> dict[WindowKey, int]:
        counts = Counter[int]()
        for each in self.by_file:
            counts[each.window] += each.rows
        return {None: self.rows} | {window: counts[index] for index, window in enumerate(windows)}


def count_rows_by_window(relation: Relation) -> WindowRowCounts:
    execute, source = relation.connection.execute, relation.source
    census = WindowRowCounts(execute(f"SELECT count(*) FROM {relation.sql}").fetchall()[0][0] + source.skipped_rows)
    if relation.windows:
        census.rows_before = census.rows
        query = f"SELECT {WINDOW}, {PART}, {FILE}, count(*) FROM {relation.pruned_sql} GROUP BY ALL ORDER BY ALL"
        for window, part, file, rows in execute(query).fetchall():
            census.rows_before -= 0 if window == BEFORE_FIRST_WINDOW else rows
            if window is not None and 0 <= window < len(relation.windows):
                label = source.parts[part].labels[file]
                census.by_file.append(FileWindowCount(window, part, file, rows, label, source.versions.get(label)))
    return census


def select_windows(relation: Relation, census: WindowRowCounts, windows: Collection[int]) -> str:
    """The relation cut down to these windows, in terms by which DuckDB skips whole files and row groups."""
    files = [each.file for each in census.by_file if each.window in windows]
    if not files:
        return f"(FROM {relation.sql} LIMIT 0)"
    among = f"{FILE} BETWEEN {min(files)} AND {max(files)} AND {sql.in_list(WINDOW, sorted(windows))}"
    return f"(FROM {relation.sql} WHERE {among} AND {relation.time_filter(min(windows), max(windows))})"
