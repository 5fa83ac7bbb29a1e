"""Read spreadsheets. A cell that holds a real number or date is never taken for typed-in text."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date, datetime, time
from itertools import takewhile
from typing import Any

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import join_limited, quote_value, suggest_alternative
from contract_ops.sources.files.cell_table import CellTable, positional_names
from contract_ops.sources.files.header import (
    ABOVE_HEADER_REASON,
    MAX_HEAD_ROWS,
    UnclearHeaderError,
    count_declared_names,
    find_header,
    missing_header_error,
)
from contract_ops.sources.files.html_table import read_html_table
from contract_ops.sources.files.repeated_header import REPEATED_HEADER_REASON, HeaderRecognizer
from contract_ops.sources.files.sheet import NumberedRow, Sheet
from contract_ops.sources.files.workbook import open_workbook
from contract_ops.sources.model import ColumnForm, Source, SourceFile, SourcePart, normalize_name, partition_columns

_EMPTY_SHEET_SCORE = -1


def read_workbook(source: Source, file: SourceFile, object_name: str) -> None:
    """Add one sheet of a workbook to the source as a part."""
    source.parts.append(_read_part(source, file, _choose_sheet(source, file, object_name)))


def read_web_page(source: Source, file: SourceFile) -> None:
    """Add the tables of a web page to the source as a part."""
    source.parts.append(_read_part(source, file, read_html_table(file, source.reader.encoding)))


def _read_part(source: Source, file: SourceFile, sheet: Sheet) -> SourcePart:
    """Stage the rows below a sheet's header as those of a CSV file are, and return them as a part."""
    if source.reader.header is False:
        sheet, header_number, names = _name_by_position(source, file, sheet)
    else:
        header_number, names = _read_header(source, file, sheet)
    cells = CellTable(source, names, ColumnForm.SHEET)
    body = _body_rows(source, file, sheet, header_number, names)
    table = cells.stage((0, number, *map(_staged_cell, row)) for number, row in body)
    return SourcePart(
        relation=table,
        columns=(*cells.columns(table, sheet.column_numbers), *partition_columns([file], "c0", list(names))),
        labels=(file.label,),
        row_number_sql="c1",
        header_line=header_number,
        should_materialize=True,
    )


def _body_rows(
    source: Source, file: SourceFile, sheet: Sheet, header_number: int, names: tuple[str, ...]
) -> Iterator[NumberedRow]:
    """Yield the rows below a sheet's header, and report those that repeat it to the source."""
    header = HeaderRecognizer(names)
    for number, row in _filled_rows(sheet):
        if number <= header_number:
            continue
        if header.is_header(row, file.label, "row", number):
            source.add_malformed(file, number, REPEATED_HEADER_REASON, ",".join(map(_cell_text, row)))
        else:
            yield number, row


def _read_header(source: Source, file: SourceFile, sheet: Sheet) -> tuple[int, tuple[str, ...]]:
    """Return the number of a sheet's header and its names, and report the rows of data above it."""
    if number := source.reader.header:
        if names := _row_as_text(sheet, number):
            return number, names
        raise missing_header_error(file.label, "row", number)
    head = _head_as_text(sheet)
    header = find_header(head, source.declared_columns)
    if header is None:
        raise _no_header_error(file, sheet)
    if header.looks_like_data:
        raise UnclearHeaderError(file.label, "row", header.row_index + 1)
    for index in header.stray_rows:
        source.add_malformed(file, index + 1, ABOVE_HEADER_REASON, ",".join(head[index]))
    return header.row_index + 1, tuple(head[header.row_index])


def _no_header_error(file: SourceFile, sheet: Sheet) -> SourceError:
    """Return the error for a sheet whose first rows are empty."""
    if any(_filled_rows(sheet)):
        return missing_header_error(file.label, "row", None)
    return SourceError(f"{file.label} is empty, without even a header; check the sheet")


def _name_by_position(source: Source, file: SourceFile, sheet: Sheet) -> tuple[Sheet, int, tuple[str, ...]]:
    """Return a sheet with a column for each field from column A on, the number of its header or 0, and its names."""
    declared = positional_names(source, file, max(sheet.column_numbers, default=0))
    numbers = sorted({*sheet.column_numbers, *range(1, len(declared) + 1)})

    def read_rows() -> Iterator[NumberedRow]:
        for row_number, row in _filled_rows(sheet):
            values = dict(zip(sheet.column_numbers, row, strict=True))
            yield row_number, [values.get(number, "") for number in numbers]

    padded_sheet = Sheet(numbers, read_rows)
    names = (*declared, *[""] * (len(numbers) - len(declared)))
    return padded_sheet, 1 if _row_as_text(padded_sheet, 1) == names else 0, names


def _choose_sheet(source: Source, file: SourceFile, object_name: str) -> Sheet:
    """Return the sheet that holds the object.

    That is the sheet that the reader settings choose, else the one named like the object, else the one whose header has
    the most declared names. Raises SourceError if several have as many.
    """
    with open_workbook(file) as workbook:
        names = _candidate_sheet_names(workbook.sheet_names, source.reader.sheet, object_name)
        if not names:
            remedy = suggest_alternative(str(source.reader.sheet), workbook.sheet_names)
            raise SourceError(f"{file.label} has no sheet {quote_value(source.reader.sheet)}; {remedy}")
        if len(names) > 1:  # only one is held at a time, at the cost of reading the best one again
            names = [_best_sheet_name(file, {name: _score_sheet(source, workbook.read_sheet(name)) for name in names})]
        sheet = workbook.read_sheet(names[0])
        workbook.raise_if_uncalculated(names[0])
        return sheet


def _best_sheet_name(file: SourceFile, scores: dict[str, int]) -> str:
    """Return the name of the sheet with the highest score. Raises SourceError if several that are not empty have it."""
    best_score = max(scores.values())
    best = [name for name, score in scores.items() if score == best_score]
    if len(best) > 1 and best_score != _EMPTY_SHEET_SCORE:
        raise SourceError(
            f"{file.label} has several sheets ({join_limited(best)}); set 'sheet' in the server's reader property"
        )
    return best[0]


def _candidate_sheet_names(names: list[str], wanted: str | int | None, object_name: str) -> list[str]:
    """Return the `wanted` sheet, by name or else by position; without one, those named like the object, or else all."""
    if wanted is None:
        return [name for name in names if normalize_name(name) == normalize_name(object_name)] or names
    if str(wanted) in names:
        return [str(wanted)]
    return [name for position, name in enumerate(names, 1) if position == wanted]


def _score_sheet(source: Source, sheet: Sheet) -> int:
    """Return how many declared names a sheet's header has. An empty sheet scores below any other."""
    if not any(_filled_rows(sheet)):
        return _EMPTY_SHEET_SCORE
    if source.reader.header is not None:
        return count_declared_names(_row_as_text(sheet, source.reader.header), source.declared_columns)
    header = find_header(_head_as_text(sheet), source.declared_columns)
    return header.declared_names if header else 0


def _filled_rows(sheet: Sheet) -> Iterator[NumberedRow]:
    """Yield the rows that are not empty."""
    return ((number, row) for number, row in sheet.read_rows() if row.count("") < len(row))


def _rows_up_to(sheet: Sheet, last_number: int) -> Iterator[NumberedRow]:
    """Yield the rows that are not empty, as far as a row number."""
    return takewhile(lambda numbered: numbered[0] <= last_number, _filled_rows(sheet))


def _row_as_text(sheet: Sheet, wanted: int) -> tuple[str, ...]:
    """Return the cells of the row with this number as text, or nothing if it is empty."""
    return next((tuple(map(_cell_text, row)) for number, row in _rows_up_to(sheet, wanted) if number == wanted), ())


def _head_as_text(sheet: Sheet) -> list[list[str]]:
    """Return the first rows of a sheet as text, the empty ones too, among which its header is looked for."""
    rows = {number: list(map(_cell_text, row)) for number, row in _rows_up_to(sheet, MAX_HEAD_ROWS)}
    return [rows.get(number, []) for number in range(1, max(rows, default=0) + 1)]


def _staged_cell(value: Any) -> dict[str, object] | None:
    """Return a cell in the form `ColumnForm.SHEET`, or None if it is empty."""
    return None if value == "" else {"text": _cell_text(value), "typed": not isinstance(value, str)}


def _cell_text(value: Any) -> str:
    """Return a cell's value as text, with dates and times in ISO 8601."""
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.15g}"  # a spreadsheet's own precision
    if isinstance(value, datetime):
        return value.isoformat(" ")
    return value.isoformat() if isinstance(value, date | time) else str(value)
