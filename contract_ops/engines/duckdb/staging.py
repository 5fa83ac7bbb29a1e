"""Compute and store a part's typed columns: beside the text of a large CSV file, or else in a new table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from contract_ops.sources.model import ColumnForm, Source, SourcePart, unique_sql_name

_MAX_STEP_CHARACTERS = 30_000  # of SQL; DuckDB sets aside a few kilobytes for each, however few the rows
_MIN_ROWS_PER_FILE_TO_EXTEND = 100_000  # fewer are copied in less time than altering their table takes
_SLOW_SQL = ("lambda ", "translate(")  # worth a copy, as that uses every core and altering a table only one


class StagedColumns(NamedTuple):
    """A temporary table with a part's rows."""

    table: str
    names: dict[str, str]  # of the column that holds each expression; any other is to be computed from the table


def stage_columns(source: Source, part: SourcePart, expressions: Sequence[str]) -> StagedColumns:
    """Store the values of some distinct SQL expressions for each of a part's rows."""
    if _is_worth_extending(source, part, expressions):
        return _extend_table(source, part, expressions)
    return _copy_to_new_table(source, part, expressions)


def _is_worth_extending(source: Source, part: SourcePart, expressions: Sequence[str]) -> bool:
    """Return whether a part is a table of text that takes longer to copy than its values take to cast."""
    is_text = bool(part.columns) and all(column.form is ColumnForm.TEXT for column in part.columns)
    if not is_text or any(slow in expression for expression in expressions for slow in _SLOW_SQL):
        return False
    (rows,) = source.connection.execute(f"SELECT count(*) FROM {part.relation}").fetchall()[0]
    return bool(rows >= _MIN_ROWS_PER_FILE_TO_EXTEND * len(part.labels))


def _extend_table(source: Source, part: SourcePart, expressions: Sequence[str]) -> StagedColumns:
    """Add a column to a part's own table for each expression, unless it costs nothing to compute when it is read."""
    texts = [column.sql for column in part.columns]
    free = {part.file_index_sql, part.row_number_sql, *texts, *(f"({text} IS NULL)" for text in texts)}
    names = {expression: unique_sql_name() for expression in expressions if expression not in free}
    table = part.relation
    for expression, name in names.items():
        (column_type,) = source.connection.sql(f"SELECT {expression} FROM {table}").types
        # Only a change of type can compute a column from others without rewriting them.
        source.connection.execute(f"ALTER TABLE {table} ADD {name} BOOLEAN")
        source.connection.execute(f"ALTER TABLE {table} ALTER {name} TYPE {column_type} USING {expression}")
    return StagedColumns(table, names)


def _copy_to_new_table(source: Source, part: SourcePart, expressions: Sequence[str]) -> StagedColumns:
    """Store every expression in a new table, a few at a time if their SQL is long."""
    names = {expression: f"k{index}" for index, expression in enumerate(expressions)}
    columns = [f"{expression} AS {name}" for expression, name in names.items()]
    steps = list(_split_into_steps(columns)) if part.is_staged_text else [columns]  # a view's rows have no fixed order
    tables = [source.stage(f"SELECT {', '.join(step)} FROM {part.relation}") for step in steps]
    if len(tables) == 1:
        return StagedColumns(tables[0], names)
    joined = source.stage(f"FROM {' POSITIONAL JOIN '.join(tables)}")
    for table in tables:
        source.connection.execute(f"DROP TABLE {table}")
    return StagedColumns(joined, names)


def _split_into_steps(columns: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the columns in groups whose SQL is short enough for one statement."""
    step: list[str] = []
    characters = 0
    for column in columns:
        if step and characters + len(column) > _MAX_STEP_CHARACTERS:
            yield step
            step, characters = [], 0
        step.append(column)
        characters += len(column)
    yield step
