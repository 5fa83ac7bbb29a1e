"""Detect how a CSV file is laid out: its separator, and the names of its columns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from contract_ops.sources.files.csv_records import CsvRecord, parse_records
from contract_ops.sources.files.header import Header, count_declared_names, find_header
from contract_ops.sources.files.row_shapes import Row

SEPARATORS = (",", ";", "\t", "|")
MAX_COLUMNS = 16_384  # as many as a spreadsheet has

_SEPARATORS_RARE_IN_TEXT = frozenset(";\t|")


@dataclass(frozen=True)
class CsvDialect:
    """How a CSV file is laid out: its separator and its header."""

    separator: str
    names: tuple[str, ...]
    header_start: int  # the header's first line, or 0 if there is none
    header_end: int  # lines up to and including the header
    padded: bool  # a space follows each separator
    stray_lines: tuple[int, ...] = ()  # lines above the header that are data, not titles
    looks_like_data: bool = False  # so the header may be none

    @property
    def named_width(self) -> int:
        """The number of columns up to the last one that has a name, or of all columns if none has."""
        return max((index + 1 for index, name in enumerate(self.names) if name.strip()), default=len(self.names))


class _SeparatorScore(NamedTuple):
    """How well a separator fits a file. Higher is better, and earlier fields count for more."""

    declared_names: int
    has_several_columns: bool
    splits_cleanly: bool  # most rows are as wide as the header, and no other separator is left in that
    share_of_rows_as_wide_as_header: float
    has_names: bool
    columns: int
    negated_header_index: int


def detect_dialect(
    head: Sequence[str], declared_columns: Sequence[str], separator: str | None, header_line: int | None = None
) -> CsvDialect | None:
    """Return the dialect that best fits a file's first lines, or None if they have no text.

    With `separator`, no other is tried. With `header_line`, the lines begin at that one, which is the header.
    """
    trials = [
        trial
        for candidate in _candidate_separators(head, separator)
        if (trial := _try_separator(head, declared_columns, candidate, header_line))
    ]
    return max(trials, key=lambda trial: trial[0])[1] if trials else None


def detect_headerless_dialect(head: Sequence[str], declared_width: int, separator: str | None) -> CsvDialect:
    """Return the dialect of a file that has no header. Its names are empty, and as many as most rows have cells."""
    trials = []
    for candidate in _candidate_separators(head, separator):
        _, rows = _split_lines(head, candidate)
        rows = [row for row in rows if any(row)] or [[""]]
        width, row_count = Counter(map(len, rows)).most_common(1)[0]
        score = (
            width > 1 or declared_width == 1,
            _has_no_separator(rows[0]),
            width == declared_width,
            row_count,
            width,
        )
        padded = all(_is_padded(line, candidate) for line in head if line.strip())
        trials.append((score, CsvDialect(candidate, ("",) * width, 0, 0, padded)))
    return max(trials, key=lambda trial: trial[0])[1]


def _candidate_separators(head: Sequence[str], declared: str | None) -> list[str]:
    """Return the declared separator, or else those in the lines and one that is not, as all such give the same rows."""
    if declared:
        return [declared]
    unused = [separator for separator in SEPARATORS if not any(separator in line for line in head)]
    return [separator for separator in SEPARATORS if separator not in unused[1:]]


def _split_lines(head: Sequence[str], separator: str) -> tuple[list[CsvRecord], list[Row]]:
    """Return the records in some lines, and their cells. A line with a bad quote is split at every separator."""
    records = list(parse_records(iter(head), separator))
    rows: list[Row] = []
    for record in records:
        cells = head[record.line - 1].rstrip("\r\n").split(separator) if record.cells is None else record.cells
        rows.append(cells[: MAX_COLUMNS + 1])  # enough to tell that a header is too wide
    return records, rows


def _try_separator(
    head: Sequence[str], declared_columns: Sequence[str], separator: str, header_line: int | None
) -> tuple[_SeparatorScore, CsvDialect] | None:
    """Return how well a separator fits the lines and the dialect that it gives, or None if it finds no header."""
    records, rows = _split_lines(head, separator)
    header = _first_row_as_header(rows, declared_columns) if header_line else find_header(rows, declared_columns)
    if header is None:
        return None
    record, cells = records[header.row_index], rows[header.row_index]
    padded = len(cells) > 1 and _is_padded(head[record.line - 1], separator)
    names = tuple(name.lstrip(" ") if padded else name for name in cells)
    share = _share_with_width(rows[header.row_index + 1 :], len(names))
    score = _SeparatorScore(
        declared_names=header.declared_names,
        has_several_columns=len(names) > 1,
        splits_cleanly=share > 1 / 2 and _has_no_separator(names),
        share_of_rows_as_wide_as_header=share,
        has_names=not header.looks_like_data,
        columns=len(names),
        negated_header_index=-header.row_index,
    )
    skipped_lines = header_line - 1 if header_line else 0
    dialect = CsvDialect(
        separator,
        names,
        header_start=skipped_lines + record.line,
        header_end=skipped_lines + record.last_line,
        padded=padded,
        stray_lines=tuple(records[index].line for index in header.stray_rows),
        looks_like_data=header.looks_like_data,
    )
    return score, dialect


def _first_row_as_header(rows: Sequence[Row], declared_columns: Sequence[str]) -> Header | None:
    """Return the first row as the header whatever it looks like, or None if it is empty."""
    if not (rows and any(map(str.strip, rows[0]))):
        return None
    return Header(0, count_declared_names(rows[0], declared_columns), looks_like_data=False, stray_rows=())


def _has_no_separator(cells: Row) -> bool:
    """Return whether the cells are free of the separators that text seldom holds."""
    return all(map(_SEPARATORS_RARE_IN_TEXT.isdisjoint, cells))


def _share_with_width(rows: Sequence[Row], width: int) -> float:
    """Return the share of the non-empty rows that have this many cells, or 1 if there are none."""
    widths = [len(row) for row in rows if row]
    return widths.count(width) / len(widths) if widths else 1


def _is_padded(line: str, separator: str) -> bool:
    """Return whether a space follows every separator of a line that comes before any text."""
    cells = [cell for cell in line.split(separator, MAX_COLUMNS)[1:] if cell.strip()]
    return bool(cells) and all(cell.startswith(" ") for cell in cells)
