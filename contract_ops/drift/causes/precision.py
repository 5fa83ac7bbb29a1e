"""Causes that lose a number's detail, or change only some rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from contract_ops.common.formatting import format_number, quote_value
from contract_ops.drift import units
from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS, Baseline
from contract_ops.drift.causes.linear_transforms import UNMISTAKABLE
from contract_ops.drift.findings import RESTORED, DriftFinding, percent
from contract_ops.drift.forecast import angle, median, share_of
from contract_ops.drift.numeric_features import (
    DIVERSITY,
    LEAST_SIZE,
    LEVELS,
    SIZE,
    Numbers,
    grain_of,
    grain_shares,
    nonzero,
)
from contract_ops.model.profiles import NUMBER_GRAINS, FieldProfile

DOMINANT = 0.8  # a value that usually has more of the rows will at times have them all
FEWEST = 12  # values; with fewer, all being alike or round is too often chance
FEWEST_IN_SEGMENT, LEAST_SEGMENT = 5, 0.01  # rows, and their share; a smaller segment may be one odd order
SEGMENT_FACTOR = 20  # segments are small and so erratic: fog takes nine tenths from one airport's visibility
OFTEN_CONSTANT = 2  # a field that has been constant at this many different values is set once per load


def is_ever_constant(baseline: Baseline) -> bool:
    return any(each.distinct == 1 for each in baseline.past)


def stuck(baseline: Baseline) -> DriftFinding | None:
    """For numbers and labels."""
    now = baseline.now
    if now.distinct != 1 or now.count < FEWEST:
        return None
    constants = {_top(each)[0] for each in baseline.past if each.distinct == 1 and each.count >= now.count / 2}
    value = _top(now)[0]
    if value in constants or len(constants) >= OFTEN_CONSTANT or all(each.distinct == 1 for each in baseline.past):
        return None
    if constants:  # it is constant at times, but never at this value: how many rows does any other value reach?
        shares = [_top(each, but=next(iter(constants)))[1] for each in baseline.past]
    else:
        shares = [_top(each)[1] for each in baseline.past]
    score = float(baseline.shares(shares, now.count).score(angle(1))[0])
    if score < baseline.explained * 0.6 or np.median(shares) > DOMINANT:
        return None
    shown = "one value" if now.blurred else quote_value(value) if isinstance(value, str) else format_number(value)
    estimate = None if now.blurred or isinstance(value, str) else value
    return DriftFinding("stuck", score, f"is {shown} in every row", "a default or a frozen feed", estimate)


def rounding(field: Numbers) -> DriftFinding | None:
    grain, rows = grain_of(field.profile), nonzero(field.profile)
    if not grain or rows < FEWEST / 2:
        return None
    history = np.array([grain_shares(each)[NUMBER_GRAINS.index(grain)] for each in field.baseline.past])
    if np.mean(history >= 0.99) > 0.05:
        return None
    band = field.baseline.shares(history, rows)
    score = float(band.score(angle(1))[0])
    moved = np.abs(field.outline - field.band.centre)[LEVELS] - grain
    in_place = np.median(moved / field.band.spread[LEVELS]) < 2 * RESTORED
    if score < field.baseline.explained or not in_place or _multiplied(field):
        return None
    seen = f"holds only multiples of {format_number(grain)}, as {percent(share_of(band.centre)[0])} of its values usually are"
    return DriftFinding("rounding", score, seen, "rounding, or a narrower type", grain)


def _multiplied(field: Numbers) -> bool:
    """Whether small values became round by growing: rounding would have turned them into zeros."""
    grown = field.outline[SIZE] - field.band.centre[SIZE]
    return bool(grown > math.log(UNMISTAKABLE) and abs(field.scores[-1]) < RESTORED)


def segment_scale(field: Numbers) -> DriftFinding | None:
    """One segment's size has moved against the others' by an unmistakable factor."""
    now = field.profile.segments
    labels = [
        label for label, (rows, _) in now.items() if rows >= max(FEWEST_IN_SEGMENT, LEAST_SEGMENT * field.profile.count)
    ]
    if not labels or len(now) < 2 or field.is_counter:
        return None
    last = field.baseline.past[-1]
    if all(abs(_mean(field.profile, label) - _mean(last, label)) < math.log(SEGMENT_FACTOR) / 2 for label in labels):
        return None
    sizes = np.array([[_mean(each, label) for label in now] for each in (*field.settled, field.profile)])
    moved = sizes - np.nan_to_num(median(sizes[None, :-1]), nan=field.band.centre[SIZE])
    rows = np.array([rows for rows, _ in now.values()])
    worst = int(np.argmax(np.abs(moved[-1]) * np.isin(list(now), labels)))
    rest = float(np.average(np.delete(moved[-1], worst), weights=np.delete(rows, worst)))
    grown, past = moved[-1, worst] - rest, moved[:-1, worst][np.isfinite(moved[:-1, worst])]
    noise = np.nan_to_num(field.band.centre[DIVERSITY]) / math.sqrt(rows[worst])
    # A segment with little past may be anything that the field's values are.
    own = past.std() if len(past) >= MIN_BASELINE_WINDOWS / 2 else np.nan_to_num(field.band.centre[DIVERSITY])
    spread = max(own, noise, LEAST_SIZE * 10)
    score = abs(grown) / spread
    if (
        abs(grown) < math.log(SEGMENT_FACTOR)
        or abs(rest) > abs(grown) / 2
        or not score >= field.baseline.explained * 0.8
    ):
        return None
    label = list(now)[worst]
    factor = units.nearest_factor(float(f"{math.exp(min(max(grown, -200), 200)):.3g}"), RESTORED * spread)
    where = "in one segment" if label.startswith("#") else f"in the segment {quote_value(label)}"
    seen = f"is {units.times(factor)} its usual size {where}"
    return DriftFinding("segment_scale", score, seen, f"{units.reading(factor)} for those rows only", factor)


def _mean(profile: FieldProfile, label: str) -> float:
    rows, logs = profile.segments.get(label, (1, np.nan))
    return logs / rows


def _top(profile: FieldProfile, but: object = None) -> tuple[str | float, float]:
    """The commonest value, and its share."""
    values = profile.distribution
    counts: Mapping[Any, float] = profile.labels or dict(
        zip(values.values.tolist(), values.counts.tolist(), strict=True)
    )
    value = max((each for each in counts if each != but), key=counts.__getitem__, default="")
    return value, counts.get(value, 0) / profile.count
