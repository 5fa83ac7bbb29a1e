"""Describe a row of text by what its cells look like, which is all that tells a header from the lines around it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum, auto
from functools import cached_property

Row = Sequence[str]

_MAX_JUDGED_CELLS = 200  # of a row; the first ones show what it is
_MAX_KEY_LINE_CELLS = 2  # a key and its value
_YEARS = range(1800, 2201)


class CellKind(Enum):
    """What a cell's text looks like."""

    EMPTY = auto()
    WORDS = auto()
    NUMBER = auto()  # or an amount of money
    TIME = auto()  # a date, a time of day, or both
    IDENTIFIER = auto()  # an e-mail address, a UUID, or a code such as ORD-0001


_CLOCK = r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)? ?(?:[AP]M|Z|UTC|[+-]\d\d:?\d*)?"
_DAY = r"\d{1,4}[./-]\d{1,2}[./-]\d{1,4}|\d{4}-\d\d|\d{1,2}[ -][A-Z]{3,9}[ -]\d{2,4}|[A-Z]{3,9} \d{1,2}, \d{4}"
_PATTERN_BY_KIND = {
    CellKind.TIME: re.compile(rf"(?:{_DAY})(?:[T ]{_CLOCK})?|{_CLOCK}", re.IGNORECASE),
    CellKind.NUMBER: re.compile(r"[-+\u2212(]?[$€£¥]?-?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?[$€£¥%)-]?"),
    CellKind.IDENTIFIER: re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+|[\da-fA-F]{8}-[\da-fA-F-]{27}|[A-Z]+[-_]?\d{3,}"),
}
_MARKED_KEY = re.compile(r"[#*\[](?!\d).*|.*[:=]", re.DOTALL)  # as in `# Site`, `[Data]` or `Account:`


class RowShape:
    """A row's trimmed cells, and what they look like."""

    def __init__(self, row: Row) -> None:
        self.cells = [cell.removeprefix("\ufeff").strip() for cell in row]
        self.filled = len(self.cells) - self.cells.count("")

    @cached_property
    def span(self) -> int:
        """The number of cells up to the last one that is filled."""
        return next((count for count in range(len(self.cells), 0, -1) if self.cells[count - 1]), 0)

    @cached_property
    def kinds(self) -> tuple[CellKind, ...]:
        """The kinds of the first cells, up to the last one that is filled."""
        return tuple(map(_cell_kind, self.cells[: min(self.span, _MAX_JUDGED_CELLS)]))

    @cached_property
    def value_columns(self) -> list[int]:
        """The indexes of the cells that hold a number, a time or an identifier."""
        return [index for index, kind in enumerate(self.kinds) if kind not in (CellKind.EMPTY, CellKind.WORDS)]

    @property
    def first_cell(self) -> str:
        """The first cell that is filled, or an empty text."""
        return next(filter(None, self.cells), "")

    @property
    def starts_with_words(self) -> bool:
        """Whether the first filled cell holds words, as a key or a title does."""
        return _cell_kind(self.first_cell) is CellKind.WORDS

    @property
    def is_key_line(self) -> bool:
        """Whether the row may be a key with its value, such as `Balance,10.00`."""
        return self.starts_with_words and (self.filled <= _MAX_KEY_LINE_CELLS or self.first_cell.endswith(":"))

    @property
    def is_marked(self) -> bool:
        """Whether the row begins with a key, a comment or a section's name that its punctuation shows to be one."""
        return bool(_MARKED_KEY.fullmatch(self.first_cell))

    def kind_at(self, column: int) -> CellKind:
        """Return the kind of one cell."""
        return self.kinds[column] if column < len(self.kinds) else CellKind.EMPTY

    def has_year_at(self, column: int) -> bool:
        """Return whether a cell holds a whole number that may be a year."""
        cell = self.cells[column] if column < len(self.cells) else ""
        return len(cell) == len(str(_YEARS.start)) and cell.isdecimal() and int(cell) in _YEARS


def _cell_kind(cell: str) -> CellKind:
    """Return the kind of a trimmed cell."""
    if not cell:
        return CellKind.EMPTY
    return next((kind for kind, pattern in _PATTERN_BY_KIND.items() if pattern.fullmatch(cell)), CellKind.WORDS)
