"""Read CSV files, with every value as text.

DuckDB reads the tidy files. The rest are read row by row in Python, so that each row is either kept or reported as
malformed. Either way the rows are staged as `cell_table` describes, though only Python stores their numbers.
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
from contract_ops.sources.files.cell_table import CellTable, has_row, positional_names
from contract_ops.sources.files.csv_dialect import (
    MAX_COLUMNS,
    SEPARATORS,
    CsvDialect,
    detect_dialect,
    detect_headerless_dialect,
)
from contract_ops.sources.files.csv_records import CsvRecord, parse_records
from contract_ops.sources.files.header import (
    ABOVE_HEADER_REASON,
    MAX_HEAD_ROWS,
    UnclearHeaderError,
    missing_header_error,
)
from contract_ops.sources.files.repeated_header import REPEATED_HEADER_REASON, HeaderRecognizer
from contract_ops.sources.files.text import file_encoding, is_gzip, open_text, raise_if_line_too_long
from contract_ops.sources.model import ColumnForm, Source, SourceFile, SourcePart, partition_columns

_MAX_HEAD_CHARACTERS = 2_000_000
_FILLER = "".join(SEPARATORS) + ' "\r\n'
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
    """Add CSV files to the source, as one part for each layout. An empty file adds none."""
    files_by_layout: dict[_CsvLayout, list[SourceFile]] = {}
    for file in files:
        if layout := _detect_layout(source, file):
            files_by_layout.setdefault(layout, []).append(file)
    for layout, group in files_by_layout.items():
        source.parts.append(_read_part(source, group, layout))


def _detect_layout(source: Source, file: SourceFile) -> _CsvLayout | None:
    """Return a file's layout, or None if it has no text. Raises SourceError if it is past a limit."""
    encoding = file_encoding(file, source.reader.encoding)
    raise_if_line_too_long(file, encoding)
    if source.reader.header is False:
        dialect = _name_by_position(source, file, encoding)
    else:
        dialect = _name_by_header(source, file, encoding)
    if dialect is None:
        return None
    if len(dialect.names) > MAX_COLUMNS:
        raise SourceError(f"{file.label} is past the limit of {MAX_COLUMNS:,} columns; check its line endings")
    dialect = replace(dialect, names=dialect.names[: dialect.named_width + _MAX_UNNAMED_COLUMNS])
    return _CsvLayout(dialect, encoding, is_gzip(file), file.partition_keys)


def _name_by_header(source: Source, file: SourceFile, encoding: str) -> CsvDialect | None:
    """Return a file's dialect, or None if it has no text. Raises SourceError if it has text but no clear header."""
    header_line = source.reader.header
    head = _read_head(file, encoding, header_line or 1)
    dialect = detect_dialect(head, source.declared_columns, source.reader.delimiter, header_line)
    if dialect is None and _has_cells(file, encoding):
        raise missing_header_error(file.label, "line", header_line)
    if dialect and dialect.looks_like_data:
        raise UnclearHeaderError(file.label, "line", dialect.header_start)
    return dialect


def _name_by_position(source: Source, file: SourceFile, encoding: str) -> CsvDialect | None:
    """Return the dialect of a file that is said to have no header, or None if it has no text.

    A first line of exactly the contract's names is a header all the same, as in a file that `split` wrote.
    """
    if not _has_cells(file, encoding):
        return None
    head = _read_head(file, encoding)
    dialect = detect_headerless_dialect(head, len(source.declared_columns), source.reader.delimiter)
    names = positional_names(source, file, len(dialect.names))
    with_header = detect_dialect(head[:1], names, dialect.separator, header_line=1)
    return with_header if with_header and with_header.names == names else replace(dialect, names=names)


def _has_cells(file: SourceFile, encoding: str) -> bool:
    """Return whether a file holds anything but spaces, separators and quotes."""
    with open_text(file, encoding) as text:
        return any(line.strip(_FILLER) for line in text)


def _read_head(file: SourceFile, encoding: str, first_line: int = 1) -> list[str]:
    """Return a file's first lines from `first_line` on, among which its header is looked for."""
    head = []
    characters = 0
    with open_text(file, encoding) as text:
        for line in islice(text, first_line - 1, first_line - 1 + MAX_HEAD_ROWS):
            head.append(line)
            characters += len(line)
            if characters > _MAX_HEAD_CHARACTERS:
                break
    return head


def _read_part(source: Source, files: list[SourceFile], layout: _CsvLayout) -> SourcePart:
    """Stage the rows of files that share a layout, and return them as a part."""
    names = layout.dialect.names
    cells = CellTable(source, names, ColumnForm.TEXT)
    staged = _stage_with_duckdb(source, files, layout, cells) or _stage_row_by_row(source, files, layout, cells)
    return SourcePart(
        relation=staged.table,
        columns=(*cells.columns(staged.table), *partition_columns(files, "c0", list(names))),
        labels=tuple(file.label for file in files),
        file_index_sql="c0",
        row_number_sql=staged.row_number_sql,
        header_line=layout.dialect.header_start,
        comma_separated=layout.dialect.separator == "," and len(names) > 1,
        should_materialize=True,
    )


def _stage_with_duckdb(
    source: Source, files: list[SourceFile], layout: _CsvLayout, cells: CellTable
) -> _StagedRows | None:
    """Stage tidy files with DuckDB's own reader. Returns None if any row needs a closer look."""
    if cells.has_shared_list or not _can_duckdb_read(layout):
        return None
    aliases = cells.cell_sql
    try:
        table = source.stage(
            f"""SELECT CAST(file_index AS BIGINT) AS c0, * FROM read_csv(
                {sql.array(sql.escape_glob(str(file.path)) for file in files)},
                auto_detect = false, hive_partitioning = false, strict_mode = true,
                header = {sql.literal(layout.dialect.header_end == 1)},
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
        and dialect.header_end <= 1
        and len(dialect.names) > 1
        and not any('"' in name for name in dialect.names)  # it would take every row for part of an open quote
    )


def _has_empty_row_or_header(source: Source, table: str, aliases: list[str], names: tuple[str, ...]) -> bool:
    """Return whether a staged table has a row of only nulls, or one that may be the header again."""
    is_empty = " AND ".join(f"{alias} IS NULL" for alias in aliases)
    may_be_header = HeaderRecognizer(names).may_be_header_sql(aliases)
    return has_row(source, table, is_empty) or has_row(source, table, may_be_header)


def _stage_row_by_row(source: Source, files: list[SourceFile], layout: _CsvLayout, cells: CellTable) -> _StagedRows:
    """Stage files by parsing them in Python."""
    rows = (row for index, file in enumerate(files) for row in _read_rows(source, index, file, layout))
    return _StagedRows(cells.stage(rows), "c1")


def _read_rows(source: Source, file_index: int, file: SourceFile, layout: _CsvLayout) -> Iterator[Sequence[object]]:
    """Yield a file's well-formed rows as they are staged, and report the others to the source."""
    dialect = layout.dialect
    width = len(dialect.names)
    min_width = dialect.named_width
    header = HeaderRecognizer(dialect.names)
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
        elif len(cells) < min_width or any(map(str.strip, cells[width:])):
            source.add_malformed(file, line, f"{pluralize(len(cells), 'field')}, not {min_width}", text)
        elif header.is_header(cells, file.label, "line", line):
            source.add_malformed(file, line, REPEATED_HEADER_REASON, text)
        else:
            yield [file_index, number, *(cell or None for cell in cells[:width]), *[None] * (width - len(cells))]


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
