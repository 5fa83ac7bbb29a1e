"""Compare the share of a batch's rows that are rejected with `maxRejectedPercent`, as a whole and in each window."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from itertools import accumulate

from contract_ops.common.formatting import format_number, pluralize
from contract_ops.contracts.model import Contract, Table
from contract_ops.model.breaches import MAX_UNREPAIRED
from contract_ops.model.results import Result, Status, Window
from contract_ops.rules.results import make_result
from contract_ops.rules.row_level import rejection_rate_rule
from contract_ops.rules.whole_table import describe_scope

_MIN_SHARE_OF_USUAL = Fraction(1, 10)  # a smaller window holds stragglers, or has only just begun


@dataclass(frozen=True)
class Rejections:
    """How many rows there are, and how many of them are rejected."""

    rows: int = 0
    rejected: int = 0

    def __add__(self, other: Rejections) -> Rejections:
        return Rejections(self.rows + other.rows, self.rejected + other.rejected)

    @property
    def percent(self) -> Fraction:
        """The share that is rejected, which is 0 if there are no rows."""
        return Fraction(100 * self.rejected, max(self.rows, 1))

    def __str__(self) -> str:
        return f"{self.rejected:,} of {self.rows:,} rows ({format_number(self.percent)}%) are rejected"


def evaluate_rejection_rate(
    contract: Contract, table: Table, total: Rejections, by_window: Mapping[Window | None, Rejections]
) -> Result:
    """Return the result of the highest rate: that of one of these windows, or that of all the rows."""
    limit = contract.dead_letter.max_rejected_percent if contract.dead_letter else None
    rates = _rate_windows(by_window)
    worst = max(reversed(rates), key=rates.__getitem__, default=None)  # of equals, the newest
    percent, rows, message = total.percent, total.rows, str(total)
    if rates and rates[worst] > percent:
        percent, rows = rates[worst], by_window[worst].rows
        message = _describe_window(worst, by_window[worst], percent)
        if limit is not None and (others := sum(rate > limit for rate in rates.values()) - 1) > 0:
            message += f"; the limit is also exceeded in {pluralize(others, 'more window')}"
        message += f"; in all, {total}"
    rule = rejection_rate_rule(contract, table)
    if limit is None:
        return make_result(rule, "pass", message, percent, rows=rows)
    status: Status = "fail" if percent > limit else "pass"
    return make_result(rule, status, message, percent, rows=rows, expected=f"at most {format_number(limit)}%")


def drop_old_windows(by_window: Mapping[Window | None, Rejections], now: datetime) -> dict[Window | None, Rejections]:
    """Return the counts without the windows that have long been behind the newest rows, repaired or not.

    A whole table is split again and again, and one bad day must not hold it back for good.
    """
    ends = [window.end for window in by_window if window and window.end <= now]
    if not ends:
        return dict(by_window)
    return {
        window: counts for window, counts in by_window.items() if not window or max(ends) - window.end < MAX_UNREPAIRED
    }


def _rate_windows(by_window: Mapping[Window | None, Rejections]) -> dict[Window | None, Fraction]:
    """Return each window's percentage. That of a very small one is taken of a usual window's rows.

    Otherwise one bad row that came late, or the first of a day, would be 100% of its window.
    """
    sizes = [counts.rows for window, counts in by_window.items() if window]
    usual = _find_usual_size(sizes)
    return {
        window: Rejections(usual, counts.rejected).percent
        if counts.rows < usual * _MIN_SHARE_OF_USUAL
        else counts.percent
        for window, counts in by_window.items()
    }


def _find_usual_size(sizes: list[int]) -> int:
    """Return the size of the window that holds the middle row, with windows in order of size, or 0 without any."""
    ordered, half = sorted(sizes), sum(sizes) / 2
    return next((size for size, rows in zip(ordered, accumulate(ordered), strict=True) if rows >= half), 0)


def _describe_window(window: Window | None, counts: Rejections, percent: Fraction) -> str:
    """Say how many of one window's rows are rejected."""
    where = describe_scope(window, None) if window else "in files where no row has a readable time"
    of_usual = "" if percent == counts.percent else f", which is {format_number(percent)}% of a usual window"
    return f"{where}, {counts}{of_usual}"
