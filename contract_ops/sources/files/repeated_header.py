"""Recognise a header that recurs among a table's rows, as in joined files or in a report with several pages."""

from __future__ import annotations

import re
from collections.abc import Sequence

from contract_ops.common import sql
from contract_ops.common.errors import SourceError
from contract_ops.sources.files.row_shapes import RowShape
from contract_ops.sources.model import normalize_name

REPEATED_HEADER_REASON = "the header again"

_BYTE_ORDER_MARK = "\ufeff"  # each of the joined files may have brought its own
_MIN_NAMES = 2  # a single name may well be a value too


class HeaderRecognizer:
    """Tells whether a row holds a header's names, whatever their case and their outer spaces."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = list(map(_normalize_cell, names))
        self._named_columns = [index for index, name in enumerate(self._names) if name]
        self._distinct_names = set(filter(None, self._names))
        # SQL's `lower` does less than case folding, as to the German sharp s.
        self._spellings = self._distinct_names | {name.strip().lower() for name in names if name.strip()}
        self._outer_columns = self._named_columns[:1] + self._named_columns[-1:]
        has_letters = any(map(str.isalpha, "".join(names)))  # names such as `0,1` may well be a row too
        self._is_recognizable = has_letters and len(self._distinct_names) >= _MIN_NAMES

    def is_header(self, cells: Sequence[object], label: str, noun: str, number: int) -> bool:
        """Return whether a row, which reaches at least to the last name, is the header again.

        Raises SourceError if it is another header, as the rows below it would then be misread.
        """
        if not self._is_recognizable:
            return False
        if self._distinct_names.isdisjoint(_normalize_cell(cells[index]) for index in self._outer_columns):
            return False
        row = [_normalize_cell(cell) for cell in cells[: len(self._names)]]
        row += [""] * (len(self._names) - len(row))
        if row == self._names:
            return True
        is_reordered = sorted(row) == sorted(self._names)
        if is_reordered or self._is_mostly_names(row, cells):
            difference = "the columns in another order" if is_reordered else "other columns"
            problem = f"{label} {noun} {number} is a second header, with {difference}"
            raise SourceError(f"{problem}; save each table as a file of its own")
        return False

    def _is_mostly_names(self, row: Sequence[str], cells: Sequence[object]) -> bool:
        """Return whether at least half of a row's filled cells are names of the header, and the others are words."""
        shared = len(self._distinct_names.intersection(row))
        others = [
            str(cell) for cell, name in zip(cells, row, strict=False) if name and name not in self._distinct_names
        ]
        return shared >= max(_MIN_NAMES, len(others)) and not RowShape(others).value_columns

    def may_be_header_sql(self, cell_sql: Sequence[str]) -> str:
        """Return a condition that any second header meets, and that few other rows do."""
        if not self._is_recognizable:
            return "FALSE"
        padding = sql.literal(f" \t\xa0{_BYTE_ORDER_MARK}")
        names = sorted(self._spellings)
        begins_like_a_name = sql.literal(_beginnings_regex(names))

        def is_name(cell: str) -> str:
            is_listed = sql.in_list(f"lower(trim({cell}, {padding}))", names)
            return f"CASE WHEN regexp_matches({cell}, {begins_like_a_name}) THEN {is_listed} END"

        has_outer_name = " OR ".join(is_name(cell_sql[index]) for index in self._outer_columns)
        row = f"list_transform([{', '.join(cell_sql)}], lambda cell: lower(trim(cell, {padding})))"
        return f"CASE WHEN {has_outer_name} THEN len(list_intersect({row}, {sql.array(names)})) >= {_MIN_NAMES} END"


def _beginnings_regex(names: Sequence[str]) -> str:
    """Return a regular expression for the texts that begin as a name may. Trimming is slow, and this spares most."""
    beginnings = {found[0] for name in names if (found := re.match("[a-z0-9]{1,3}", name))}
    return f"(?i)^(?:{'|'.join(['[^a-z0-9]', *sorted(beginnings)])})"


def _normalize_cell(cell: object) -> str:
    """Return a cell's text in the form in which names are compared."""
    return normalize_name(str(cell).removeprefix(_BYTE_ORDER_MARK))
