"""Read spreadsheets. A cell that holds a real number or date is never taken for typed-in text."""

from __future__ import annotations

from datetime import date, datetime, time
from typing import Any

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.common.formatting import join_limited, quote_value, suggest_alternative
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.files.csv import staged_columns
from contract_ops.sources.files.csv_dialect import (
    ABOVE_HEADER_REASON,
    MAX_HEAD_ROWS,
    count_declared_names,
    find_header_row,
    find_stray_rows,
)
from contract_ops.sources.files.excel_errors import find_error_cells
from contract_ops.sources.model import ColumnForm, Source, SourceFile, SourcePart, normalize_name, partition_columns

Sheet = list[list[Any]]  # its rows, with "" for an empty cell

_EMPTY_SHEET_SCORE = -1


def read_excel(source: Source, files: list[SourceFile], object_name: str) -> None:
    """Add one sheet of each workbook to the source as a part."""
    for file in files:
        source.parts.append(_read_part(source, file, _read_sheet(source, file, object_name)))


def _read_part(source: Source, file: SourceFile, sheet: Sheet) -> SourcePart:
    """Stage the rows below a sheet's header as those of a CSV file are, and return them as a part."""
    import pyarrow as pa

    head = _head_as_text(sheet)
    header_index = find_header_row(head, source.declared_columns)
    if header_index is None:
        raise SourceError(f"{file.label} is empty, without even a header; check the sheet")
    for index in find_stray_rows(head, header_index):
        source.add_malformed(file, index + 1, ABOVE_HEADER_REASON, ",".join(head[index]))
    names = tuple(head[header_index])
    numbered_rows = enumerate(sheet[header_index + 1 :], header_index + 2)
    rows = ((0, number, *map(_staged_cell, row)) for number, row in numbered_rows if row.count("") < len(row))
    cell_type = pa.struct([("text", pa.string()), ("typed", pa.bool_())])
    table = stage_rows(source, rows, ["int64", "int64", *[cell_type] * len(names)])
    columns = (*staged_columns(source, table, names, ColumnForm.SHEET), *partition_columns([file], "c0", list(names)))
    return SourcePart(
        relation=table,
        columns=columns,
        labels=(file.label,),
        row_number_sql="c1",
        header=names,
        should_materialize=True,
    )


def _read_sheet(source: Source, file: SourceFile, object_name: str) -> Sheet:
    """Return the sheet that holds the object, with its error cells as text.

    That is the sheet that the reader settings choose, else the one named like the object, else the one whose header has
    the most declared names. Raises SourceError if several have as many.
    """
    sheets = _read_candidate_sheets(file, source.reader.sheet, object_name)
    scores = {name: _score_sheet(sheet, source.declared_columns) for name, sheet in sheets.items()}
    best_score = max(scores.values())
    best = [name for name, score in scores.items() if score == best_score]
    if len(best) > 1 and best_score != _EMPTY_SHEET_SCORE:
        raise SourceError(
            f"{file.label} has several sheets ({join_limited(best)}); set 'sheet' in the server's reader property"
        )
    sheet = sheets[best[0]]
    for row, column, error_text in find_error_cells(file, best[0]):
        sheet[row][column] = error_text
    return sheet


def _read_candidate_sheets(file: SourceFile, wanted: str | int | None, object_name: str) -> dict[str, Sheet]:
    """Return the sheets of a workbook that may hold the object, by name. Raises SourceError if there are none."""
    with require_extra("Excel", "excel"):
        from python_calamine import CalamineError, CalamineWorkbook
    try:
        with CalamineWorkbook.from_path(str(file.path)) as workbook:
            names = _candidate_sheet_names(workbook.sheet_names, wanted, object_name)
            if not names:
                remedy = suggest_alternative(str(wanted), workbook.sheet_names)
                raise SourceError(f"{file.label} has no sheet {quote_value(wanted)}; {remedy}")
            return {name: workbook.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    except CalamineError as error:
        raise SourceError(f"{file.label} cannot be read as a spreadsheet ({error}); save it again as .xlsx") from None


def _candidate_sheet_names(names: list[str], wanted: str | int | None, object_name: str) -> list[str]:
    """Return the `wanted` sheet, by name or else by position; without one, those named like the object, or else all."""
    if wanted is None:
        return [name for name in names if normalize_name(name) == normalize_name(object_name)] or names
    if str(wanted) in names:
        return [str(wanted)]
    return [name for position, name in enumerate(names, 1) if position == wanted]


def _score_sheet(sheet: Sheet, declared_columns: tuple[str, ...]) -> int:
    """Return how many declared names a sheet's header has. An empty sheet scores below any other."""
    head = _head_as_text(sheet)
    header_index = find_header_row(head, declared_columns)
    return _EMPTY_SHEET_SCORE if header_index is None else count_declared_names(head[header_index], declared_columns)


def _head_as_text(sheet: Sheet) -> list[list[str]]:
    """Return the first rows of a sheet as text, among which its header is looked for."""
    return [[_cell_text(value) for value in row] for row in sheet[:MAX_HEAD_ROWS]]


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
