"""Split lines into CSV records."""

from __future__ import annotations

import csv
import re
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from contract_ops.sources.files.text import MAX_LINE_CHARACTERS


class CsvRecord(NamedTuple):
    line: int
    last_line: int
    cells: list[str] | None  # None for a line with a bad quote
    text: str


def parse_records(
    lines: Iterator[str], separator: str, padded: bool = False, first_line: int = 1
) -> Iterator[CsvRecord]:
    """After a bad quote only that line is lost: reading resumes below it."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))
    again: deque[str] = deque()
    taken: list[str] = []

    def feed() -> str | None:
        line = again.popleft() if again else next(lines, None)
        if line is None:
            return None
        taken.append(line)
        return _tightened(line, separator, len(taken) > 1) if '"' in line and separator != " " else line

    reader = csv.reader(iter(feed, None), delimiter=separator, strict=True, skipinitialspace=padded)
    number = first_line
    while True:
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            again.extendleft(reversed(taken[1:]))
            del taken[1:]
            cells = None
            reader = csv.reader(iter(feed, None), reader.dialect)  # the old one may have met the end
        yield CsvRecord(number, number + len(taken) - 1, cells, "".join(taken))
        number += len(taken)
        taken.clear()


def _tightened(line: str, separator: str, in_quotes: bool) -> str:
    """Without the spaces around quoted cells, which DuckDB passes over too."""
    if ' "' not in line and '" ' not in line:
        return line
    opened = '"' * in_quotes
    quoted_cell = rf'(?<![^{re.escape(separator)}]) ?("(?:[^"]++|"")*+(?:"|\Z)) *'
    return re.sub(quoted_cell, r"\1", opened + line).removeprefix(opened)
