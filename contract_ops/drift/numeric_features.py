"""A numeric field's figures, and how well a distribution fits their bands."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from contract_ops.drift.baseline import BASELINE_WINDOWS, Baseline, remembered, share_noise
from contract_ops.drift.forecast import LONG, MIDDLE, Band, angle
from contract_ops.drift.known_values import KnownValues
from contract_ops.model.profiles import NUMBER_GRAINS, Distribution, FieldProfile, FloatArray

# A distribution's outline: these quantiles, then the mean and deviation of log|x|, and the angles of two shares.
QUANTILES = np.array([0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98])
LEVELS, MEDIAN = slice(0, len(QUANTILES)), 3
SIZE, DIVERSITY, NEGATIVE, ZERO = range(len(QUANTILES), len(QUANTILES) + 4)

LEAST_SIZE = (
    0.01  # the least spread of a logarithm, so that five spreads are a change of 5% however many rows there are
)
LEAST_LEVEL = 0.02  # likewise of a quantile, as a part of the distance from the first quantile to the last
LEAST_STRANGENESS = 0.05  # likewise of the angle of the share of strange values
COUNTING = 0.9  # a field whose median moves the same way in this share of windows is a counter or a running total
_HUGE = 1e150  # its square is still a float


def outline(distribution: Distribution) -> FloatArray:
    values, counts = distribution.values, distribution.counts
    sized = values != 0
    rows = counts[sized].sum()
    logs = np.log(np.abs(values[sized]))
    size = logs @ counts[sized] / rows if rows else np.nan
    diversity = np.sqrt((logs - size) ** 2 @ counts[sized] / rows) if rows else np.nan
    shares = angle([counts[values < 0].sum() / rows if rows else np.nan, 1 - rows / distribution.total])
    return np.concatenate([distribution.quantile(QUANTILES).clip(-_HUGE, _HUGE), [size, diversity], shares])


@remembered
def outline_of(profile: FieldProfile) -> FloatArray:
    return outline(profile.distribution)


@remembered
def nonzero(profile: FieldProfile) -> float:
    return float(profile.distribution.counts[profile.distribution.values != 0].sum())


@remembered
def grain_shares(profile: FieldProfile) -> FloatArray:
    """Of the values other than zero, the share that each grain divides."""
    rows = nonzero(profile)
    return np.asarray((np.array(profile.grains) - (profile.count - rows)) / (rows or np.nan))


def grain_of(profile: FieldProfile, share: float = 0.99) -> float:
    """The coarsest grain that divides nearly every value, or 0."""
    return next((g for g, divided in zip(NUMBER_GRAINS, grain_shares(profile), strict=True) if divided >= share), 0.0)


class Numbers:
    def __init__(self, baseline: Baseline) -> None:
        self.baseline, self.profile = baseline, baseline.now
        self.now, self.outline = baseline.now.distribution, outline_of(baseline.now)
        self.settled = baseline.past[baseline.first :][
            -BASELINE_WINDOWS:
        ]  # the profiles whose exact values still apply

    @cached_property
    def usual(self) -> Distribution:
        return Distribution.merge(each.distribution for each in self.settled[-LONG:])

    @cached_property
    def vocabulary(self) -> KnownValues:
        return KnownValues([each.distribution for each in self.settled])

    @cached_property
    def history(self) -> FloatArray:
        """Each window's outline, with quantiles from before an accepted change put into today's unit."""
        outlines, first = np.array([outline_of(each) for each in self.baseline.past]), self.baseline.first
        if first:
            widths = outlines[:, LEVELS][:, -1] - outlines[:, 0]
            old, new = np.median(widths[:first][-MIDDLE:]), np.median(widths[first:])
            outlines[:first, LEVELS] *= new / old if old and new else 1
        return outlines

    @cached_property
    def band(self) -> Band:
        rows, sized = self.profile.count, max(nonzero(self.profile), 1)
        slack = 2 * np.sqrt(QUANTILES * (1 - QUANTILES) / rows) + 1 / rows + LEAST_LEVEL
        usual = outline(self.usual)
        sampling = (self.usual.quantile(QUANTILES + slack) - self.usual.quantile(QUANTILES - slack)) / 4
        width = usual[LEVELS][-1] - usual[0] or LEAST_SIZE * abs(usual[MEDIAN])
        logs = np.hypot(np.nan_to_num(usual[DIVERSITY]) / np.sqrt(sized), LEAST_SIZE)
        floor = [*np.fmax(sampling, LEAST_LEVEL * width / 2), logs, 2 * logs, *share_noise([sized, rows])]
        return self.baseline.band(self.history, floor, self.baseline.thinness)

    @cached_property
    def scores(self) -> FloatArray:
        return self.band.score(self.outline)

    @cached_property
    def is_counter(self) -> bool:
        steps = np.diff(self.history[-LONG:, MEDIAN])
        return bool(max(np.mean(steps > 0), np.mean(steps < 0)) >= COUNTING)

    @cached_property
    def strange(self) -> float:
        return self.strangeness(self.now)

    def strangeness(self, distribution: Distribution) -> float:
        """The score of the values that the field does not take: between its known ones, past its limits, or absent."""
        past = angle(self.vocabulary.past_strangeness)
        if len(past) < MIDDLE or self.profile.blurred:
            return 0.0
        noise = np.hypot(share_noise(nonzero(self.profile)), LEAST_STRANGENESS)
        between = (angle(self.vocabulary.strangeness(distribution)) - past.max()) / np.maximum(noise, past.std())
        broken = max(self.vocabulary.trespass(distribution), self.vocabulary.absence(distribution))
        return float(max(between, angle(broken) / noise / self.baseline.thinness))

    def misfit(self, distribution: Distribution) -> float:
        """The root mean square of its scores, the worst aside: one tail may be having an odd day."""
        return float(np.sqrt(np.mean(np.sort(self.band.score(outline(distribution)) ** 2)[:-1])))
