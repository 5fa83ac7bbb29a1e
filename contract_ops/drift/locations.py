"""Say where a finding about a whole field or table is concentrated, as far as its profiles can tell.

This only describes a finding. It plays no part in detecting one, or in telling it from another.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from contract_ops.drift.baseline import Baseline
from contract_ops.drift.findings import Cause, DriftFinding
from contract_ops.drift.forecast import LONG_TERM_WINDOWS
from contract_ops.drift.label_features import LabelFeatures
from contract_ops.model.breakdowns import Breakdown, Dimension, ValueCounts, format_share
from contract_ops.model.concentration import find_concentration
from contract_ops.model.profiles import WHOLE_TABLE, FloatArray, Profile
from contract_ops.model.results import Segment
from contract_ops.model.segments import MAX_SEGMENTS

MAX_USUAL_PART_OF_NULLS = 0.1  # with no more, all of a window's nulls can stand for the new ones

_RowsByValue = dict[Dimension, dict[str, float]]


class Location(NamedTuple):
    """Where a finding is, and the clause of its message that says so."""

    segment: Segment
    clause: str


class ChangedValues(NamedTuple):
    """The values that mark the rows which a finding is about."""

    nulls: bool = False
    texts: tuple[str, ...] = ()
    numbers: tuple[Decimal, ...] = ()


def locate_in_profiles(finding: DriftFinding, baseline: Baseline) -> Location | None:
    """Return the segment or the hours that account for a change in the number of rows or of nulls, if any do."""
    past = [window.profile for window in baseline.windows_since_change[-LONG_TERM_WINDOWS:]]
    if not past or not finding.estimate:
        return None
    if finding.cause is Cause.NULL_JUMP:
        return _locate_new_nulls(baseline, past)
    if finding.cause in (Cause.VOLUME_DROP, Cause.VOLUME_JUMP) and baseline.path == WHOLE_TABLE:
        return _locate_volume_change(baseline, past, usual_rows=baseline.current.profile.rows / finding.estimate)
    return None


def find_changed_values(finding: DriftFinding, baseline: Baseline) -> ChangedValues | None:
    """Return the values by which a finding's rows can be told from the others, or None if there are none."""
    if baseline.path == WHOLE_TABLE:
        return None
    profile = baseline.profile
    if finding.cause is Cause.NULL_JUMP:
        usual_nulls = _usual_null_share(baseline) * profile.rows
        return ChangedValues(nulls=True) if usual_nulls <= MAX_USUAL_PART_OF_NULLS * profile.nulls else None
    if profile.blurred:
        return None
    if finding.cause in (Cause.NEW_CATEGORY, Cause.RELABEL) and profile.labels:
        return ChangedValues(texts=tuple(LabelFeatures(baseline.without_empty_windows).new_labels))
    if finding.cause in (Cause.PLACEHOLDER, Cause.NULL_FILLED):
        if profile.kind == "label" and profile.labels:
            return ChangedValues(texts=(max(profile.labels, key=profile.labels.__getitem__),))
        if profile.kind == "number" and finding.estimate is not None:
            return ChangedValues(numbers=(Decimal(str(finding.estimate)),))
    return None


def _usual_null_share(baseline: Baseline) -> float:
    """Return a field's median share of nulls in its recent normal windows."""
    profiles = baseline.profiles_since_change[-LONG_TERM_WINDOWS:]
    return float(np.median([profile.nulls / profile.rows for profile in profiles if profile.rows] or [0]))


def _locate_new_nulls(baseline: Baseline, past: Sequence[Profile]) -> Location | None:
    """Locate the nulls that a field has beyond those that each segment usually has."""
    current, profile = baseline.current.profile, baseline.profile
    usual_share = _usual_null_share(baseline)
    if usual_share * profile.rows <= MAX_USUAL_PART_OF_NULLS * profile.nulls:
        usual_share, past = 0, ()  # so that the share is that of the nulls which the data shows
    rows, nulls = _count_by_value(current), _count_nulls_by_label(current, baseline.path)
    past_rows = [_count_by_value(window) for window in past]
    past_nulls = [_count_nulls_by_label(window, baseline.path) for window in past]
    excess = {}
    for dimension, by_label in nulls.items():
        usual_nulls = _add_up(past_nulls, dimension, by_label)
        usual_rows = _add_up(past_rows, dimension, by_label)
        shares = np.divide(
            usual_nulls, usual_rows, out=np.full(len(by_label), usual_share, float), where=usual_rows > 0
        )
        excess[dimension] = {
            label: count - share * rows[dimension][label]
            for (label, count), share in zip(by_label.items(), shares, strict=True)
        }
    new_nulls = profile.nulls - usual_share * profile.rows
    return _locate(rows, excess, current.rows, new_nulls, "the new nulls", "has")


def _locate_volume_change(baseline: Baseline, past: Sequence[Profile], usual_rows: float) -> Location | None:
    """Locate the rows that a table lacks or has gained, against the usual share of each segment and hour."""
    current = baseline.current.profile
    rows = _count_by_value(current, with_hours=not baseline.timeline.is_intraday)
    usual: _RowsByValue = {}
    for dimension in rows:
        known = [(counts, window.rows) for window in past if (counts := _count_by_value(window, True).get(dimension))]
        if all_rows := sum(window_rows for _, window_rows in known):
            values = dict.fromkeys([*rows[dimension], *(value for counts, _ in known for value in counts)])
            totals = _add_up([{dimension: counts} for counts, _ in known], dimension, values)
            usual[dimension] = dict(zip(values, totals * usual_rows / all_rows, strict=True))
    sign = 1 if current.rows > usual_rows else -1
    excess = {
        dimension: {value: sign * (rows[dimension].get(value, 0) - count) for value, count in counts.items()}
        for dimension, counts in usual.items()
    }
    if sign > 0:
        return _locate(rows, excess, current.rows, current.rows - usual_rows, "the extra rows", "now has")
    return _locate(usual, excess, usual_rows, usual_rows - current.rows, "the missing rows", "usually has")


def _locate(
    rows: _RowsByValue, excess: _RowsByValue, all_rows: float, all_excess: float, noun: str, verb: str
) -> Location | None:
    """Return where an estimated number of changed rows is concentrated. `noun` and `verb` word the clause."""
    by_dimension = {}
    for dimension, by_value in excess.items():
        changed = {value: count for value, count in by_value.items() if count >= 1}
        counts = {value: round(count) for value, count in rows[dimension].items() if count}
        by_dimension[dimension] = ValueCounts(counts, {value: round(count) for value, count in changed.items()})
    found = find_concentration(Breakdown(round(all_rows), round(all_excess), by_dimension))
    if not found:
        return None
    share = format_share(found.failing / found.all_failing)
    clause = f"about {share} of {noun} are {found.place}, which {verb} {format_share(found.row_share)} of the rows"
    return Location(found.segment, clause)


def _count_by_value(profile: Profile, with_hours: bool = False) -> _RowsByValue:
    """Return a profile's rows by each label that may be shown, and if asked, by the hour of the day."""
    counts = {
        Dimension("label", path): dict(zip(profile.segments[path].labels, profile.segments[path].rows, strict=True))
        for path in _list_shown_segment_fields(profile)
    }
    clock = profile.fields.get(profile.clock or "")
    if with_hours and profile.clock and clock and not clock.blurred:
        counts[Dimension("time of day", profile.clock)] = {f"{hour:02}": rows for hour, rows in enumerate(clock.hours)}
    return counts


def _count_nulls_by_label(profile: Profile, field_path: str) -> _RowsByValue:
    """Return one field's nulls by each label that may be shown."""
    return {
        Dimension("label", path): dict(zip(profile.segments[path].labels, nulls, strict=True))
        for path in _list_shown_segment_fields(profile)
        if (nulls := profile.segments[path].nulls.get(field_path)) is not None
    }


def _list_shown_segment_fields(profile: Profile) -> Iterator[str]:
    """Yield the paths of the label fields of which a profile has every segment, under its own label."""
    for path, segments in profile.segments.items():
        if not segments.hashed and len(segments.labels) < MAX_SEGMENTS:
            yield path


def _add_up(windows: Sequence[_RowsByValue], dimension: Dimension, values: Mapping[str, object]) -> FloatArray:
    """Return the total count of each of some values over several windows."""
    return np.array([sum(window.get(dimension, {}).get(value, 0) for window in windows) for value in values], float)
