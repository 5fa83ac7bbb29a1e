"""Select some rows of a source as they came, each with its `_source` and `_position`, for writing to a file."""

from __future__ import annotations

from pathlib import Path

from contract_ops.boundary import writers
from contract_ops.boundary.dead_letters import escape_formula, escape_header, stored_names, text_sql
from contract_ops.common import sql
from contract_ops.engines.duckdb.relation import FILE, PART, ROW, ROW_POSITION
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.model import ColumnForm, Source, SourceColumn

_FLOAT_TYPES = ("float", "double")
# Those that every format holds exactly. A column of any other type is written as text.
_KEPT_TYPES = (
    *("boolean", "tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger", "ubigint"),
    *(*_FLOAT_TYPES, "decimal", "date", "timestamp", "timestamp_ns", "timestamp with time zone"),
)


def select_source_rows(source: Source, positions: str, destination: Path) -> str:
    """Return a query for the rows whose `ROW_POSITION` is in the table `positions`, in order and with every column."""
    columns_by_part = [dict(zip(stored_names(part), part.columns, strict=True)) for part in source.parts]
    names = {name.lower(): name for columns in columns_by_part for name in columns}
    typed = set() if writers.is_delimited(destination) else _find_typed_columns(columns_by_part)
    selects = []
    for index, (part, columns) in enumerate(zip(source.parts, columns_by_part, strict=True)):
        select_list = [
            f"{index} AS {PART}, {part.file_index_sql} AS {FILE}, {part.row_number_sql} AS {ROW}",
            f"{sql.array(part.labels)}[{part.file_index_sql} + 1] AS _source",
        ]
        for name, column in columns.items():
            value = _typed_sql(column, destination) if name.lower() in typed else text_sql(column)
            select_list.append(f"{value} AS {sql.identifier(name)}")
        selects.append(f"SELECT {', '.join(select_list)} FROM {part.relation}")
    rows = f"({' UNION ALL BY NAME '.join(selects)}) SEMI JOIN {positions} USING ({ROW_POSITION})"
    values = {"_source": "_source", "_position": ROW} | {name: sql.identifier(name) for name in names.values()}
    return f"SELECT {_select_list(values, destination)} FROM {rows} ORDER BY {ROW_POSITION}"


def select_malformed_records(source: Source, destination: Path) -> str:
    """Return a query for the records that could not be read as rows, each with its `_reason` and its text as `_raw`."""
    staged = stage_rows(source, list(source.malformed_records or ()), ["string", "int64", "string", "large_string"])
    values = {"_source": "c0", "_position": "c1", "_reason": "c2", "_raw": "c3"}
    return f"SELECT {_select_list(values, destination)} FROM {staged}"


def _find_typed_columns(columns_by_part: list[dict[str, SourceColumn]]) -> set[str]:
    """Return the lower-case names of the columns that keep their type, as all parts store them in the same one."""
    types: dict[str, set[str | None]] = {}
    for columns in columns_by_part:
        for name, column in columns.items():
            is_kept = column.form is ColumnForm.NATIVE and column.type.id in _KEPT_TYPES
            types.setdefault(name.lower(), set()).add(str(column.type) if is_kept else None)
    return {name for name, found in types.items() if len(found) == 1 and None not in found}


def _typed_sql(column: SourceColumn, destination: Path) -> str:
    """Return SQL for a column in its own type. JSON has no NaN or infinity, and so gets them as text."""
    if column.type.id in _FLOAT_TYPES and not writers.is_parquet(destination):
        return f"CASE WHEN isfinite({column.sql}) THEN to_json({column.sql}) ELSE to_json({text_sql(column)}) END"
    return column.sql


def _select_list(values: dict[str, str], destination: Path) -> str:
    """Return a SELECT list of values by name. In CSV and TSV, neither can be taken for a spreadsheet's formula."""
    if writers.is_delimited(destination):
        values = {escape_header(name): escape_formula(f"CAST({value} AS VARCHAR)") for name, value in values.items()}
    return ", ".join(f"{value} AS {sql.identifier(name)}" for name, value in values.items())
