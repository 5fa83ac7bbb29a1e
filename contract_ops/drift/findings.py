"""The causes of drift, the finding that a detector returns, and the scores that a finding needs."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

# Scores are z-scores, in robust sigmas of a statistic's own past forecast errors. The thresholds are high because real
# errors have far heavier tails than normal ones.
MIN_EXPLAINED_SCORE = 5.0  # for a change that one cause accounts for
MIN_UNEXPLAINED_SCORE = 8.0  # storms, sales and holidays move distributions too, so a change with no cause needs more
MAX_NORMAL_SCORE = 2.5  # undoing a cause must bring the statistics back to within this

# A tolerance multiplies the two minimum scores above.
TOLERANCE_BY_SENSITIVITY = {"low": 1.6, "normal": 1.0, "high": 0.7}
PERSISTENT_TOLERANCE = 0.6  # applied as well once a finding has persisted, so that it does not flicker out


class Cause(StrEnum):
    """What a drift finding is attributed to. The values are stored and printed, so they must not change.

    To add a cause, add it here and list its detector in `causes/diagnosis.py`.
    """

    SCALE = "scale"
    SEGMENT_SCALE = "segment_scale"
    OFFSET = "offset"
    SIGN_FLIP = "sign_flip"
    ROUNDING = "rounding"
    STUCK = "stuck"
    TIMEZONE = "timezone"
    NEW_CATEGORY = "new_category"
    CATEGORY_GONE = "category_gone"
    RELABEL = "relabel"
    NULL_JUMP = "null_jump"
    NULL_FILLED = "null_filled"
    SWAP = "swap"
    VOLUME_DROP = "volume_drop"
    VOLUME_JUMP = "volume_jump"
    DUPLICATES = "duplicates"
    UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class DriftFinding:
    """A change that a detector found in one field, or in a table's rows as a whole."""

    cause: Cause
    score: float
    observed: str  # follows the field's name in the message: "is 1/100 of its usual size"
    interpretation: str = ""  # follows "consistent with"; empty if no known cause fits
    estimate: float | None = None  # the size of the change, such as the factor of a change of scale
    may_be_natural: bool = False  # whether a holiday, a month's end or a partial load could look like this
    since: datetime | None = None  # the first window of the change, if several were pooled to see it


def format_percent(share: float) -> str:
    """Format a share as a percentage, with one decimal where it is below 10% and would not round to 0.0%."""
    return f"{100 * share:.0f}%" if share >= 0.095 or share < 0.0005 else f"{100 * share:.1f}%"
