"""Split lines into CSV records, recovering after a bad quote."""

from __future__ import annotations

import importlib.util
import re
from collections import deque
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import NamedTuple

from contract_ops.sources.files.text import MAX_LINE_CHARACTERS


class CsvRecord(NamedTuple):
    """One record, which spans several lines if a quoted cell holds a line break."""

    line: int
    last_line: int
    cells: list[str] | None  # None for a line with a bad quote
    text: str


def parse_records(
    lines: Iterator[str], separator: str, padded: bool = False, first_line: int = 1
) -> Iterator[CsvRecord]:
    """Yield the records in these lines, which are numbered from `first_line`.

    A bad quote costs only its own line: the lines that the parser took after it are parsed again.
    """
    csv = _private_csv_parser()
    lines_to_reparse: deque[str] = deque()
    record_lines: list[str] = []

    def next_line() -> str | None:
        line = lines_to_reparse.popleft() if lines_to_reparse else next(lines, None)
        if line is None:
            return None
        record_lines.append(line)
        if '"' in line and separator != " ":
            return _strip_spaces_around_quotes(line, separator, in_quotes=len(record_lines) > 1)
        return line

    reader = csv.reader(iter(next_line, None), delimiter=separator, strict=True, skipinitialspace=padded)
    line_number = first_line
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            lines_to_reparse.extendleft(reversed(record_lines[1:]))
            del record_lines[1:]
            cells = None
            reader = csv.reader(iter(next_line, None), reader.dialect)  # the old one may have met the end
        yield CsvRecord(line_number, line_number + len(record_lines) - 1, cells, "".join(record_lines))
        line_number += len(record_lines)
        record_lines.clear()


@cache
def _private_csv_parser() -> ModuleType:
    """Return our own instance of the standard library's CSV parser, which accepts a cell as long as a line may be.

    The limit belongs to the module, so setting it on `csv` itself would change it for the whole process.
    """
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    parser = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(parser)
    parser.field_size_limit(MAX_LINE_CHARACTERS)
    return parser


def _strip_spaces_around_quotes(line: str, separator: str, in_quotes: bool) -> str:
    """Remove the spaces around quoted cells, as DuckDB does. With `in_quotes`, the line continues a quoted cell."""
    if ' "' not in line and '" ' not in line:
        return line
    opening_quote = '"' if in_quotes else ""
    quoted_cell = rf'(?<![^{re.escape(separator)}]) ?("(?:[^"]++|"")*+(?:"|\Z)) *'
    return re.sub(quoted_cell, r"\1", opening_quote + line).removeprefix(opening_quote)
