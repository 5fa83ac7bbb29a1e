"""Find a table's header below any title lines, and for CSV the separator that it uses."""

from __future__ import annotations

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from contract_ops.sources.parts import folded

SEPARATORS = (",", ";", "\t", "|")
HEAD_ROWS = 100  # how far down a header is looked for

Row = Sequence[str | None]


@dataclass(frozen=True)
class Dialect:
    separator: str
    names: tuple[str, ...]
    header_end: int  # lines up to and including the header
    padded: bool = False  # a space follows each separator


def header_index(rows: Sequence[Row], declared: Sequence[str]) -> int | None:
    """The first row with the most declared names; failing that, the first that is about as full as most."""
    filled = [sum(bool(cell and cell.strip()) for cell in row) for row in rows]
    if not any(filled):
        return None
    usual = max(Counter(filter(None, filled)).items(), key=lambda item: (item[1], item[0]))[0]
    full = next(index for index, count in enumerate(filled) if count > usual / 2)
    scores = [_named(row, declared) for row in rows]
    best = scores.index(max(scores))
    # One stray match, in a title or among the values, does not outweigh a full row.
    return (
        best
        if scores[best] > 1 or (scores[best] and (len(declared) == 1 or (filled[best] >= usual and best <= full)))
        else full
    )


def _named(row: Row, declared: Sequence[str]) -> int:
    return len({folded(cell) for cell in row if cell} & set(map(folded, declared)))


def detect_dialect(head: Sequence[str], declared: Sequence[str], separator: str | None) -> Dialect | None:
    """None for a file with no text in it."""
    choices = []
    for candidate in (separator,) if separator else SEPARATORS:
        rows, ends = [], []
        for row, end in _rows(head, candidate):
            rows.append(row)
            ends.append(end)
        if (index := header_index(rows, declared)) is not None:
            names = rows[index]
            body = [row for row in rows[index + 1 :] if row]
            agreeing = sum(len(row) == len(names) for row in body) / len(body) if body else 1
            padded = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
            if padded:
                names = next(
                    csv.reader(
                        [line.lstrip() for line in head[ends[index] - 1 :]], delimiter=candidate, skipinitialspace=True
                    )
                )
            dialect = Dialect(candidate, tuple(names), ends[index], padded)
            choices.append(((_named(names, declared), len(names) > 1, agreeing, len(names), -index), dialect))
    return max(choices, key=lambda choice: choice[0])[1] if choices else None


def _rows(head: Sequence[str], separator: str) -> Iterator[tuple[list[str], int]]:
    """Each row with the number of its last line. A line that is no valid row stands alone."""
    start = 0
    while start < len(head):
        reader = csv.reader(head[start:], delimiter=separator, strict=True)
        try:
            row, used = next(reader), reader.line_num
        except csv.Error:
            row, used = head[start].rstrip("\r\n").split(separator), 1
        start += used
        yield row, start
