"""Find a table's header among the first rows of a CSV file or a sheet, below any titles and lines of keys and values.

The contract's column names decide where they can. Otherwise the rows' shapes do, and a row that looks like those
below it is never taken for names.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from contract_ops.common.errors import SourceError
from contract_ops.sources.files.row_shapes import CellKind, Row, RowShape
from contract_ops.sources.model import normalize_name

MAX_HEAD_ROWS = 100  # how far down a header is looked for
ABOVE_HEADER_REASON = "a row of data above the header"

_MAX_TITLE_CELLS = 2  # cells without a number that may still be a title, such as `Report,Orders`
_MIN_HEADER_MATCHES = 2  # declared names in a row; a single one may be a word of a title, or a value
_MAX_PREAMBLE_RECORDS = 1  # lines that begin with a value, such as an account's number below its own little header

_Shapes = Sequence[RowShape]


class Header(NamedTuple):
    """The row that was found to hold a table's names."""

    row_index: int
    declared_names: int  # how many of the contract's column names it has
    looks_like_data: bool
    stray_rows: tuple[int, ...]  # the indexes of rows above it that are data, not titles


class UnclearHeaderError(SourceError):
    """The line that would be a file's header looks like data."""

    def __init__(self, label: str, noun: str, number: int) -> None:
        self.problem = f"{label} {noun} {number} looks like data, not like column names"
        self.number = number
        super().__init__(
            f"{self.problem}; in the server's reader property, set 'header' to false if the columns are "
            f"the contract's fields in order, or else to the number of the {noun} that names them"
        )


def missing_header_error(label: str, noun: str, declared_number: int | None) -> SourceError:
    """Return the error for a file that has nothing where the setting `header` points, or else at its top."""
    if declared_number:
        remedy = "check the file, or 'header' in the server's reader property"
        return SourceError(f"{label} has no header at {noun} {declared_number}; {remedy}")
    remedy = f"set 'header' in the server's reader property to the number of its {noun}"
    return SourceError(f"{label} has no header in its first {MAX_HEAD_ROWS} {noun}s; {remedy}")


def find_header(rows: Sequence[Row], declared_columns: Sequence[str]) -> Header | None:
    """Return the header among a table's first rows, or None if all are empty."""
    shapes = [RowShape(row) for row in rows]
    if not any(shape.filled for shape in shapes):
        return None
    declared = set(map(normalize_name, declared_columns))
    matches = [len(declared.intersection(map(normalize_name, row))) for row in rows]
    index = _choose_row(shapes, matches, len(declared))
    looks_like_data = not matches[index] and _looks_like_data(shapes[index], _filled(shapes[index + 1 :]))
    return Header(index, matches[index], looks_like_data, _find_stray_rows(shapes, index))


def count_declared_names(row: Row, declared_columns: Sequence[str]) -> int:
    """Return how many of the contract's column names are among a row's cells."""
    return len(set(map(normalize_name, row)) & set(map(normalize_name, declared_columns)))


def _choose_row(shapes: _Shapes, matches: list[int], declared_count: int) -> int:
    """Return the index of the first row with the most declared names, or failing that of the one shaped as a header."""
    most = max(matches)
    best = matches.index(most)
    if most >= _MIN_HEADER_MATCHES:
        return best
    by_shape = _choose_by_shape(shapes)
    # One match counts only where no more can be had, and only in a row that is wide enough.
    one_is_enough = declared_count == 1 and len(shapes[best].cells) >= _usual_filled_cells(shapes)
    return best if one_is_enough and matches[by_shape] < most else by_shape


def _choose_by_shape(shapes: _Shapes) -> int:
    """Return the index of the first row that is about as full as most, unless a table begins anew further down."""
    usual = _usual_filled_cells(shapes)
    chosen = next(index for index, shape in enumerate(shapes) if shape.filled > usual / 2)
    for index in range(chosen + 1, len(shapes)):
        if _ends_preamble(shapes, chosen, index):
            chosen = index
    return chosen


def _usual_filled_cells(shapes: _Shapes) -> int:
    """Return how many filled cells most rows have."""
    rows_by_count = Counter(shape.filled for shape in _filled(shapes))
    return max(rows_by_count, key=lambda count: (rows_by_count[count], count))


def _ends_preamble(shapes: _Shapes, start: int, index: int) -> bool:
    """Return whether the row at `index` heads a table, so that the lines from `start` up to it only describe that."""
    row = shapes[index]
    above, below = _filled(shapes[start:index]), _filled(shapes[index + 1 :])
    if row.filled <= 1 or (row.is_key_line and row.is_marked) or not _could_head(row, below):
        return False
    if sum(not line.starts_with_words for line in above) > _MAX_PREAMBLE_RECORDS:
        return False
    is_set_apart = _is_set_apart(shapes, index, above)
    stands_out = _names_a_column_of_values(row, below)
    if row.span > max(line.span for line in above):
        return is_set_apart or stands_out
    if row.span < above[0].span and len(below) > len(above):
        return is_set_apart and stands_out
    return stands_out and _are_keys_and_values(above, below, is_set_apart)


def _could_head(row: RowShape, below: _Shapes) -> bool:
    """Return whether a row may hold names, and most of the rows below it are about as wide."""
    fitting_rows = sum(row.span / 2 < line.span <= row.span or len(line.cells) == row.span for line in below)
    return fitting_rows > len(below) / 2 and row.starts_with_words and not _looks_like_data(row, below)


def _is_set_apart(shapes: _Shapes, index: int, above: _Shapes) -> bool:
    """Return whether an empty line or a marked one precedes a row, or marked keys do. Double spacing does not count."""
    previous, following = shapes[index - 1], shapes[index + 1]
    if not previous.filled and following.filled:
        return True
    return (above[-1].is_marked or above[0].is_marked) and not following.is_marked


def _are_keys_and_values(above: _Shapes, below: _Shapes, is_set_apart: bool) -> bool:
    """Return whether lines that are as wide as the table below them are keys with values, and not its first rows."""
    if not all(line.is_key_line for line in above):
        return False
    if is_set_apart and any(line.is_marked for line in above):
        return True
    kinds_below = {line.kinds for line in below}
    if any(line.kinds in kinds_below for line in above):
        return False
    # Under a single line, a row of words is more likely to hold units.
    return is_set_apart or (len(above) > 1 and not any(CellKind.WORDS in kinds for kinds in kinds_below))


def _names_a_column_of_values(row: RowShape, below: _Shapes) -> bool:
    """Return whether a row has words above a column that holds mostly numbers, times or identifiers."""
    return any(
        kind is CellKind.WORDS and _usual_kind(below, column) not in (CellKind.EMPTY, CellKind.WORDS)
        for column, kind in enumerate(row.kinds)
    )


def _looks_like_data(row: RowShape, below: _Shapes) -> bool:
    """Return whether a row has values like those below it. The years or dates of a pivoted table are unlike them."""
    stands_out = _names_a_column_of_values(row, below)
    alike = [column for column in row.value_columns if not below or _usual_kind(below, column) is row.kinds[column]]
    if not alike:
        return not stands_out and _shares_words(row, below)
    are_years = all(row.has_year_at(column) and not _holds_years(below, column) for column in alike)
    return not (are_years and (stands_out or len(alike) > 1))


def _holds_years(rows: _Shapes, column: int) -> bool:
    """Return whether most of a column's cells may be years."""
    return sum(row.has_year_at(column) for row in rows) > len(rows) / 2


def _shares_words(row: RowShape, below: _Shapes) -> bool:
    """Return whether one of a row's cells recurs in its column, as a category does and a name does not."""
    others = (line for line in below if line.cells != row.cells)  # not the header again
    recurrences = Counter(
        column
        for line in others
        for column, (own, other) in enumerate(zip(row.cells, line.cells, strict=False))
        if own and own == other
    )
    return any(count > 1 for count in recurrences.values())  # once may be chance


def _usual_kind(rows: _Shapes, column: int) -> CellKind:
    """Return the most common kind among a column's filled cells."""
    counts = Counter(row.kind_at(column) for row in rows)
    del counts[CellKind.EMPTY]
    return counts.most_common(1)[0][0] if counts else CellKind.EMPTY


def _find_stray_rows(shapes: _Shapes, header_index: int) -> tuple[int, ...]:
    """Return the indexes of rows above the header that look like those below it, as when a file was sorted.

    They are data, so they must be reported, and not skipped as titles are.
    """
    above = shapes[:header_index]
    if not above:
        return ()
    has_preamble = not above[-1].filled or any(line.is_marked for line in above)
    patterns_below = {_pattern(line) for line in shapes[header_index + 1 :]}
    return tuple(
        index
        for index, line in enumerate(above)
        if _pattern(line) in patterns_below and not _could_be_title(line) and not (has_preamble and line.is_key_line)
    )


def _pattern(row: RowShape) -> tuple[bool | None, ...]:
    """Return for each cell whether it starts as a number or date does, or None if it is empty."""
    return tuple(cell.lstrip("+-")[:1].isdigit() if cell else None for cell in row.cells)


def _could_be_title(row: RowShape) -> bool:
    """Return whether a row has few enough cells to be a title."""
    return row.filled <= (1 if any(_pattern(row)) else _MAX_TITLE_CELLS)


def _filled(shapes: _Shapes) -> list[RowShape]:
    """Return the rows that are not empty."""
    return [shape for shape in shapes if shape.filled]
