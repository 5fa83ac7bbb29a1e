"""What the detector says, and how sure it must be to say it."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

# Scores are in spreads of a figure's own past errors. Real errors have far heavier tails than normal ones.
EXPLAINED = 5.0  # enough for a change that one cause accounts for
UNEXPLAINED = 8.0  # storms, sales and holidays move shapes too, so a change with no cause needs more, and a record
RESTORED = 2.5  # undoing a cause must bring the figures back to within this

TOLERANCE_BY_SENSITIVITY = {"low": 1.6, "normal": 1.0, "high": 0.7}  # by sensitivity; they multiply the first two
HOLDING = 0.6  # multiplies them again for a finding that has lasted, so that it does not flicker out


@dataclass(frozen=True)
class DriftFinding:
    cause: str
    score: float
    seen: str  # follows the field's name: "is 1/100 of its usual size"
    reading: str = ""  # follows "consistent with"
    estimate: float | None = None
    natural: bool = False  # whether a holiday, a month's end or a partial load could look like this
    since: datetime | None = None  # where earlier windows were pooled to see it


def percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.095 or share < 0.0005 else f"{100 * share:.1f}%"
