"""Stage the cells of a CSV file or a sheet in a table, and name its columns.

In the table, c0 is the index of a row's file and c1 the row's number. Its cells begin at c2.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourceFile, normalize_name

# DuckDB sets aside about 100 kB for each column that it stores, however few its rows.
MAX_SEPARATE_COLUMNS = 1000

_FIRST_CELL_COLUMN = 2


class CellTable:
    """Where a staged table keeps each cell of a row.

    Each has a column of its own, unless the rows are very wide. Then only the declared ones have, and the others
    share one list.
    """

    def __init__(self, source: Source, names: Sequence[str], form: ColumnForm) -> None:
        self._source = source
        self._names = names
        self._form = form
        self._separate = _choose_separate_columns(names, source.declared_columns)
        self.cell_sql = [f"c{_FIRST_CELL_COLUMN + len(self._separate)}[{index + 1}]" for index in range(len(names))]
        for position, index in enumerate(self._separate, _FIRST_CELL_COLUMN):
            self.cell_sql[index] = f"c{position}"

    @property
    def has_shared_list(self) -> bool:
        """Whether any cells have no column of their own."""
        return len(self._separate) < len(self._names)

    def stage(self, rows: Iterable[Sequence[object]]) -> str:
        """Store rows that each hold a file's index, a row number and the cells, and return the table's name."""
        import pyarrow as pa

        is_sheet = self._form is ColumnForm.SHEET
        cell_type: Any = pa.struct([("text", pa.string()), ("typed", pa.bool_())]) if is_sheet else pa.string()
        types = ["int64", "int64", *[cell_type] * len(self._separate)]
        if not self.has_shared_list:
            return stage_rows(self._source, rows, types)
        return stage_rows(self._source, map(self._pack, rows), [*types, pa.list_(cell_type)], len(self._names))

    def columns(self, table: str, column_numbers: Iterable[int] | None = None) -> Iterator[SourceColumn]:
        """Yield the staged table's columns. One with no name and no values is only padding, and is left out.

        `column_numbers` are their places in the file, if they are not all of its columns.
        """
        names = _number_repeated_names(self._names, self._source.declared_columns)
        for number, written, name, cell in zip(column_numbers or count(1), self._names, names, self.cell_sql):  # noqa: B905
            if name.strip():
                yield SourceColumn(name, cell, self._form, repeats=None if name == written else written)
            elif has_row(self._source, table, f"{cell} IS NOT NULL"):
                yield SourceColumn(f"column {number}", cell, self._form)

    def _pack(self, row: Sequence[object]) -> list[object]:
        """Return a row with the cells that have their own columns, and then the list of all cells."""
        cells = row[_FIRST_CELL_COLUMN:]
        return [*row[:_FIRST_CELL_COLUMN], *(cells[index] for index in self._separate), cells]


def has_row(source: Source, table: str, condition: str) -> bool:
    """Return whether any row of a staged table meets a SQL condition."""
    return bool(source.connection.execute(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1").fetchall())


def positional_names(source: Source, file: SourceFile, width: int) -> tuple[str, ...]:
    """Return the column names of a file that has no header, and whose rows have `width` cells.

    They are the contract's stored columns in order, without those that the file's folders give if it has too few
    cells for them. Without a contract, they are `column_1` and so on.
    """
    names = [name for name in source.declared_columns if name not in source.derived_columns]
    if width < len(names):
        in_folders = set(map(normalize_name, file.partition_keys))
        names = [name for name in names if normalize_name(name) not in in_folders]
    return tuple(names or (f"column_{number}" for number in range(1, width + 1)))


def _choose_separate_columns(names: Sequence[str], declared_columns: Sequence[str]) -> Sequence[int]:
    """Return the indexes of the cells that get a column of their own."""
    if len(names) <= MAX_SEPARATE_COLUMNS:
        return range(len(names))
    declared = set(map(normalize_name, declared_columns))
    return [index for index, name in enumerate(names) if normalize_name(name) in declared][:MAX_SEPARATE_COLUMNS]


def _number_repeated_names(names: Sequence[str], declared_columns: Sequence[str]) -> list[str]:
    """Return the names with a number added to each repetition, as in `note`, `note_2`.

    If the contract declares `note` but not `note_2`, it does not say which of them it means. The name then stays
    repeated, so that the field is reported as ambiguous.
    """
    declared = set(map(normalize_name, declared_columns))
    taken = set(map(normalize_name, names))
    occurrences: Counter[str] = Counter()
    numbered = []
    for name in map(str.strip, names):
        occurrences[name] += 1
        new_name = None
        if name and occurrences[name] > 1:
            candidates = (f"{name}_{number}" for number in count(occurrences[name]))
            new_name = next(candidate for candidate in candidates if normalize_name(candidate) not in taken)
            taken.add(normalize_name(new_name))
        numbered.append(new_name)
    pairs = [(normalize_name(name), new_name) for name, new_name in zip(names, numbered, strict=True) if new_name]
    ambiguous = declared - {name for name, new_name in pairs if normalize_name(new_name) in declared}
    return [
        new_name if new_name and normalize_name(name) not in ambiguous else name
        for name, new_name in zip(names, numbered, strict=True)
    ]
