"""Causes that change every number alike. Each is a hypothesis: undoing it must restore the usual distribution."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from contract_ops.common.formatting import format_number
from contract_ops.drift import units
from contract_ops.drift.findings import RESTORED, DriftFinding
from contract_ops.drift.known_values import commonest
from contract_ops.drift.numeric_features import LEVELS, NEGATIVE, SIZE, Numbers, grain_of
from contract_ops.model.profiles import Distribution

FEWEST = 12  # values; in fewer, only an unmistakable factor is believed
CANDIDATES = 4  # commonest values of now and of the past, whose ratios and differences are tried
UNFAMILIAR = 4.0  # the misfit that counts as much as every value being unknown
FREEDOM = 1.5  # the misfit that a hypothesis is charged for a parameter that was fitted to this window
REGAINED = 0.1  # the share of values that undoing must make known again, if the distribution does not fit better
LOST = 0.3  # a hypothesis is refuted if undoing it makes this share of the values unknown
UNMISTAKABLE = 8.0  # a factor that no season, holiday or mix of rows brings about
LEAST_FACTOR = 1.03  # closer to 1, a ratio of two common values is more likely a neighbouring value than a conversion


@dataclass(frozen=True)
class Hypothesis:
    """That each value x has become `factor * x + shift`."""

    finding: DriftFinding
    factor: float = 1.0
    shift: float = 0.0

    @property
    def freedom(self) -> float:
        """Of two that fit alike, the one with less to choose is the likelier."""
        return 0.0 if self.factor == -1 else FREEDOM / 2 if self.factor in units.FACTORS else FREEDOM

    def undone(self, now: Distribution) -> Distribution:
        order = slice(None, None, 1 if self.factor > 0 else -1)
        return Distribution(((now.values - self.shift) / self.factor)[order].round(12), now.counts[order])


def conversion(field: Numbers) -> DriftFinding | None:
    """The hypothesis that restores the field best, if any has the evidence and does restore it."""
    strange, bar = field.strange, field.baseline.explained
    if max(strange, np.abs(field.scores).max()) < bar:
        return None
    hypotheses = [*sign_flip(field, strange), *scale(field, strange), *offset(field, strange)]
    if field.profile.count < FEWEST:
        hypotheses = [each for each in hypotheses if each.finding.cause == "scale" and not each.finding.natural]
    costs = [(cost, each.finding) for each in hypotheses if each.finding.score >= bar and (cost := _cost(field, each))]
    return min(costs, key=lambda pair: pair[0])[1] if costs else None


def sign_flip(field: Numbers, strange: float) -> Iterator[Hypothesis]:
    score = max(strange, abs(field.scores[NEGATIVE]), np.abs(field.scores[LEVELS]).max())
    reading = "a reversed convention, such as debits and credits exchanged"
    yield Hypothesis(DriftFinding("sign_flip", score, "has the opposite of its usual sign", reading, -1.0), factor=-1.0)


def scale(field: Numbers, strange: float) -> Iterator[Hypothesis]:
    grown, spread = field.outline[SIZE] - field.band.centre[SIZE], field.band.spread[SIZE]
    if not abs(grown) < math.log(1e100):
        return
    factors = [units.nearest_factor(math.exp(grown), RESTORED * spread), float(f"{math.exp(grown):.3g}")]
    if strange >= field.baseline.explained:
        ratios = np.divide.outer(commonest(field.now, CANDIDATES), field.vocabulary.commonest(CANDIDATES))
        factors += [*units.FACTORS, *(float(f"{r:.{digits}g}") for r in ratios[ratios > 0] for digits in (2, 5))]
    for factor in dict.fromkeys(factors):
        size = max(factor, 1 / factor)
        if size >= (UNMISTAKABLE if field.is_counter else LEAST_FACTOR) and abs(math.log(factor) - grown) < 4 * spread:
            yield Hypothesis(scaled(factor, max(strange, abs(field.scores[SIZE])), size < UNMISTAKABLE), factor=factor)


def scaled(factor: float, score: float, natural: bool) -> DriftFinding:
    return DriftFinding(
        "scale", score, f"is {units.times(factor)} its usual size", units.reading(factor), factor, natural
    )


def offset(field: Numbers, strange: float) -> Iterator[Hypothesis]:
    if field.is_counter:
        return
    moved, weights = (
        (field.outline - field.band.centre)[LEVELS],
        field.band.spread[LEVELS].min() / field.band.spread[LEVELS],
    )
    mean, grain = float(np.average(moved, weights=weights**2)), grain_of(field.profile)
    shifts = [round(mean / grain) * grain if grain else mean]
    if strange >= field.baseline.explained:
        mine, usual = (
            np.append(each, 0) for each in (commonest(field.now, CANDIDATES), field.vocabulary.commonest(CANDIDATES))
        )
        shifts += np.subtract.outer(mine, usual).ravel().tolist()
    steady = np.sort(field.scores[LEVELS] * np.sign(mean))
    for shift in dict.fromkeys(float(f"{each:.10g}") for each in shifts if each):
        seen = f"is {format_number(abs(shift))} {'higher' if shift > 0 else 'lower'} than usual across its range"
        score = max(strange, steady[-2] if steady[0] > 0 else 0)
        reading = "a constant added or removed, such as a fee, or another zero point"
        yield Hypothesis(DriftFinding("offset", score, seen, reading, shift, natural=True), shift=shift)


def _cost(field: Numbers, hypothesis: Hypothesis) -> float | None:
    """What is left to explain once it is undone; None if that is too much."""
    undone, vocabulary = hypothesis.undone(field.now), field.vocabulary
    misfit, before = field.misfit(undone), field.misfit(field.now)
    rounding = min(grain_of(field.profile), 1) / 2 / hypothesis.factor if hypothesis.finding.cause == "scale" else 0
    known, known_before = vocabulary.familiarity(undone, rounding), vocabulary.familiarity(field.now)
    if field.profile.blurred:
        known = known_before = 0.0
    by_values = known >= known_before + REGAINED and known >= 1 - LOST and field.strange >= field.baseline.explained
    allowed = 2 * RESTORED if by_values else min(max(RESTORED, before / 10), 2 * RESTORED, before / 2)
    if misfit > allowed or known < known_before - LOST:
        return None
    return 1e-9 + misfit + hypothesis.freedom + UNFAMILIAR * (1 - known + vocabulary.trespass(undone, rounding))
