"""Find a table's header below any title lines, and detect the separator of a CSV file."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from contract_ops.sources.files.csv_records import parse_records
from contract_ops.sources.model import normalize_name

SEPARATORS = (",", ";", "\t", "|")
MAX_HEAD_ROWS = 100  # how far down a header is looked for
MAX_COLUMNS = 16_384  # as many as a spreadsheet has
ABOVE_HEADER_REASON = "a row of data above the header"

_MAX_TITLE_CELLS = 2  # cells without a number that may still be a title, such as `Report,Orders`
_MIN_HEADER_MATCHES = 2  # declared names in a row; a single one may be a word of a title, or a value

# The letters that stand for the kinds of cell in a row's pattern.
_NUMBER = "n"  # or a date
_WORDS = "w"
_EMPTY = " "

Row = Sequence[str]


@dataclass(frozen=True)
class CsvDialect:
    """How a CSV file is laid out: its separator and its header."""

    separator: str
    names: tuple[str, ...]
    header_end: int  # lines up to and including the header
    padded: bool  # a space follows each separator
    stray_lines: tuple[int, ...]  # lines above the header that are data, not titles

    @property
    def named_width(self) -> int:
        """The number of columns up to the last one that has a name, or of all columns if none has."""
        return max((index + 1 for index, name in enumerate(self.names) if name.strip()), default=len(self.names))


class _SeparatorScore(NamedTuple):
    """How well a separator fits a file. Higher is better, and earlier fields count for more."""

    declared_names: int
    has_several_columns: bool
    share_of_rows_as_wide_as_header: float
    columns: int
    negated_header_index: int


def detect_dialect(head: Sequence[str], declared_columns: Sequence[str], separator: str | None) -> CsvDialect | None:
    """Return the dialect that best fits a file's first lines, or None if they have no text.

    With `separator`, no other is tried.
    """
    candidates = [separator] if separator else _candidate_separators(head)
    trials = [trial for candidate in candidates if (trial := _try_separator(head, declared_columns, candidate))]
    if not trials:
        return None
    _, dialect = max(trials, key=lambda trial: trial[0])
    return dialect


def find_header_row(rows: Sequence[Row], declared_columns: Sequence[str]) -> int | None:
    """Return the index of the header, or None if all rows are empty.

    It is the first row with the most declared names, or failing that the first that is about as full as most rows.
    """
    filled_cells = [_count_filled_cells(row) for row in rows]
    if not any(filled_cells):
        return None
    rows_by_width = Counter(filter(None, filled_cells))
    usual_width = max(rows_by_width, key=lambda width: (rows_by_width[width], width))
    matches = [count_declared_names(row, declared_columns) for row in rows]
    best = matches.index(max(matches))
    # One match counts only where no more can be had, and only in a row that is wide enough.
    one_is_enough = len(declared_columns) == 1 and len(rows[best]) >= usual_width
    if matches[best] >= (1 if one_is_enough else _MIN_HEADER_MATCHES):
        return best
    return next(index for index, count in enumerate(filled_cells) if count > usual_width / 2)


def count_declared_names(row: Row, declared_columns: Sequence[str]) -> int:
    """Return how many of the contract's column names are among a row's cells."""
    return len(set(map(normalize_name, row)) & set(map(normalize_name, declared_columns)))


def find_stray_rows(rows: Sequence[Row], header_index: int) -> list[int]:
    """Return the indexes of rows above the header that look like those below it, as when a file was sorted.

    They are data, so they must be reported, and not skipped as titles are.
    """
    if header_index == 0:
        return []
    patterns_below = {_row_pattern(row) for row in rows[header_index + 1 :]}
    patterns_above = map(_row_pattern, rows[:header_index])
    return [
        index
        for index, pattern in enumerate(patterns_above)
        if pattern in patterns_below and not _could_be_title(pattern)
    ]


def _count_filled_cells(row: Row) -> int:
    """Return how many cells of a row hold more than spaces."""
    return sum(bool(cell.strip()) for cell in row)


def _row_pattern(row: Row) -> str:
    """Return a row's shape, as one letter for the kind of each cell."""
    return "".join(map(_cell_kind, row))


def _cell_kind(cell: str) -> str:
    """Return the letter for a cell that is empty, that starts as a number or date does, or that holds words."""
    text = cell.strip().lstrip("+-")
    if not text:
        return _EMPTY
    return _NUMBER if text[0].isdigit() else _WORDS


def _could_be_title(pattern: str) -> bool:
    """Return whether a row of this pattern has few enough cells to be a title."""
    filled = pattern.replace(_EMPTY, "")
    return len(filled) <= (1 if _NUMBER in filled else _MAX_TITLE_CELLS)


def _candidate_separators(head: Sequence[str]) -> list[str]:
    """Return the separators that occur in the lines, and one that does not, as all of those give the same rows."""
    unused = [separator for separator in SEPARATORS if not any(separator in line for line in head)]
    return [separator for separator in SEPARATORS if separator not in unused[1:]]


def _try_separator(
    head: Sequence[str], declared_columns: Sequence[str], separator: str
) -> tuple[_SeparatorScore, CsvDialect] | None:
    """Return how well a separator fits the lines and the dialect that it gives, or None if it finds no header."""
    records = list(parse_records(iter(head), separator))
    rows = []
    for record in records:
        cells = head[record.line - 1].rstrip("\r\n").split(separator) if record.cells is None else record.cells
        rows.append(cells[: MAX_COLUMNS + 1])  # enough to tell that a header is too wide
    header_index = find_header_row(rows, declared_columns)
    if header_index is None:
        return None
    header = rows[header_index]
    padded = len(header) > 1 and _is_padded(head[records[header_index].line - 1], separator)
    names = tuple(name.lstrip(" ") if padded else name for name in header)
    stray_lines = tuple(records[index].line for index in find_stray_rows(rows, header_index))
    score = _SeparatorScore(
        declared_names=count_declared_names(names, declared_columns),
        has_several_columns=len(names) > 1,
        share_of_rows_as_wide_as_header=_share_with_width(rows[header_index + 1 :], len(names)),
        columns=len(names),
        negated_header_index=-header_index,
    )
    return score, CsvDialect(separator, names, records[header_index].last_line, padded, stray_lines)


def _share_with_width(rows: Sequence[Row], width: int) -> float:
    """Return the share of the non-empty rows that have this many cells, or 1 if there are none."""
    widths = [len(row) for row in rows if row]
    return widths.count(width) / len(widths) if widths else 1


def _is_padded(header_line: str, separator: str) -> bool:
    """Return whether a space follows every separator of the header that comes before a name."""
    names = [name for name in header_line.split(separator, MAX_COLUMNS)[1:] if name.strip()]
    return bool(names) and all(name.startswith(" ") for name in names)
