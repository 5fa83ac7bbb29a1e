"""Find the label, file or run of hours in which failing rows are concentrated, if there is one.

Every value of every dimension is a candidate, and so is every run of hours or days. One is named if it holds most of
the failing rows, if its rows fail far more often than the others, and if chance cannot explain that. The test is
Fisher's exact one, with a Bonferroni correction for the number of candidates.
"""

from __future__ import annotations

import math
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from contract_ops.common.formatting import format_time, quote_value, truncate
from contract_ops.model.breakdowns import MAX_BREAKDOWN_VALUES, Breakdown, Concentration, Dimension, ValueCounts
from contract_ops.model.results import format_iso

MIN_FAILING_ROWS = 3  # the samples show as many
MIN_SHARE = 0.6  # of the failing rows
MAX_ROW_SHARE = 0.9  # a larger segment narrows nothing down
MIN_RATE_RATIO = 5  # of the segment's failure rate to that of the other rows
# The later of two equal rows is the duplicate, so even duplicates that are spread evenly crowd into late rows.
MIN_RATE_RATIO_OF_LATER_ROWS = 30
MAX_CHANCE = 0.001  # that failures which are spread at random get any segment

_STEPS = {"hour": timedelta(hours=1), "day": timedelta(days=1)}
_UNORDERED = ("label", "file")


class _Candidate(NamedTuple):
    """The likeliest segment of one dimension: its values from `first` to `last`."""

    dimension: Dimension
    first: str
    last: str
    rows: int
    failing: int
    alternatives: int  # the number of segments that it was chosen from


def find_concentration(breakdown: Breakdown, favours_later_rows: bool = False) -> Concentration | None:
    """Return the segment in which the failing rows are most surely concentrated, or None if there is none.

    `favours_later_rows` is for a count of duplicates. Of equally good segments, the earlier dimension's is chosen.
    """
    if not MIN_FAILING_ROWS <= breakdown.failing < breakdown.rows:
        return None
    candidates = [
        _best_value(dimension, counts) if dimension.kind in _UNORDERED else _best_run(dimension, counts, breakdown)
        for dimension, counts in breakdown.by_dimension.items()
        if counts.failing and 0 < len(counts.rows) <= MAX_BREAKDOWN_VALUES
    ]
    # Where the counts are estimates, a segment's may exceed the total.
    candidates = [
        candidate._replace(failing=min(candidate.failing, candidate.rows, breakdown.failing))
        for candidate in candidates
    ]
    log_chances = {
        candidate: _log_tail(candidate, breakdown) + math.log(candidate.alternatives * len(candidates))
        for candidate in candidates
        if _stands_out(candidate, breakdown, favours_later_rows)
    }
    best = min(log_chances, key=log_chances.__getitem__, default=None)
    if best is None or log_chances[best] > math.log(MAX_CHANCE):
        return None
    value, place = _name(best)
    row_share = best.rows / breakdown.rows
    return Concentration(best.dimension.field, value, place, best.failing, breakdown.failing, row_share)


def _best_value(dimension: Dimension, counts: ValueCounts) -> _Candidate:
    """Return the value that has the most failing rows, which is the only one that can hold most of them."""
    value = max(counts.failing, key=counts.failing.__getitem__)
    return _Candidate(dimension, value, value, counts.rows.get(value, 0), counts.failing[value], len(counts.rows))


def _best_run(dimension: Dimension, counts: ValueCounts, breakdown: Breakdown) -> _Candidate:
    """Return the run of hours or days that has the most failing rows above an even spread (Kadane's algorithm)."""

    def excess(run: _Candidate) -> int:
        return run.failing * breakdown.rows - run.rows * breakdown.failing

    alternatives = math.comb(len(counts.rows) + 1, 2)
    runs: list[_Candidate] = []  # the best one that ends at each time
    for time in sorted(counts.rows):
        run = _Candidate(dimension, time, time, counts.rows[time], counts.failing.get(time, 0), alternatives)
        if runs and excess(before := runs[-1]) > 0:
            run = run._replace(first=before.first, rows=before.rows + run.rows, failing=before.failing + run.failing)
        runs.append(run)
    return max(runs, key=excess)


def _stands_out(candidate: _Candidate, breakdown: Breakdown, favours_later_rows: bool) -> bool:
    """Return whether a segment would be worth naming, if it is no accident."""
    other_rows, other_failing = breakdown.rows - candidate.rows, breakdown.failing - candidate.failing
    ratio = MIN_RATE_RATIO_OF_LATER_ROWS if favours_later_rows else MIN_RATE_RATIO
    max_row_share = 0.5 if favours_later_rows and candidate.dimension.kind != "label" else MAX_ROW_SHARE
    return (
        candidate.failing >= MIN_SHARE * breakdown.failing
        and candidate.rows <= max_row_share * breakdown.rows
        and candidate.failing * other_rows >= ratio * other_failing * candidate.rows
    )


def _log_tail(candidate: _Candidate, breakdown: Breakdown) -> float:
    """Return the log of the chance that a segment gets at least its failing rows, if they are spread at random.

    The hypergeometric tail is bounded from above by a geometric series, which is tight this far from the mean.
    """
    rows, failing = candidate.rows, candidate.failing
    other_rows, other_failing = breakdown.rows - rows, breakdown.failing - failing
    log_exactly = _log_choose(rows, failing) + _log_choose(other_rows, other_failing)
    log_exactly -= _log_choose(breakdown.rows, breakdown.failing)
    next_term_ratio = (rows - failing) * other_failing / ((failing + 1) * (other_rows - other_failing + 1))
    return log_exactly - math.log1p(-next_term_ratio)


def _log_choose(total: int, chosen: int) -> float:
    """Return the log of a binomial coefficient."""
    return math.lgamma(total + 1) - math.lgamma(chosen + 1) - math.lgamma(total - chosen + 1)


def _name(candidate: _Candidate) -> tuple[str, str]:
    """Return a segment's value, and the words for where its rows are. A run of times is an ISO 8601 interval."""
    kind, field = candidate.dimension
    if kind == "label":
        return truncate(candidate.first), f"in {field} = {quote_value(candidate.first)}"
    if kind == "file":
        return candidate.first, f"in the file {candidate.first}"
    if kind == "time of day":
        since, until = f"{candidate.first}:00", f"{int(candidate.last) + 1:02}:00"
        return f"{since}/{until}", f"in {field} = {since} to {until}"
    start, last = (datetime.fromisoformat(time).replace(tzinfo=UTC) for time in (candidate.first, candidate.last))
    end = last + _STEPS[kind]
    if kind == "day":
        period = f"{start:%Y-%m-%d}" if start == last else f"{start:%Y-%m-%d} to {last:%Y-%m-%d}"
    else:
        until = f"{end:%H:%M} UTC" if end.date() == start.date() else format_time(end)
        period = f"{start:%Y-%m-%d %H:%M} to {until}"
    return f"{format_iso(start)}/{format_iso(end)}", f"in {field} = {period}"
