"""The general test: any figure of a profile that is far outside all of its own past, whatever the reason."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta

import numpy as np
from numpy.typing import ArrayLike

from contract_ops.common.formatting import format_duration, format_number, quote_value
from contract_ops.drift.baseline import Baseline, remembered
from contract_ops.drift.causes.categories import Labels, shares
from contract_ops.drift.causes.timezone import hour_roots, usual_hours
from contract_ops.drift.findings import RESTORED, DriftFinding, percent
from contract_ops.drift.forecast import DAY, LONG, angle, share_of
from contract_ops.drift.numeric_features import LEVELS, NEGATIVE, QUANTILES, SIZE, Numbers, grain_shares, nonzero
from contract_ops.model.profiles import NUMBER_GRAINS, FieldProfile, FloatArray

FEWEST = 20  # values; fewer have no shape
LEAST_CHANGE = 0.03  # of the rows
WATCHED_LABELS = 12  # the commonest of now, and those of the last window
FAR = 10  # times the whole usual range, beyond either end of it
ARTIFICIAL = 0.5  # multiplies the threshold for what nature hardly does: piles of one value, new digits, new spellings

Departure = tuple[float, str]  # a score, as a part of what its figure needs; and what was seen


def unexplained(departures: Iterator[Departure], baseline: Baseline) -> DriftFinding | None:
    if baseline.now.count < FEWEST:
        return None
    score, seen = max(departures, default=(0.0, ""))
    return DriftFinding("unexplained", score, seen, natural=True) if score >= baseline.unexplained else None


def of_numbers(field: Numbers) -> Iterator[Departure]:
    baseline, profile = field.baseline, field.profile
    yield from _piled(field)
    grains = [f"that are multiples of {format_number(grain)}" for grain in NUMBER_GRAINS]
    history = [grain_shares(each) for each in (*baseline.past, profile)]
    if field.is_counter:
        return
    yield from _shares(baseline, history, grains, ARTIFICIAL, nonzero(profile))
    yield field.strange, "no longer keeps to the values that it has always taken"
    low, high = field.vocabulary.values[[0, -1]]
    reach = FAR * ((high - low) or abs(high))
    far = float(field.now.counts[(field.now.values < low - reach) | (field.now.values > high + reach)].sum())
    if far >= max(3, LEAST_CHANGE * profile.count) and high > low:
        yield (
            baseline.unexplained * (1 + far / profile.count),
            f"has {percent(far / profile.count)} of its values far outside its usual range",
        )
    scores = np.abs(field.band.unprecedented(field.outline))
    if np.abs(field.scores[LEVELS]).max() >= RESTORED:
        edges = np.unique(field.usual.quantile(QUANTILES))
        above = [1 - each.distribution.cdf(edges) for each in (*baseline.past, profile)]
        names = ["above a usual level" if profile.blurred else f"above {format_number(edge)}" for edge in edges]
        yield from _shares(baseline, above, names, together=True)
    if field.usual.counts.max() < field.usual.total / 2:  # otherwise a few rows decide the sizes
        yield scores[SIZE : SIZE + 2].max(), "has values of an unusual mix of sizes"
    for figure, name in enumerate(("below zero", "at zero"), NEGATIVE):
        now, usual = share_of([field.outline[figure], field.band.centre[figure]])
        crossing = figure == NEGATIVE and not usual and abs(field.scores[0]) < baseline.explained  # a first frost
        if abs(now - usual) >= LEAST_CHANGE and not crossing:
            yield scores[figure] / ARTIFICIAL**0.5, _worded(name, now, usual)


def of_labels(field: Labels) -> Iterator[Departure]:
    baseline, profiles = field.baseline, [*field.baseline.past, field.profile]
    forms = _commonest(profiles[-2:], "forms")
    if not field.are_categories or field.new:
        kinds = sorted({form.split()[0] for form in forms})
        history = shares(profiles, forms, "forms")
        by_kind = history @ np.array([[form.split()[0] == kind for kind in kinds] for form in forms])
        yield from _shares(baseline, by_kind, [_KINDS[kind] for kind in kinds], ARTIFICIAL)
        # An identifier that counts up gains a digit one day.
        lengths = [int(form.split()[1]) for form in forms]
        if max(lengths) - min(lengths) > 1:
            yield from _shares(baseline, history, [f"that are {n} characters long" for n in lengths], together=True)
    if field.are_categories and np.median(field.past_novelty or [1]) < 0.5:
        labels = _commonest(profiles[-2:], "labels")
        names = ["at one value" if field.profile.blurred else f"at {quote_value(label)}" for label in labels]
        yield from _shares(baseline, shares(profiles, labels), names, ARTIFICIAL**0.5, together=True)
    else:
        distinct = [(each.distinct or np.nan) / each.count for each in profiles]
        yield from _shares(baseline, distinct, ["that differ from each other"])


def of_times(baseline: Baseline) -> Iterator[Departure]:
    profiles = [*baseline.past, baseline.now]
    units = [f"on a whole {unit}" for unit in ("day", "hour", "minute", "second")]
    if baseline.timeline.step >= DAY / 2 or not baseline.current.windowed:
        yield from _shares(baseline, [np.array(each.grains) / each.count for each in profiles], units, ARTIFICIAL)
        distances = np.linalg.norm(np.array([hour_roots(each) for each in profiles]) - usual_hours(baseline), axis=1)
        past = distances[baseline.first : -1]
        if len(past) > LONG / 4 and distances[-1] > 1.5 * past.max():
            spread = max(past.std(), 0.5 / np.sqrt(baseline.now.count), 0.02) * baseline.thinness
            yield (distances[-1] - np.median(past)) / spread / ARTIFICIAL, "falls in unusual hours of the day"
    if not baseline.now.blurred:
        ends = np.array([each.at.timestamp() for each in (*baseline.windows, baseline.current)])
        ages = ends[:, None] - np.array([_quantiles(each) for each in profiles])
        band = baseline.band(ages[:-1], DAY / 16, baseline.thinness)
        scores = band.unprecedented(ages[-1])
        worst = int(np.abs(scores).argmax())
        moved = format_duration(timedelta(seconds=min(abs(ages[-1, worst] - band.centre[worst]), 1e13)))
        yield abs(scores[worst]), f"has values that are {moved} {'older' if scores[worst] > 0 else 'newer'} than usual"


_KINDS = {
    "padded": "with space around them",
    "digits": "made of digits",
    "upper": "in upper case",
    "lower": "in lower case",
    "mixed": "in mixed case or none",
}


def _shares(
    baseline: Baseline,
    history: ArrayLike,
    names: Sequence[str],
    ease: float = 1.0,
    rows: float | None = None,
    together: bool = False,
) -> Iterator[Departure]:
    """The last row of `history` is the present window's.

    Shares that belong `together` take the widest spread among them: rows that come in bursts can swell any of them.
    """
    every = np.array(history, dtype=float).reshape(-1, len(names))
    past = every[baseline.first : -1]
    if not (np.fmax(every[-1] - np.fmax.reduce(past), np.fmin.reduce(past) - every[-1]) >= LEAST_CHANGE / 2).any():
        return
    band = baseline.shares(every[:-1], baseline.now.count if rows is None else rows)
    if together:
        band = replace(band, spread=np.full_like(band.spread, band.spread.max()))
    scores = np.abs(band.unprecedented(angle(every[-1]))) / baseline.thinness**0.5
    for name, score, now, usual in zip(names, scores, every[-1], share_of(band.centre), strict=True):
        if abs(now - usual) >= LEAST_CHANGE:
            yield float(score / ease), _worded(name, now, usual)


def _worded(trait: str, now: float, usual: float) -> str:
    return f"has {percent(now)} of its values {trait}, against a usual {percent(usual)}"


def _piled(field: Numbers) -> Iterator[Departure]:
    """A cap, a floor or a default: more rows at one value than that value, or any in its place, has had."""
    profiles, baseline = (*field.baseline.past, field.profile), field.baseline
    places = {"highest": -1, "lowest": 0, "commonest": int(field.now.counts.argmax())}
    for index, (name, place) in enumerate(places.items()):
        by_place = _shares(baseline, [_piles(each)[index] for each in profiles], [name], ARTIFICIAL)
        for score, _ in by_place if _piles(field.profile)[index] > _piles(profiles[-2])[index] else ():
            value = field.now.values[place]
            history = [
                each.distribution.counts[each.distribution.values == value].sum() / each.count for each in profiles
            ]
            trait = f"at its {name} value" + ("" if field.profile.blurred else f" of {format_number(value)}")
            yield from ((min(score, other), seen) for other, seen in _shares(baseline, history, [trait], ARTIFICIAL))


@remembered
def _piles(profile: FieldProfile) -> FloatArray:
    counts = profile.distribution.counts
    return np.asarray(np.array([counts[-1], counts[0], counts.max()]) / profile.count)


@remembered
def _quantiles(profile: FieldProfile) -> FloatArray:
    return profile.distribution.quantile([0.1, 0.5, 0.9])


def _commonest(profiles: Sequence[FieldProfile], of: str) -> list[str]:
    return list(dict.fromkeys(name for each in profiles for name in list(getattr(each, of))[:WATCHED_LABELS]))
