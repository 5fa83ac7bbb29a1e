"""Read a spreadsheet. A cell that holds a real number or date is never taken for typed-in text."""

from __future__ import annotations

from datetime import date, datetime, time
from typing import Any

from contract_ops.common.errors import SourceError, require_extra
from contract_ops.common.formatting import join_limited, quote_value, suggest_alternative
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.files.csv import named_columns
from contract_ops.sources.files.csv_dialect import (
    ABOVE_HEADER,
    HEAD_ROWS,
    count_declared_names,
    find_header_row,
    find_stray_rows,
)
from contract_ops.sources.files.excel_errors import error_cells
from contract_ops.sources.model import ColumnForm, Source, SourceFile, SourcePart, normalize_name, partition_columns

Rows = list[list[Any]]


def read_excel(source: Source, files: list[SourceFile], table: str) -> None:
    import pyarrow as pa

    cell = pa.struct([("text", pa.string()), ("typed", pa.bool_())])
    for file in files:
        rows = _sheet(source, file, table)
        head = _head(rows)
        index = find_header_row(head, source.declared_columns)
        if index is None:
            raise SourceError(f"{file.label} is empty, without even a header; check the sheet")
        for stray in find_stray_rows(head, index):
            source.add_malformed(file, stray + 1, ABOVE_HEADER, ",".join(map(str, head[stray])))
        names = tuple(head[index])
        numbered = enumerate(rows[index + 1 :], index + 2)
        body = ((0, number, *map(_cell, row)) for number, row in numbered if row.count("") < len(row))
        staged = stage_rows(source, body, ["int64", "int64", *[cell] * len(names)])
        columns = (*named_columns(source, staged, names, ColumnForm.SHEET), *partition_columns([file], "c0", [*names]))
        source.parts.append(
            SourcePart(
                relation=staged,
                columns=columns,
                labels=(file.label,),
                row_number_sql="c1",
                header=names,
                should_materialize=True,
            )
        )


def _head(rows: Rows) -> list[list[str]]:
    return [[_text(value) for value in row] for row in rows[:HEAD_ROWS]]


def _sheet(source: Source, file: SourceFile, table: str) -> Rows:
    """The chosen sheet, else the one named like the object, else the only one that could hold it."""
    sheets = _candidates(file, source.reader.sheet, table)
    scores = {name: _score(rows, source.declared_columns) for name, rows in sheets.items()}
    best = [name for name, score in scores.items() if score == max(scores.values())]
    if len(best) > 1 and scores[best[0]] >= 0:
        raise SourceError(
            f"{file.label} has several sheets ({join_limited(best)}); set 'sheet' in the server's reader property"
        )
    rows = sheets[best[0]]
    for row, column, error in error_cells(file, best[0]):
        rows[row][column] = error
    return rows


def _candidates(file: SourceFile, wanted: str | int | None, table: str) -> dict[str, Rows]:
    with require_extra("Excel", "excel"):
        from python_calamine import CalamineError, CalamineWorkbook
    try:
        with CalamineWorkbook.from_path(str(file.path)) as book:
            names = book.sheet_names
            if wanted is None:
                chosen = [name for name in names if normalize_name(name) == normalize_name(table)] or names
            else:
                chosen = [n for n in names if n == str(wanted)] or [n for i, n in enumerate(names, 1) if i == wanted]
            if not chosen:
                raise SourceError(
                    f"{file.label} has no sheet {quote_value(wanted)}; {suggest_alternative(str(wanted), names)}"
                )
            return {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in chosen}
    except CalamineError as error:
        raise SourceError(f"{file.label} cannot be read as a spreadsheet ({error}); save it again as .xlsx") from None


def _score(rows: Rows, declared: tuple[str, ...]) -> int:
    head = _head(rows)
    index = find_header_row(head, declared)
    return -1 if index is None else count_declared_names(head[index], declared)


def _cell(value: Any) -> dict[str, object] | None:
    return None if value == "" else {"text": _text(value), "typed": not isinstance(value, str)}


def _text(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:.15g}"  # a spreadsheet's own precision
    if isinstance(value, datetime):
        return value.isoformat(" ")
    return value.isoformat() if isinstance(value, date | time) else str(value)
