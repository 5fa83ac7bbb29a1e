"""Judge a table's profile against its history: find each field's cause, and report one event once."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

import numpy as np

from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS, PERSISTENT_AFTER_WINDOWS, Baseline
from contract_ops.drift.causes import (
    categories,
    linear_transforms,
    nulls,
    precision,
    small_shifts,
    timezone,
    unexplained,
    volume,
)
from contract_ops.drift.causes.categories import Labels
from contract_ops.drift.causes.column_swap import swaps
from contract_ops.drift.findings import DriftFinding
from contract_ops.drift.numeric_features import Numbers
from contract_ops.drift.seasonality import Seasonality
from contract_ops.model.profiles import WHOLE_TABLE, DriftState, Observation

BRIEF = timedelta(days=4)  # a weekly or monthly peak is over within this; a fault that recurs need not be
HOLIDAY = "which a holiday can account for"
OVER_AFTER = 3  # clean windows, after which a finding that had lasted is over
ALIKE = 1.5  # the factor within which two estimates are the same peak


@dataclass(frozen=True)
class DriftOutcome:
    baseline: Baseline
    finding: DriftFinding | None = None
    part_of: str | None = None  # the path whose finding accounts for this one
    excuse: str | None = None  # why the finding is no fault
    mark: DriftState | None = None


def detect_drift(
    current: Observation,
    history: Sequence[Observation],
    paths: Collection[str],
    calendar: Seasonality,
    tolerance: float,
) -> dict[str, DriftOutcome]:
    """By path, for the table and these fields. `history` is oldest first, and holds only what came before."""
    baselines = {path: Baseline.of(path, current, history, calendar, tolerance) for path in (WHOLE_TABLE, *paths)}
    with np.errstate(all="ignore"):  # a figure that does not exist is NaN, and scores 0
        fields = {path: field for path, each in baselines.items() if (field := _values(each))}
        found = {path: finding for path, each in baselines.items() if (finding := _finding(each, fields.get(path)))}
        part_of = {}
        for path, other, finding in swaps(fields, found):
            found[path] = found[other] = finding
            part_of[other] = path
        excuses = {path: _excuse(baselines[path], finding, history) for path, finding in found.items()}
        part_of |= _accounted_for({path: each for path, each in found.items() if path not in part_of})
        return {
            path: _outcome(each, found.get(path), part_of.get(path), excuses.get(part_of.get(path, path)))
            for path, each in baselines.items()
        }


def has_values_to_judge(baseline: Baseline) -> bool:
    return bool(baseline.now.count) and len(baseline.filled.windows) >= MIN_BASELINE_WINDOWS


def _values(baseline: Baseline) -> Numbers | Labels | None:
    if baseline.path == WHOLE_TABLE or not has_values_to_judge(baseline):
        return None
    kind = baseline.now.kind
    return Numbers(baseline.filled) if kind == "number" else Labels(baseline.filled) if kind == "label" else None


def _finding(baseline: Baseline, field: Numbers | Labels | None) -> DriftFinding | None:
    """The first cause that holds, the more specific ones first."""
    if len(baseline.windows) < MIN_BASELINE_WINDOWS:
        return None
    if baseline.path == WHOLE_TABLE:
        return volume.duplicates(baseline) or volume.volume(baseline) or volume.decline(baseline)
    if not baseline.now.rows:
        return None
    found, filled = None, baseline.filled
    if isinstance(field, Numbers):
        found = (
            nulls.placeholder(field)
            or (None if precision.is_ever_constant(filled) else precision.stuck(filled))
            or precision.rounding(field)
            or precision.segment_scale(field)
            or linear_transforms.conversion(field)
            or precision.stuck(filled)
        )
    elif isinstance(field, Labels) and field.are_categories:
        found = (
            categories.relabel(field)
            or precision.stuck(filled)
            or categories.new_category(field)
            or categories.category_gone(field)
        )
    elif baseline.now.kind == "time" and has_values_to_judge(baseline):
        found = timezone.timezone(filled)
    if found and not found.natural:
        return found
    found = nulls.null_jump(baseline) or nulls.null_filled(baseline) or nulls.null_creep(baseline) or found
    if isinstance(field, Numbers):
        return (
            found or small_shifts.pooled_scale(field) or unexplained.unexplained(unexplained.of_numbers(field), filled)
        )
    if isinstance(field, Labels):
        return found or unexplained.unexplained(unexplained.of_labels(field), filled)
    if baseline.now.kind == "time" and has_values_to_judge(baseline):
        return found or unexplained.unexplained(unexplained.of_times(filled), filled)
    return found


def _accounted_for(found: dict[str, DriftFinding]) -> dict[str, str]:
    """Other rows than usual change the mix in every field. So one finding about rows stands for all natural ones."""
    table = found.get(WHOLE_TABLE)
    gone = {path: each.estimate or 0 for path, each in found.items() if each.cause == "category_gone"}
    main = max(gone, key=gone.__getitem__, default=None)
    if table and not (main and table.cause == "volume_drop" and gone[main] >= (1 - (table.estimate or 0)) / 2):
        main = WHOLE_TABLE
    if main is None:
        return {}
    vague = ("category_gone", "unexplained")  # all that a few missing rows can account for
    return {
        path: main for path, each in found.items() if path != main and each.natural and (table or each.cause in vague)
    }


def _excuse(baseline: Baseline, finding: DriftFinding, history: Sequence[Observation]) -> str | None:
    calendar, current = baseline.calendar, baseline.current
    if not finding.natural:
        return None
    if calendar.is_holiday(current):
        return HOLIDAY
    if volume.is_collapse(finding) or (baseline.held and current.at - baseline.held.since >= BRIEF):
        return None

    def happened(windows: Sequence[Observation]) -> bool:
        return any(_was_alike(baseline, finding, each, history) for each in windows)

    if happened(calendar.a_month_before(current, history)):
        return "as at this point of last month"
    if all(happened(calendar.weeks_before(weeks, current, history)) for weeks in (1, 2)):
        return "as at this point of the last two weeks"
    return None


def _was_alike(baseline: Baseline, finding: DriftFinding, then: Observation, history: Sequence[Observation]) -> bool:
    """Whether that window, had it come now, would have had the same finding; and it passed by itself."""
    path = baseline.path
    marks = [
        (each.at, mark)
        for each in history
        if (mark := each.drift_states.get(path)) and mark.since <= then.at <= each.at
    ]
    if (path != WHOLE_TABLE and path not in then.profile.fields) or any(at - mark.since >= BRIEF for at, mark in marks):
        return False
    other = replace(baseline.instead(then), tolerance=baseline.tolerance / 2)
    earlier = _finding(other, _values(other))
    if not earlier or earlier.cause != finding.cause:
        return False
    return _alike(earlier.estimate, finding.estimate) if finding.estimate else _alike(earlier.score, finding.score)


def _alike(a: float | None, b: float | None) -> bool:
    return a == b or bool(a and b and 1 / ALIKE <= a / b <= ALIKE)


def _carried(baseline: Baseline) -> DriftState | None:
    """The mark of a window with no finding. One miss must not teach the baseline a fault that has lasted."""
    held = baseline.held
    if not held or not baseline.is_telling:
        return held
    over = len(baseline.suspects) < PERSISTENT_AFTER_WINDOWS or held.clean + 1 >= OVER_AFTER
    return None if over else replace(held, clean=held.clean + 1)


def _outcome(baseline: Baseline, finding: DriftFinding | None, part_of: str | None, excuse: str | None) -> DriftOutcome:
    current = baseline.current
    earlier = current.drift_states.get(baseline.path)  # from when this window was last judged
    if not finding:
        return DriftOutcome(baseline, mark=earlier if earlier and earlier.accepted else _carried(baseline))
    held = baseline.held
    goes_on = held and (held.cause == finding.cause or not held.clean)
    since = held.since if held and goes_on else finding.since or current.at
    mark = DriftState(finding.cause, since, None if finding.estimate is None else float(finding.estimate))
    if earlier and earlier.accepted and earlier.cause == finding.cause and _alike(earlier.estimate, mark.estimate):
        return DriftOutcome(baseline, finding, excuse="which is accepted as the new normal", mark=earlier)
    if excuse:
        return DriftOutcome(baseline, finding, excuse=excuse, mark=held if excuse == HOLIDAY else None)
    if baseline.path == WHOLE_TABLE and not part_of and volume.is_new_level(baseline, finding):
        excuse = "which has lasted, and is now the normal volume"
    if finding.cause == "timezone" and mark.estimate in (1, -1) and baseline.calendar.clocks_changed_before(since):
        excuse = "as the clocks have just changed"
    return DriftOutcome(baseline, finding, None if excuse else part_of, excuse, replace(mark, accepted=bool(excuse)))
