"""Decide which steps of a windowed table may stay on its server."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from itertools import groupby

from contract_ops.engines.pushdown import passes_between
from contract_ops.engines.server_side.time_steps import MICROSECOND, Step, StepRange
from contract_ops.engines.timeline import Timeline
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule

_MAX_RANGES = 200  # in one query, as servers limit the depth of an expression


def does_not_exist_yet(window: Window, timeline: Timeline) -> bool:
    """Return whether all of a window lies after `as_of` and before the real time."""
    not_yet = timeline.not_yet
    return not_yet is not None and timeline.all_windows[-1].end <= window.start and window.end <= not_yet[1]


def list_unmeasured_steps(steps: Iterable[Step], timeline: Timeline) -> list[Step]:
    """Return the steps in whose rows no windowed rule is measured."""
    measured = set(timeline.all_windows)

    def is_unmeasured(window: Window) -> bool:
        if window.end <= timeline.windows[-1].end:  # a reconciled batch has one period of several windows
            return window not in measured and not _overlaps_any(window, timeline)
        if not timeline.open_windows:
            return window.start >= timeline.windows[-1].end
        return does_not_exist_yet(window, timeline)

    return [step for step in steps if step.window and is_unmeasured(step.window)]


def list_unsplit_windows(steps: Iterable[Step], timeline: Timeline) -> list[Window]:
    """Return the measured windows, without an open one of which some rows may not exist yet."""
    if timeline.not_yet is None:
        return timeline.all_windows
    first_not_yet = timeline.first_value_from(timeline.not_yet[0] + MICROSECOND)
    split = {step.window for step in steps if step.newest >= first_not_yet}
    return [*timeline.windows, *(window for window in timeline.open_windows if window not in split)]


def keep_passing(steps: Iterable[Step], time_rules: Sequence[Rule]) -> list[Step]:
    """Return the steps whose rows surely pass the rules on the time column, which cover the rows of every age."""
    return [step for step in steps if all(passes_between(rule, step.start, step.newest) for rule in time_rules)]


def join_into_ranges(steps: Sequence[Step], omitted: Collection[int]) -> list[StepRange]:
    """Return, in order, the fewest ranges that hold the omitted steps and no other. If they are many, the largest."""
    runs = [list(run) for is_omitted, run in groupby(steps, lambda step: step.number in omitted) if is_omitted]
    largest = sorted(runs, key=lambda run: -sum(step.digest.rows for step in run))[:_MAX_RANGES]
    return sorted((run[0].number, run[-1].number + 1) for run in largest)


def _overlaps_any(window: Window, timeline: Timeline) -> bool:
    """Return whether a window shares any time with the closed windows that are measured."""
    if window.end <= timeline.windows[0].start:
        return False
    return not any(start <= window.start and window.end <= end for start, end in timeline.gaps)
