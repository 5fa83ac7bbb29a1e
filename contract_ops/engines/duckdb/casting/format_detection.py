"""Work out how one part of a source writes numbers and dates: its decimal mark, and whether the day comes first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from contract_ops.contracts.model import NUMERIC_TYPES, Field
from contract_ops.engines.duckdb.casting.datetimes import count_date_orders
from contract_ops.engines.duckdb.casting.expressions import RawValue
from contract_ops.engines.duckdb.casting.numbers import count_decimal_marks
from contract_ops.sources.model import ColumnForm, Source, SourcePart


class FormatDetector:
    """Looks at a part's values to settle what its reader options leave open. Each column is counted at most once."""

    def __init__(self, source: Source, part: SourcePart) -> None:
        self._source = source
        self._part = part
        self.decimal_mark_counts = cache(lambda raw: count_decimal_marks(raw, self.run_aggregates))
        self.date_order_counts = cache(lambda raw: count_date_orders(raw, self.run_aggregates))

    def run_aggregates(self, raw: RawValue, aggregates: list[str]) -> list[Any]:
        """Compute SQL aggregates over all of a raw value's scope. Each is None if there are no values."""
        if not raw.scope:
            return [None] * len(aggregates)
        return list(self._source.connection.execute(f"SELECT {', '.join(aggregates)} FROM {raw.scope}").fetchall()[0])

    def has_value(self, raw: RawValue, predicate: str) -> bool:
        """Return whether a SQL predicate holds anywhere in a raw value's scope. A table's statistics may show it."""
        query = f"SELECT 1 FROM {raw.scope} WHERE {predicate} LIMIT 1"
        return bool(raw.scope and self._source.connection.execute(query).fetchall())

    def detect_decimal_mark(self, raw: RawValue, columns: Mapping[Field, RawValue]) -> str | None:
        """Return a column's decimal mark, or None if nothing shows it.

        The reader option wins; then the column's own values; then the part's other numeric `columns`; then, for a
        comma-separated file, its separator.
        """
        counts = self.decimal_mark_counts(raw)
        if mark := self._source.reader.decimal or counts.evident_mark:
            return mark
        others = _text_columns(columns, NUMERIC_TYPES)
        marks = {self.decimal_mark_counts(other).evident_mark for other in others} - {None}
        if len(marks) == 1:
            return marks.pop()
        return "." if self._part.comma_separated and counts.either == counts.either_with_point else None

    def detect_day_first(self, raw: RawValue, columns: Mapping[Field, RawValue]) -> bool | None:
        """Return whether a column's dates put the day before the month, or None if nothing shows it.

        The reader option wins; then the column's own values; then the part's other date `columns`.
        """
        for day_first in (self._source.reader.day_first, self.date_order_counts(raw).evident_day_first):
            if day_first is not None:
                return day_first
        others = _text_columns(columns, ("date", "timestamp"))
        orders = {self.date_order_counts(other).evident_day_first for other in others} - {None}
        return orders.pop() if len(orders) == 1 else None


def _text_columns(columns: Mapping[Field, RawValue], types: Sequence[str]) -> list[RawValue]:
    """Return the columns of some declared types that show how the part writes such values.

    A native column shows nothing, and nor does a date with a format of its own.
    """
    return [
        raw
        for field, raw in columns.items()
        if field.type in types
        and raw.form is not ColumnForm.NATIVE
        and (field.type in NUMERIC_TYPES or "format" not in field.options)
    ]
