"""Read CSV as text. DuckDB reads the tidy files; the rest are read row by row, so that no row vanishes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice

import duckdb

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import pluralize
from contract_ops.sources.arrow_batches import stage_rows
from contract_ops.sources.files import text as textfile
from contract_ops.sources.files.csv_dialect import ABOVE_HEADER, HEAD_ROWS, MAX_COLUMNS, CsvDialect, detect_dialect
from contract_ops.sources.files.csv_records import CsvRecord, parse_records
from contract_ops.sources.model import (
    ColumnForm,
    Source,
    SourceColumn,
    SourceFile,
    SourcePart,
    partition_columns,
    partition_keys,
)

_HEAD_CHARACTERS = 2_000_000
_UNNAMED_KEPT = 100  # columns after the last name; a spreadsheet may pad its rows with thousands


def read_csv(source: Source, files: list[SourceFile]) -> None:
    groups: dict[tuple[CsvDialect, str, bool, tuple[str, ...]], list[SourceFile]] = {}
    for file in files:
        encoding = textfile.encoding_of(file, source.reader.encoding)
        textfile.raise_if_line_too_long(file, encoding)
        if dialect := detect_dialect(_head(file, encoding), source.declared_columns, source.reader.delimiter):
            if len(dialect.names) > MAX_COLUMNS:
                raise SourceError(f"{file.label} is past the limit of {MAX_COLUMNS:,} columns; check its line endings")
            dialect = replace(dialect, names=dialect.names[: _named_width(dialect) + _UNNAMED_KEPT])
            groups.setdefault((dialect, encoding, textfile.is_gzip(file), partition_keys(file)), []).append(file)
    if not groups:
        raise SourceError(f"{source.origin} is empty, without even a header; check the job that writes it")
    for (dialect, encoding, _, _), group in groups.items():
        source.parts.append(_part(source, group, encoding, dialect))


def _named_width(dialect: CsvDialect) -> int:
    return max((i + 1 for i, name in enumerate(dialect.names) if name.strip()), default=len(dialect.names))


def _part(source: Source, files: list[SourceFile], encoding: str, dialect: CsvDialect) -> SourcePart:
    table, row = _stage_tidy(source, files, encoding, dialect) or _stage_by_row(source, files, encoding, dialect)
    named = named_columns(source, table, dialect.names, ColumnForm.TEXT)
    return SourcePart(
        relation=table,
        columns=(*named, *partition_columns(files, "c0", [*dialect.names])),
        labels=tuple(file.label for file in files),
        file_index_sql="c0",
        row_number_sql=row,
        header=dialect.names,
        comma_separated=dialect.separator == "," and len(dialect.names) > 1,
        should_materialize=True,
    )


def named_columns(source: Source, table: str, names: tuple[str, ...], form: ColumnForm) -> Iterator[SourceColumn]:
    """A staged table's columns, after its two for the position. One with no name and no values is mere padding."""
    for index, name in enumerate(names):
        column = f"c{index + 2}"
        if name.strip() or source.connection.execute(f"FROM {table} WHERE {column} IS NOT NULL LIMIT 1").fetchall():
            yield SourceColumn(name if name.strip() else f"column {index + 1}", column, form)


def _head(file: SourceFile, encoding: str) -> list[str]:
    head, size = [], 0
    with textfile.open_text(file, encoding) as text:
        for line in islice(text, HEAD_ROWS):
            head.append(line)
            if (size := size + len(line)) > _HEAD_CHARACTERS:
                break
    return head


def _stage_tidy(source: Source, files: list[SourceFile], encoding: str, dialect: CsvDialect) -> tuple[str, str] | None:
    """The table and the SQL for a row's number, or None if any row needs a closer look."""
    if not encoding.startswith("utf-8") or dialect.padded or dialect.header_end > 1 or len(dialect.names) == 1:
        return None
    if any('"' in name for name in dialect.names):  # DuckDB would take every row for part of a quote left open there
        return None
    columns = [f"c{index + 2}" for index in range(len(dialect.names))]
    try:
        table = source.stage(
            f"""SELECT CAST(file_index AS BIGINT) AS c0, * FROM read_csv(
                {sql.array(sql.escape_glob(str(file.path)) for file in files)},
                auto_detect = false, hive_partitioning = false, header = true, strict_mode = true,
                delim = {sql.literal(dialect.separator)}, quote = '"', escape = '"',
                compression = '{"gzip" if textfile.is_gzip(files[0]) else "none"}',
                columns = {sql.struct(dict.fromkeys(columns, "'VARCHAR'"))})"""
        )
    except (duckdb.InvalidInputException, duckdb.ConversionException):
        return None
    empty = " AND ".join(f"{column} IS NULL" for column in columns)
    header = f"{columns[-1]} IS NOT DISTINCT FROM {sql.literal(dialect.names[-1] or None)}"
    header += f" AND contains(coalesce(c2, ''), {sql.literal(dialect.names[0])})"
    if any(source.connection.execute(f"FROM {table} WHERE {odd} LIMIT 1").fetchall() for odd in (empty, header)):
        source.connection.execute(f"DROP TABLE {table}")
        return None
    counts = dict(source.connection.execute(f"SELECT c0, count(*) FROM {table} GROUP BY c0").fetchall())
    starts = accumulate((counts.get(index, 0) for index in range(len(files))), initial=0)
    return table, f"rowid + 1 - {sql.array(starts)}[c0 + 1]"


def _stage_by_row(source: Source, files: list[SourceFile], encoding: str, dialect: CsvDialect) -> tuple[str, str]:
    rows = (row for index, file in enumerate(files) for row in _rows(source, index, file, encoding, dialect))
    return stage_rows(source, rows, ["int64", "int64", *["string"] * len(dialect.names)]), "c1"


def _rows(
    source: Source, index: int, file: SourceFile, encoding: str, dialect: CsvDialect
) -> Iterator[Sequence[object]]:
    width, named = len(dialect.names), _named_width(dialect)
    for line in dialect.stray_lines:
        source.add_malformed(file, line, ABOVE_HEADER, _head(file, encoding)[line - 1])
    # Bare separators are a row of nulls between rows, and a spreadsheet's padding at the end.
    empty_rows: list[int] = []
    for number, (line, _, cells, text) in enumerate(_body(file, encoding, dialect), 1):
        if cells and width > 1 and not any(cells):
            empty_rows.append(number)
            continue
        yield from ([index, empty, *[None] * width] for empty in empty_rows)
        empty_rows.clear()
        if cells is None:
            source.add_malformed(file, line, "a quote is not closed, or is followed by more text", text)
        elif len(cells) < named or any(cell.strip() for cell in cells[width:]):
            source.add_malformed(file, line, f"{pluralize(len(cells), 'field')}, not {named}", text)
        elif width > 1 and _is_header(cells[:width], dialect):
            source.add_malformed(file, line, "the header again", text)
        else:
            yield [index, number, *(cell or None for cell in cells[:width]), *[None] * (width - len(cells))]


def _is_header(cells: list[str], dialect: CsvDialect) -> bool:
    """As in files that were joined end to end, each perhaps with its byte-order mark."""
    return cells[-1] == dialect.names[-1] and (cells[0].removeprefix("\ufeff"), *cells[1:]) == dialect.names


def _body(file: SourceFile, encoding: str, dialect: CsvDialect) -> Iterator[CsvRecord]:
    """The records below the header, without the empty lines."""
    with textfile.open_text(file, encoding) as text:
        lines = islice(text, dialect.header_end, None)
        for record in parse_records(lines, dialect.separator, dialect.padded, dialect.header_end + 1):
            cells = record.cells
            blank = cells is not None and len(cells) == 1 and len(dialect.names) > 1 and not cells[0].strip()
            if cells != [] and not blank:
                yield record
