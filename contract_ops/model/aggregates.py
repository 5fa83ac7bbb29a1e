"""What is measured for `metric` and `reconcile` rules: the values of a contract's own SQL aggregates."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal

from contract_ops.model.results import Window

ALL_ROWS = ""  # the label of the one group of an aggregate that has no `by`
NULL_LABEL = "(null)"  # that of the rows in which the `by` field is null, or of the wrong type


@dataclass(frozen=True)
class Aggregates:
    """An aggregate's value in each group of one window's rows, or of all rows."""

    values: Mapping[str, Decimal | None]  # by label, in order
    rows: Mapping[str, int]  # likewise
    fields: tuple[str, ...] = ()  # the paths of the columns that it reads
    additive: bool = False  # whether it is a sum or a count, which is 0 over no rows
    exact: bool = True  # False for floating point, whose last digits depend on the order of the rows
    private: bool = False  # its values are compared but never shown or stored, and its labels are only numbers
    period: Window | None = None  # for a batch of a windowed object: from its first row's window to its last row's

    @property
    def total_rows(self) -> int:
        """The number of rows in all groups."""
        return sum(self.rows.values())

    @property
    def known_values(self) -> dict[str, Decimal]:
        """The values that are not null, by label."""
        return {label: value for label, value in self.values.items() if value is not None}


@dataclass(frozen=True)
class Reconciliation:
    """The two sides of a `reconcile` rule."""

    own: Aggregates
    other: Aggregates
    is_other_open: bool = False  # whether the other contract is still waiting for late rows of that time

    @property
    def private(self) -> bool:
        """Whether either side is private. Both are then hidden, as one gives the other away."""
        return self.own.private or self.other.private
