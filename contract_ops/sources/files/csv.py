"""Read CSV files, with every value as text.

DuckDB reads the tidy files. The rest are read row by row in Python, so that each row is either kept or reported as
malformed. Either way the rows are staged in a table: c0 is the index of a row's file, and its cells begin at c2. In a
table that Python staged, c1 is the row's number.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice
from typing import NamedTuple

import duckdb

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import pluralize
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.files.csv_dialect import (
    ABOVE_HEADER_REASON,
    MAX_COLUMNS,
    MAX_HEAD_ROWS,
    CsvDialect,
    detect_dialect,
)
from contract_ops.sources.files.csv_records import CsvRecord, parse_records
from contract_ops.sources.files.text import file_encoding, is_gzip, open_text, raise_if_line_too_long
from contract_ops.sources.model import ColumnForm, Source, SourceColumn, SourceFile, SourcePart, partition_columns

_MAX_HEAD_CHARACTERS = 2_000_000
_MAX_UNNAMED_COLUMNS = 100  # that are kept after the last name; a spreadsheet may pad its rows with thousands


class _CsvLayout(NamedTuple):
    """What files must have in common to be read as one part."""

    dialect: CsvDialect
    encoding: str
    gzipped: bool
    partition_keys: tuple[str, ...]


class _StagedRows(NamedTuple):
    """A temporary table of rows, and the SQL for a row's number in its file."""

    table: str
    row_number_sql: str


def read_csv(source: Source, files: list[SourceFile]) -> None:
    """Add CSV files to the source, as one part for each layout. Raises SourceError if all of them are empty."""
    files_by_layout: dict[_CsvLayout, list[SourceFile]] = {}
    for file in files:
        if layout := _detect_layout(source, file):
            files_by_layout.setdefault(layout, []).append(file)
    if not files_by_layout:
        raise SourceError(f"{source.origin} is empty, without even a header; check the job that writes it")
    for layout, group in files_by_layout.items():
        source.parts.append(_read_part(source, group, layout))


def staged_columns(source: Source, table: str, names: tuple[str, ...], form: ColumnForm) -> Iterator[SourceColumn]:
    """Yield a staged table's columns of cells. One with no name and no values is only padding, and is left out."""
    for index, name in enumerate(names):
        alias = _cell_alias(index)
        if name.strip():
            yield SourceColumn(name, alias, form)
        elif _has_row(source, table, f"{alias} IS NOT NULL"):
            yield SourceColumn(f"column {index + 1}", alias, form)


def _cell_alias(index: int) -> str:
    """Return the staged column that holds each row's cell at an index."""
    return f"c{index + 2}"


def _has_row(source: Source, table: str, condition: str) -> bool:
    """Return whether any row of a staged table meets a SQL condition."""
    return bool(source.connection.execute(f"FROM {table} WHERE {condition} LIMIT 1").fetchall())


def _detect_layout(source: Source, file: SourceFile) -> _CsvLayout | None:
    """Return a file's layout, or None if it has no text. Raises SourceError if it is past a limit."""
    encoding = file_encoding(file, source.reader.encoding)
    raise_if_line_too_long(file, encoding)
    dialect = detect_dialect(_read_head(file, encoding), source.declared_columns, source.reader.delimiter)
    if dialect is None:
        return None
    if len(dialect.names) > MAX_COLUMNS:
        raise SourceError(f"{file.label} is past the limit of {MAX_COLUMNS:,} columns; check its line endings")
    dialect = replace(dialect, names=dialect.names[: dialect.named_width + _MAX_UNNAMED_COLUMNS])
    return _CsvLayout(dialect, encoding, is_gzip(file), file.partition_keys)


def _read_head(file: SourceFile, encoding: str) -> list[str]:
    """Return a file's first lines, among which its header is looked for."""
    head = []
    characters = 0
    with open_text(file, encoding) as text:
        for line in islice(text, MAX_HEAD_ROWS):
            head.append(line)
            characters += len(line)
            if characters > _MAX_HEAD_CHARACTERS:
                break
    return head


def _read_part(source: Source, files: list[SourceFile], layout: _CsvLayout) -> SourcePart:
    """Stage the rows of files that share a layout, and return them as a part."""
    names = layout.dialect.names
    staged = _stage_with_duckdb(source, files, layout) or _stage_row_by_row(source, files, layout)
    columns = staged_columns(source, staged.table, names, ColumnForm.TEXT)
    return SourcePart(
        relation=staged.table,
        columns=(*columns, *partition_columns(files, "c0", list(names))),
        labels=tuple(file.label for file in files),
        file_index_sql="c0",
        row_number_sql=staged.row_number_sql,
        header=names,
        comma_separated=layout.dialect.separator == "," and len(names) > 1,
        should_materialize=True,
    )


def _stage_with_duckdb(source: Source, files: list[SourceFile], layout: _CsvLayout) -> _StagedRows | None:
    """Stage tidy files with DuckDB's own reader. Returns None if any row needs a closer look."""
    if not _can_duckdb_read(layout):
        return None
    aliases = [_cell_alias(index) for index in range(len(layout.dialect.names))]
    try:
        table = source.stage(
            f"""SELECT CAST(file_index AS BIGINT) AS c0, * FROM read_csv(
                {sql.array(sql.escape_glob(str(file.path)) for file in files)},
                auto_detect = false, hive_partitioning = false, header = true, strict_mode = true,
                delim = {sql.literal(layout.dialect.separator)}, quote = '"', escape = '"',
                compression = '{"gzip" if layout.gzipped else "none"}',
                columns = {sql.struct(dict.fromkeys(aliases, "'VARCHAR'"))})"""
        )
    except (duckdb.InvalidInputException, duckdb.ConversionException):
        return None
    if _has_empty_row_or_header(source, table, aliases, layout.dialect.names):
        source.connection.execute(f"DROP TABLE {table}")
        return None
    row_counts = dict(source.connection.execute(f"SELECT c0, count(*) FROM {table} GROUP BY c0").fetchall())
    first_row_ids = accumulate((row_counts.get(index, 0) for index in range(len(files))), initial=0)
    return _StagedRows(table, f"rowid + 1 - {sql.array(first_row_ids)}[c0 + 1]")


def _can_duckdb_read(layout: _CsvLayout) -> bool:
    """Return whether DuckDB's reader splits files of this layout as the row-by-row reader does."""
    dialect = layout.dialect
    return (
        layout.encoding.startswith("utf-8")
        and not dialect.padded
        and dialect.header_end == 1
        and len(dialect.names) > 1
        and not any('"' in name for name in dialect.names)  # it would take every row for part of an open quote
    )


def _has_empty_row_or_header(source: Source, table: str, aliases: list[str], names: tuple[str, ...]) -> bool:
    """Return whether a staged table has a row of only nulls, or one that may be the header again."""
    is_empty = " AND ".join(f"{alias} IS NULL" for alias in aliases)
    ends_as_header = f"{aliases[-1]} IS NOT DISTINCT FROM {sql.literal(names[-1] or None)}"
    starts_as_header = f"contains(coalesce({aliases[0]}, ''), {sql.literal(names[0])})"
    return _has_row(source, table, is_empty) or _has_row(source, table, f"{ends_as_header} AND {starts_as_header}")


def _stage_row_by_row(source: Source, files: list[SourceFile], layout: _CsvLayout) -> _StagedRows:
    """Stage files by parsing them in Python."""
    rows = (row for index, file in enumerate(files) for row in _read_rows(source, index, file, layout))
    cell_types = ["string"] * len(layout.dialect.names)
    return _StagedRows(stage_rows(source, rows, ["int64", "int64", *cell_types]), "c1")


def _read_rows(source: Source, file_index: int, file: SourceFile, layout: _CsvLayout) -> Iterator[Sequence[object]]:
    """Yield a file's well-formed rows as they are staged, and report the others to the source."""
    dialect = layout.dialect
    width = len(dialect.names)
    min_width = dialect.named_width
    for line in dialect.stray_lines:
        source.add_malformed(file, line, ABOVE_HEADER_REASON, _read_head(file, layout.encoding)[line - 1])
    # A line of bare separators is a row of nulls if a row follows it, and a spreadsheet's padding at the end.
    pending_empty_rows: list[int] = []
    for number, (line, _, cells, text) in enumerate(_body_records(file, layout), 1):
        if cells and width > 1 and not any(cells):
            pending_empty_rows.append(number)
            continue
        for empty_row in pending_empty_rows:
            yield [file_index, empty_row, *[None] * width]
        pending_empty_rows.clear()
        if cells is None:
            source.add_malformed(file, line, "a quote is not closed, or is followed by more text", text)
        elif reason := _malformed_reason(cells, dialect.names, min_width):
            source.add_malformed(file, line, reason, text)
        else:
            yield [file_index, number, *(cell or None for cell in cells[:width]), *[None] * (width - len(cells))]


def _malformed_reason(cells: list[str], names: tuple[str, ...], min_width: int) -> str | None:
    """Return why a record's cells are not a row under this header, or None if they are."""
    width = len(names)
    if len(cells) < min_width or any(map(str.strip, cells[width:])):
        return f"{pluralize(len(cells), 'field')}, not {min_width}"
    if width > 1 and _repeats_header(cells[:width], names):
        return "the header again"
    return None


def _repeats_header(cells: list[str], names: tuple[str, ...]) -> bool:
    """Return whether a row is the header again, as in files that were concatenated, each perhaps with its BOM."""
    return cells[-1] == names[-1] and (cells[0].removeprefix("\ufeff"), *cells[1:]) == names


def _body_records(file: SourceFile, layout: _CsvLayout) -> Iterator[CsvRecord]:
    """Yield the records below the header, without the empty lines. In a file of one column, spaces are a value."""
    dialect = layout.dialect
    with open_text(file, layout.encoding) as text:
        lines = islice(text, dialect.header_end, None)
        for record in parse_records(lines, dialect.separator, dialect.padded, dialect.header_end + 1):
            cells = record.cells
            is_blank = cells is not None and len(cells) == 1 and len(dialect.names) > 1 and not cells[0].strip()
            if cells != [] and not is_blank:
                yield record
