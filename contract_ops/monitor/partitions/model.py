"""Describe the partitions of one run, and cut their time into the pieces that are evaluated."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from contract_ops.contracts.model import WindowSpec
from contract_ops.model.results import Window
from contract_ops.rules.windows import window_at, windows_between

_SAME_LENGTH_TOLERANCE = 1 / 8  # months differ in length, and so do days when the clocks change


@dataclass(frozen=True)
class Partition:
    """One partition: a period, a key of a dimension that is not time, or both."""

    key: str
    period: Window | None = None
    label: str | None = None  # what tells it from the other partitions of its period


@dataclass(frozen=True)
class Piece:
    """A period whose rows are evaluated together."""

    period: Window
    is_whole: bool  # whether it has ended and has a whole window's rows, so that limits on a window's size apply


@dataclass(frozen=True)
class PartitionSet:
    """The partitions that one run has written, oldest first."""

    partitions: Sequence[Partition]
    other_labels: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by dimension, those that it left alone

    @property
    def periods(self) -> list[Window]:
        """The distinct periods, oldest first. There are none if the partitions are not by time."""
        return sorted({partition.period for partition in self.partitions if partition.period})

    @property
    def name(self) -> str:
        """The words that name the partitions in a sentence."""
        first, last = self.partitions[0], self.partitions[-1]
        return f"the partition {first.key}" if first is last else f"the partitions {first.key} to {last.key}"

    def narrow_to(self, partition: Partition) -> PartitionSet:
        """Return the set of just one of the partitions."""
        left = sorted({other.label for other in self.partitions if other.label and other.label != partition.label})
        return PartitionSet([partition], {name: [*labels, *left] for name, labels in self.other_labels.items()})

    def cut(self, spec: WindowSpec, now: datetime) -> list[Piece]:
        """Return the pieces of these partitions, oldest first.

        A partition that is as long as a window is one piece, even if it begins at another hour or on another weekday.
        The others are joined, and cut where windows begin.
        """
        like_windows = {period for period in self.periods if _is_as_long_as_window(spec, period)}
        spans = _join_adjacent([period for period in self.periods if period not in like_windows])
        periods = sorted([*like_windows, *(part for span in spans for part in _cut_at_windows(spec, span))])
        has_every_label = not any(self.other_labels.values())
        return [
            Piece(period, has_every_label and period.end <= now and _is_whole(spec, period, like_windows))
            for period in periods
        ]


def _is_whole(spec: WindowSpec, period: Window, like_windows: set[Window]) -> bool:
    """Return whether a period is a window, or a partition of the same length."""
    return period in like_windows or period == window_at(spec, period.start)


def _is_as_long_as_window(spec: WindowSpec, period: Window) -> bool:
    """Return whether a period has about the length of the window in which it begins."""
    window = window_at(spec, period.start)
    return abs((period.end - period.start) / (window.end - window.start) - 1) <= _SAME_LENGTH_TOLERANCE


def _join_adjacent(periods: Sequence[Window]) -> list[Window]:
    """Return sorted periods with each unbroken series of them as one."""
    joined: list[Window] = []
    for period in periods:
        follows_last = bool(joined) and joined[-1].end == period.start
        joined.append(Window(joined.pop().start, period.end) if follows_last else period)
    return joined


def _cut_at_windows(spec: WindowSpec, span: Window) -> Iterator[Window]:
    """Yield the part of a period that lies in each window."""
    for window in windows_between(spec, span.start, span.end):
        yield Window(max(window.start, span.start), min(window.end, span.end))
