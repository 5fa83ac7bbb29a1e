"""Draw a series of numbers as a line of block characters."""

from __future__ import annotations

from collections.abc import Sequence

_BARS = "▁▂▃▄▅▆▇█"
_GAP = "·"


def draw_bars(values: Sequence[float | None], from_zero: bool = False) -> str:
    """Return a bar for each value and a dot for each None. The lowest bar is the lowest value, or 0 if `from_zero`."""
    halves = [value / 2 for value in values if value is not None] or [0]  # so that any difference is finite
    low = min(0, *halves) if from_zero else min(halves)
    height = max(halves) - low or 1
    top = len(_BARS) - 1
    return "".join(_GAP if value is None else _BARS[round((value / 2 - low) / height * top)] for value in values)
