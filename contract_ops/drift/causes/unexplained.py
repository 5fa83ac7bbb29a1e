"""The general test: detect any statistic of a profile that is far outside all of its own past, whatever the reason.

Each kind of field has a list of anomalies to look for. The one with the highest score becomes the finding.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from contract_ops.common.formatting import format_duration, format_number, quote_value
from contract_ops.drift.baseline import Baseline, cached_on_profile
from contract_ops.drift.causes.timezone import hour_roots, hour_roots_sigma, usual_hour_roots
from contract_ops.drift.findings import MAX_NORMAL_SCORE, Cause, DriftFinding, format_percent
from contract_ops.drift.forecast import DAY_SECONDS, MEDIUM_TERM_WINDOWS
from contract_ops.drift.label_features import LabelFeatures, character_class, form_length, form_shares, label_shares
from contract_ops.drift.numeric_features import (
    LOG_MEAN,
    LOG_STD,
    LOWEST_QUANTILE,
    NEGATIVE_SHARE,
    QUANTILE_LEVELS,
    QUANTILES,
    ZERO_SHARE,
    NumericFeatures,
    count_nonzero,
    grain_shares,
)
from contract_ops.drift.shares import arcsine_transform, inverse_arcsine_transform
from contract_ops.model.profiles import NUMBER_GRAINS, FieldProfile, FloatArray

MIN_VALUES = 20  # fewer have no distribution to speak of
MIN_SHARE_CHANGE = 0.03  # of the rows; a smaller change is not worth a warning, however certain it is

# The threshold is lower for patterns that rarely occur naturally. It is multiplied by one of these.
ARTIFICIAL_THRESHOLD_FACTOR = 0.5  # a spike at one value, new digits, new spellings
UNCOMMON_THRESHOLD_FACTOR = ARTIFICIAL_THRESHOLD_FACTOR**0.5  # halfway: another mix of categories, signs or zeros

MIN_OUTLIER_RANGES = 10  # an outlier is this many times the whole usual range beyond either end of it
MIN_OUTLIER_ROWS = 3  # one or two may be typing errors
MAX_WATCHED_LABELS = 12  # the commonest of the current window, and as many of the last normal one
MAX_USUAL_NEW_SHARE = 0.5  # where more rows usually have new labels, such as a load's id, no label has a usual share
MIN_HOURS_DISTANCE_FACTOR = 1.5  # times the furthest that a past window's hours were from the usual ones
MIN_HOURS_DISTANCE_SIGMA = 0.02  # however many rows there are
MIN_AGE_SIGMA_SECONDS = DAY_SECONDS / 16  # so that eight sigmas are half a day, however punctual the feed is
_MAX_SHOWN_SECONDS = 1e13  # a timedelta can hold this

_TRAIT_BY_CHARACTER_CLASS = {
    "padded": "with space around them",
    "digits": "made of digits",
    "upper": "in upper case",
    "lower": "in lower case",
    "mixed": "in mixed case or none",
}


class _Anomaly(NamedTuple):
    """One statistic's departure from its past."""

    score: float  # a z-score, divided by the threshold factor of its pattern
    observed: str


def detect_in_numbers(field: NumericFeatures) -> DriftFinding | None:
    """Detect an unexplained change in a numeric field. In a counter, whose values always move, only a spike counts."""
    anomalies = [_spike_anomalies(field)]
    if not field.is_counter:
        anomalies += [
            _grain_anomalies(field),
            _exact_value_anomalies(field),
            _quantile_anomalies(field),
            _magnitude_anomalies(field),
            _sign_anomalies(field),
        ]
    return _worst_as_finding(field.baseline, chain(*anomalies))


def detect_in_labels(field: LabelFeatures) -> DriftFinding | None:
    """Detect an unexplained change in the spelling or the frequencies of a field's labels."""
    return _worst_as_finding(field.baseline, chain(_form_anomalies(field), _frequency_anomalies(field)))


def detect_in_times(baseline: Baseline) -> DriftFinding | None:
    """Detect an unexplained change in the precision, the hours of the day or the age of timestamps."""
    anomalies = []
    if not (baseline.current.windowed and baseline.timeline.is_intraday):
        anomalies += [_time_grain_anomalies(baseline), _hour_of_day_anomalies(baseline)]
    if not baseline.profile.blurred:
        anomalies.append(_age_anomalies(baseline))
    return _worst_as_finding(baseline, chain(*anomalies))


def _worst_as_finding(baseline: Baseline, anomalies: Iterable[_Anomaly]) -> DriftFinding | None:
    """Return the anomaly with the highest score as a finding, if that reaches the threshold."""
    if baseline.profile.count < MIN_VALUES:
        return None
    worst = max(anomalies, default=None)
    if worst and worst.score >= baseline.unexplained_threshold:
        return DriftFinding(Cause.UNEXPLAINED, worst.score, worst.observed, may_be_natural=True)
    return None


def _spike_anomalies(field: NumericFeatures) -> Iterator[_Anomaly]:
    """Look for a cap, a floor or a default: more rows at the highest, the lowest or the commonest value.

    The share must be unusual both for that position and for that exact value, and the lower of the two scores counts.
    """
    baseline = field.baseline
    profiles = _all_profiles(baseline)
    positions = {"highest": -1, "lowest": 0, "commonest": int(field.distribution.counts.argmax())}
    for index, (name, position) in enumerate(positions.items()):
        position_shares = [_spike_shares(profile)[index] for profile in profiles]
        if position_shares[-1] <= position_shares[-2]:
            continue
        for by_position in _share_anomalies(baseline, position_shares, [name], ARTIFICIAL_THRESHOLD_FACTOR):
            value = field.distribution.values[position]
            value_shares = [_share_at_value(profile, value) for profile in profiles]
            trait = f"at its {name} value" + ("" if field.profile.blurred else f" of {format_number(value)}")
            for by_value in _share_anomalies(baseline, value_shares, [trait], ARTIFICIAL_THRESHOLD_FACTOR):
                yield _Anomaly(min(by_position.score, by_value.score), by_value.observed)


def _grain_anomalies(field: NumericFeatures) -> Iterator[_Anomaly]:
    """Look for more or fewer round numbers than usual."""
    traits = [f"that are multiples of {format_number(grain)}" for grain in NUMBER_GRAINS]
    shares = [grain_shares(profile) for profile in _all_profiles(field.baseline)]
    rows = count_nonzero(field.profile)
    yield from _share_anomalies(field.baseline, shares, traits, ARTIFICIAL_THRESHOLD_FACTOR, rows=rows)


def _exact_value_anomalies(field: NumericFeatures) -> Iterator[_Anomaly]:
    """Look for values that the field does not take: between its known ones, or far outside their range."""
    yield _Anomaly(field.novelty_score, "no longer keeps to the values that it has always taken")
    low, high = field.known_values.values[[0, -1]]
    margin = MIN_OUTLIER_RANGES * (high - low)
    values = field.distribution.values
    outliers = float(field.distribution.counts[(values < low - margin) | (values > high + margin)].sum())
    if high > low and outliers >= max(MIN_OUTLIER_ROWS, MIN_SHARE_CHANGE * field.profile.count):
        share = outliers / field.profile.count
        score = field.baseline.unexplained_threshold * (1 + share)
        yield _Anomaly(score, f"has {format_percent(share)} of its values far outside its usual range")


def _quantile_anomalies(field: NumericFeatures) -> Iterator[_Anomaly]:
    """Look for an unusual share of values above one of the usual quantiles, if any quantile has moved."""
    if np.abs(field.z_scores[QUANTILES]).max() < MAX_NORMAL_SCORE:
        return
    edges = np.unique(field.usual_distribution.quantile(QUANTILE_LEVELS))
    shares = [1 - profile.distribution.cdf(edges) for profile in _all_profiles(field.baseline)]
    traits = ["above a usual level" if field.profile.blurred else f"above {format_number(edge)}" for edge in edges]
    yield from _share_anomalies(field.baseline, shares, traits, use_widest_sigma=True)


def _magnitude_anomalies(field: NumericFeatures) -> Iterator[_Anomaly]:
    """Look for an unusual mean or standard deviation of log|x|.

    Where one value has half of the rows this is left out, as a few rows would decide it.
    """
    usual = field.usual_distribution
    if usual.counts.max() < usual.total / 2:
        scores = np.abs(field.interval.unprecedented_z_score(field.statistics))
        yield _Anomaly(scores[[LOG_MEAN, LOG_STD]].max(), "has values of an unusual mix of sizes")


def _sign_anomalies(field: NumericFeatures) -> Iterator[_Anomaly]:
    """Look for an unusual share of negative values or of zeros.

    The first negative values are no anomaly if the lowest quantile has only drifted across zero, as in a first frost.
    """
    scores = np.abs(field.interval.unprecedented_z_score(field.statistics))
    is_low_end_normal = abs(field.z_scores[LOWEST_QUANTILE]) < field.baseline.threshold
    for statistic, trait in ((NEGATIVE_SHARE, "below zero"), (ZERO_SHARE, "at zero")):
        current, usual = inverse_arcsine_transform([field.statistics[statistic], field.interval.centre[statistic]])
        has_drifted_across_zero = statistic == NEGATIVE_SHARE and not usual and is_low_end_normal
        if abs(current - usual) >= MIN_SHARE_CHANGE and not has_drifted_across_zero:
            yield _Anomaly(scores[statistic] / UNCOMMON_THRESHOLD_FACTOR, _describe_share(trait, current, usual))


def _form_anomalies(field: LabelFeatures) -> Iterator[_Anomaly]:
    """Look for labels with unusual kinds of characters, or of unusual lengths, unless all are known categories."""
    if field.is_categorical and not field.new_labels:
        return
    baseline = field.baseline
    profiles = _all_profiles(baseline)
    forms = _watched_keys(profiles[-2].forms, profiles[-1].forms)
    shares = form_shares(profiles, forms)

    classes = sorted(set(map(character_class, forms)))
    membership = np.array([[character_class(form) == name for name in classes] for form in forms])
    traits = [_TRAIT_BY_CHARACTER_CLASS[name] for name in classes]
    yield from _share_anomalies(baseline, shares @ membership, traits, ARTIFICIAL_THRESHOLD_FACTOR)

    lengths = list(map(form_length, forms))
    if max(lengths) - min(lengths) > 1:  # an identifier that counts up gains a digit one day
        traits = [f"that are {length} characters long" for length in lengths]
        yield from _share_anomalies(baseline, shares, traits, use_widest_sigma=True)


def _frequency_anomalies(field: LabelFeatures) -> Iterator[_Anomaly]:
    """Look for an unusual share of one category or, where labels do not recur, of distinct values."""
    baseline = field.baseline
    profiles = _all_profiles(baseline)
    if field.is_categorical and np.median(field.past_new_shares or [1]) < MAX_USUAL_NEW_SHARE:
        labels = _watched_keys(profiles[-2].labels, profiles[-1].labels)
        traits = ["at one value" if field.profile.blurred else f"at {quote_value(label)}" for label in labels]
        shares = label_shares(profiles, labels)
        yield from _share_anomalies(baseline, shares, traits, UNCOMMON_THRESHOLD_FACTOR, use_widest_sigma=True)
    else:
        distinct_shares = [(profile.distinct or np.nan) / profile.count for profile in profiles]
        yield from _share_anomalies(baseline, distinct_shares, ["that differ from each other"])


def _time_grain_anomalies(baseline: Baseline) -> Iterator[_Anomaly]:
    """Look for more or fewer timestamps than usual on a whole day, hour, minute or second."""
    traits = [f"on a whole {unit}" for unit in ("day", "hour", "minute", "second")]
    shares = [np.array(profile.grains) / profile.count for profile in _all_profiles(baseline)]
    yield from _share_anomalies(baseline, shares, traits, ARTIFICIAL_THRESHOLD_FACTOR)


def _hour_of_day_anomalies(baseline: Baseline) -> Iterator[_Anomaly]:
    """Look for timestamps whose hours of the day are much further from the usual ones than in any past window."""
    roots = np.array([hour_roots(profile) for profile in _all_profiles(baseline)])
    distances = np.linalg.norm(roots - usual_hour_roots(baseline), axis=1)
    past, current = distances[baseline.change_index : -1], distances[-1]
    if len(past) > MEDIUM_TERM_WINDOWS and current > MIN_HOURS_DISTANCE_FACTOR * past.max():
        sigma = max(past.std(), hour_roots_sigma(baseline.profile), MIN_HOURS_DISTANCE_SIGMA) * baseline.noise_factor
        score = (current - np.median(past)) / sigma / ARTIFICIAL_THRESHOLD_FACTOR
        yield _Anomaly(score, "falls in unusual hours of the day")


def _age_anomalies(baseline: Baseline) -> Iterator[_Anomaly]:
    """Look for timestamps that are unusually old or new at the end of their window."""
    ends = np.array([window.at.timestamp() for window in (*baseline.windows, baseline.current)])
    ages = ends[:, None] - np.array([_time_quantiles(profile) for profile in _all_profiles(baseline)])
    interval = baseline.predict(ages[:-1], MIN_AGE_SIGMA_SECONDS, baseline.noise_factor)
    scores = interval.unprecedented_z_score(ages[-1])
    worst = int(np.abs(scores).argmax())
    gap = timedelta(seconds=min(abs(ages[-1, worst] - interval.centre[worst]), _MAX_SHOWN_SECONDS))
    direction = "older" if scores[worst] > 0 else "newer"
    yield _Anomaly(abs(scores[worst]), f"has values that are {format_duration(gap)} {direction} than usual")


def _share_anomalies(
    baseline: Baseline,
    shares: ArrayLike,
    traits: Sequence[str],
    threshold_factor: float = 1.0,
    *,
    rows: float | None = None,
    use_widest_sigma: bool = False,
) -> Iterator[_Anomaly]:
    """Score the share of values that have each trait against its past, and yield those that have changed noticeably.

    `shares` has a column for each trait, and a row for each normal window and then the current one. `rows` is what the
    current shares are shares of, by default all values. Use the widest sigma for shares that divide the same rows among
    them, as rows that come in bursts can swell any of them.
    """
    table = np.array(shares, dtype=float).reshape(-1, len(traits))
    past, current = table[baseline.change_index : -1], table[-1]
    beyond_past = np.fmax(current - np.fmax.reduce(past), np.fmin.reduce(past) - current)
    if not (beyond_past >= MIN_SHARE_CHANGE / 2).any():
        return
    interval = baseline.predict_shares(table[:-1], baseline.profile.count if rows is None else rows)
    if use_widest_sigma:
        interval = replace(interval, sigma=np.full_like(interval.sigma, interval.sigma.max()))
    scores = np.abs(interval.unprecedented_z_score(arcsine_transform(current))) / baseline.noise_factor**0.5
    usual_shares = inverse_arcsine_transform(interval.centre)
    for trait, score, share, usual in zip(traits, scores, current, usual_shares, strict=True):
        if abs(share - usual) >= MIN_SHARE_CHANGE:
            yield _Anomaly(float(score / threshold_factor), _describe_share(trait, share, usual))


def _describe_share(trait: str, current: float, usual: float) -> str:
    """Say how many values have a trait, now and usually."""
    return f"has {format_percent(current)} of its values {trait}, against a usual {format_percent(usual)}"


def _all_profiles(baseline: Baseline) -> list[FieldProfile]:
    """Return the field's profile in each normal window and, last, in the current one."""
    return [*baseline.past_profiles, baseline.profile]


def _watched_keys(last: Mapping[str, int], current: Mapping[str, int]) -> list[str]:
    """Return the commonest labels or forms of two windows, each once. A profile keeps them commonest first."""
    return list(dict.fromkeys([*list(last)[:MAX_WATCHED_LABELS], *list(current)[:MAX_WATCHED_LABELS]]))


def _share_at_value(profile: FieldProfile, value: float) -> float:
    """Return the share of a profile's values that equal this one."""
    distribution = profile.distribution
    return float(distribution.counts[distribution.values == value].sum() / profile.count)


@cached_on_profile
def _spike_shares(profile: FieldProfile) -> FloatArray:
    """Return the shares of the highest, the lowest and the commonest value."""
    counts = profile.distribution.counts
    return np.asarray(np.array([counts[-1], counts[0], counts.max()]) / profile.count)


@cached_on_profile
def _time_quantiles(profile: FieldProfile) -> FloatArray:
    """Return an early, the middle and a late timestamp, in seconds."""
    return profile.distribution.quantile([0.1, 0.5, 0.9])
