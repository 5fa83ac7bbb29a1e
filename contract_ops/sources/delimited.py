"""Read CSV as text. DuckDB reads the tidy files; the rest are read row by row, so that no row vanishes."""

from __future__ import annotations

import csv
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice

import duckdb

from contract_ops import sql
from contract_ops.errors import SourceError
from contract_ops.sources import textfile
from contract_ops.sources.header import HEAD_ROWS, Dialect, detect_dialect
from contract_ops.sources.parts import Column, File, Form, Part, Source, partition_columns, partition_keys
from contract_ops.sources.staging import stage_rows

_HEAD_CHARACTERS = 2_000_000


def read_csv(source: Source, files: list[File]) -> None:
    csv.field_size_limit(max(csv.field_size_limit(), textfile.MAX_LINE))
    groups: dict[tuple[Dialect, str, bool, tuple[str, ...]], list[File]] = {}
    for file in files:
        encoding = textfile.encoding_of(file, source.reader.encoding)
        if dialect := detect_dialect(_head(file, encoding), source.declared, source.reader.delimiter):
            groups.setdefault((dialect, encoding, textfile.is_gzip(file), partition_keys(file)), []).append(file)
    if not groups:
        raise SourceError(f"{source.origin} is empty, without even a header; check the job that writes it")
    for (dialect, encoding, gzipped, _), group in groups.items():
        tidy = (
            encoding.startswith("utf-8") and not dialect.padded and dialect.header_end == 1 and len(dialect.names) > 1
        )
        staged = _stage_tidy(source, group, dialect, gzipped) if tidy else None
        if staged is None:
            rows = (row for index, file in enumerate(group) for row in _rows(source, index, file, encoding, dialect))
            staged = stage_rows(source, rows, ["int64", "int64", *["string"] * len(dialect.names)]), "c1"
        table, row = staged
        source.parts.append(
            Part(
                relation=table,
                columns=(
                    *named_columns(source, table, dialect.names, Form.TEXT),
                    *partition_columns(group, "c0", [*dialect.names]),
                ),
                labels=tuple(file.label for file in group),
                file="c0",
                row=row,
                comma_separated=dialect.separator == "," and len(dialect.names) > 1,
                slow=True,
            )
        )


def named_columns(source: Source, table: str, names: tuple[str, ...], form: Form) -> Iterator[Column]:
    """A staged table's columns, after its two for the position. One with no name and no values is mere padding."""
    for index, name in enumerate(names):
        column = f"c{index + 2}"
        if name.strip() or source.connection.execute(f"FROM {table} WHERE {column} IS NOT NULL LIMIT 1").fetchone():
            yield Column(name if name.strip() else f"column {index + 1}", column, form)


def _head(file: File, encoding: str) -> list[str]:
    head, size = [], 0
    with textfile.open_text(file, encoding) as text:
        for line in islice(textfile.lines(file, text), HEAD_ROWS):
            head.append(line)
            if (size := size + len(line)) > _HEAD_CHARACTERS:
                break
    return head


def _stage_tidy(source: Source, files: list[File], dialect: Dialect, gzipped: bool) -> tuple[str, str] | None:
    """The table and the SQL for a row's number, or None if any row needs a closer look."""
    columns = [f"c{index + 2}" for index in range(len(dialect.names))]
    try:
        table = source.stage(
            f"""SELECT CAST(file_index AS BIGINT) AS c0, * FROM read_csv(
                {sql.array(sql.exact_path(str(file.path)) for file in files)},
                auto_detect = false, hive_partitioning = false, header = true, strict_mode = true,
                delim = {sql.literal(dialect.separator)}, quote = '"', escape = '"',
                compression = '{"gzip" if gzipped else "none"}',
                columns = {sql.struct(dict.fromkeys(columns, "'VARCHAR'"))})"""
        )
    except (duckdb.InvalidInputException, duckdb.ConversionException):
        return None
    empty = " AND ".join(f"{column} IS NULL" for column in columns)
    found = source.connection.execute(f"SELECT c0, count(*), bool_or({empty}) FROM {table} GROUP BY c0").fetchall()
    if any(has_empty_row for _, _, has_empty_row in found):
        source.connection.execute(f"DROP TABLE {table}")
        return None
    counts = {index: rows for index, rows, _ in found}
    starts = accumulate((counts.get(index, 0) for index in range(len(files))), initial=0)
    return table, f"rowid + 1 - {sql.array(starts)}[c0 + 1]"


def _rows(source: Source, index: int, file: File, encoding: str, dialect: Dialect) -> Iterator[Sequence[object]]:
    width = len(dialect.names)
    named = max((i + 1 for i, name in enumerate(dialect.names) if name.strip()), default=width)
    number = 0
    empty_rows: list[
        int
    ] = []  # bare separators are a row of nulls between rows, and a spreadsheet's padding at the end
    for line, cells in _records(file, encoding, dialect):
        if cells is not None and (not cells or (width > 1 and len(cells) == 1 and not cells[0].strip())):
            continue
        number += 1
        if cells is None:
            source.reject(file, line, "a quote is not closed, or is followed by more text")
        elif width > 1 and not any(cells):
            empty_rows.append(number)
        elif len(cells) < named or any(cell.strip() for cell in cells[width:]):
            source.reject(file, line, f"{len(cells)} fields, not {named}")
        else:
            yield from ([index, empty, *[None] * width] for empty in empty_rows)
            empty_rows.clear()
            yield [index, number, *(cell or None for cell in cells[:width]), *[None] * (width - len(cells))]


def _records(file: File, encoding: str, dialect: Dialect) -> Iterator[tuple[int, list[str] | None]]:
    """Each record with its first line's number. After a bad quote only that line is lost: reading resumes below it."""
    with textfile.open_text(file, encoding) as text:
        fresh = islice(textfile.lines(file, text), dialect.header_end, None)
        again: deque[str] = deque()
        taken: list[str] = []

        def feed() -> str | None:
            line = again.popleft() if again else next(fresh, None)
            if line is not None:
                taken.append(line)
            return line

        number = dialect.header_end + 1
        while True:
            try:
                for cells in csv.reader(
                    iter(feed, None), delimiter=dialect.separator, strict=True, skipinitialspace=dialect.padded
                ):
                    yield number, cells
                    number += len(taken)
                    taken.clear()
                return
            except csv.Error:
                yield number, None
                again.extendleft(reversed(taken[1:]))
                number += 1
                taken.clear()
