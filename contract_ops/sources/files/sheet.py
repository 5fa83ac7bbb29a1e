"""The form in which a sheet is handed on, whatever kind of file it is from, and the limit on its size."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from contract_ops.common.errors import SourceError
from contract_ops.sources.model import SourceFile

MAX_SHEET_CELLS = 20_000_000  # rows times columns; calamine takes 32 bytes for each, and more for those in use

NumberedRow = tuple[int, list[Any]]  # a row's number, and its values with "" for an empty cell


class Sheet(NamedTuple):
    """A sheet, from which empty rows and columns may have been left out."""

    column_numbers: Sequence[int]  # of the values in each row, from 1
    read_rows: Callable[[], Iterator[NumberedRow]]


def raise_if_too_large(file: SourceFile, rows: int, columns: int) -> None:
    """Raise SourceError if a sheet of this size is past the limit."""
    if rows * columns > MAX_SHEET_CELLS:
        raise SourceError(
            f"{file.label} has a sheet of {rows:,} rows by {columns:,} columns, which is past the limit of "
            f"{MAX_SHEET_CELLS:,} cells; delete any stray cells, or export it as CSV"
        )
