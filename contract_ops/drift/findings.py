"""The causes of drift, the finding that a detector returns, and the scores that a finding needs."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from contract_ops.contracts.model import Severity
from contract_ops.model.observations import DriftState
from contract_ops.model.results import Segment

# Scores are z-scores, in robust sigmas of a statistic's own past forecast errors. The thresholds are high because real
# errors have far heavier tails than normal ones.
MIN_EXPLAINED_SCORE = 5.0  # for a change that one cause accounts for
MIN_UNEXPLAINED_SCORE = 8.0  # storms, sales and holidays move distributions too, so a change with no cause needs more
MAX_NORMAL_SCORE = 2.5  # undoing a cause must bring the statistics back to within this
MAX_REPORTED_SCORE = 1e6  # a statistic that has never varied gives a score that may be infinite

# A tolerance multiplies the two minimum scores above.
TOLERANCE_BY_SENSITIVITY = {"low": 1.6, "normal": 1.0, "high": 0.7}
PERSISTENT_TOLERANCE = 0.6  # applied as well once a finding has persisted, so that it does not flicker out

MAX_SIMILAR_FACTOR = 1.5  # two estimates within this factor of each other are of the same change


class Cause(StrEnum):
    """What a drift finding is attributed to. The values are stored and printed, so they must not change.

    To add a cause, add it here and list its detector in `causes/diagnosis.py`.
    """

    SCALE = "scale"
    SEGMENT_SCALE = "segment_scale"
    OFFSET = "offset"
    SIGN_FLIP = "sign_flip"
    SHIFT = "shift"
    ROUNDING = "rounding"
    STUCK = "stuck"
    PLACEHOLDER = "placeholder"
    TIMEZONE = "timezone"
    NEW_CATEGORY = "new_category"
    CATEGORY_GONE = "category_gone"
    RELABEL = "relabel"
    NULL_JUMP = "null_jump"
    NULL_FILLED = "null_filled"
    SWAP = "swap"
    RELATION = "relation"
    TOTAL_DROP = "total_drop"
    TOTAL_JUMP = "total_jump"
    VOLUME_DROP = "volume_drop"
    VOLUME_JUMP = "volume_jump"
    DUPLICATES = "duplicates"
    METRIC_DROP = "metric_drop"
    METRIC_JUMP = "metric_jump"
    UNEXPLAINED = "unexplained"


_ASPECT_BY_CAUSE: dict[str, str] = {
    Cause.NULL_JUMP: "nulls",
    Cause.NULL_FILLED: "nulls",
    Cause.DUPLICATES: "repeats",
    Cause.RELATION: "relations",
    Cause.TOTAL_DROP: "totals",
    Cause.TOTAL_JUMP: "totals",
}


@dataclass(frozen=True)
class DriftFinding:
    """A change that a detector found in one field, or in a table's rows as a whole.

    It is an error only if the values show what nature does not do. A warning never guesses a unit.
    """

    cause: Cause
    score: float
    observed: str  # follows the field's name in the message: "is 1/100 of its usual size"
    interpretation: str = ""  # follows "consistent with"
    estimate: float | None = None  # the size of the change, such as the factor of a change of scale
    severity: Severity = "warning"
    may_be_natural: bool = False  # whether a holiday, a month's end or a partial load could look like this
    since: datetime | None = None  # the first window of the change, if several were pooled to see it
    segment: Segment | None = None  # the only rows that changed

    @property
    def is_error(self) -> bool:
        """Whether the finding stays until it is fixed or accepted."""
        return self.severity == "error"


def aspect_of(finding: DriftFinding | DriftState) -> tuple[str, Segment | None]:
    """Return the side of a field that a finding is about, such as its values or its nulls, and in which segment.

    A field can have a finding about each aspect at once. One that follows another of the same aspect continues it.
    """
    segment = None if finding.cause == Cause.CATEGORY_GONE else finding.segment
    return _ASPECT_BY_CAUSE.get(finding.cause, "values"), segment


def is_same_change(finding: DriftFinding, state: DriftState) -> bool:
    """Return whether a finding has the cause and the segment of a known one, and about its size."""
    return is_same_kind(finding, state) and are_similar(finding.estimate, state.estimate)


def is_same_kind(finding: DriftFinding, state: DriftState) -> bool:
    """Return whether a finding has the cause and the segment of a known one, as far as that one tells them."""
    if state.ungraded:
        is_same_cause = finding.cause == state.cause or (finding.cause, state.cause) == (Cause.SHIFT, Cause.SCALE)
        return is_same_cause and are_similar(finding.estimate, state.estimate)
    return (finding.cause, finding.segment) == (state.cause, state.segment)


def are_similar(a: float | None, b: float | None) -> bool:
    """Return whether two estimates are equal, or within `MAX_SIMILAR_FACTOR` of each other."""
    return a == b or bool(a and b and 1 / MAX_SIMILAR_FACTOR <= a / b <= MAX_SIMILAR_FACTOR)


def severity_of(is_error: object) -> Severity:
    """Return "error" if the evidence for one holds, and otherwise "warning"."""
    return "error" if is_error else "warning"


def format_percent(share: float) -> str:
    """Format a share as a percentage, with one decimal where it is below 10% and would not round to 0.0%."""
    return f"{100 * share:.0f}%" if share >= 0.095 or share < 0.0005 else f"{100 * share:.1f}%"
