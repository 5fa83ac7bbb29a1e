"""Labels that appear, vanish or are renamed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.drift.baseline import BASELINE_WINDOWS, MIN_BASELINE_WINDOWS, Baseline, remembered, share_noise
from contract_ops.drift.findings import DriftFinding, percent
from contract_ops.drift.forecast import LONG, angle
from contract_ops.drift.known_values import LEARNING
from contract_ops.model.profiles import FieldProfile, FloatArray

COVERED = 0.9  # where the commonest labels hold less of the rows, the field is an identifier or free text
LEAST_SHARE = 0.02  # of the rows; rarer labels come and go unremarked
FEWEST = 3  # rows with a new label
FEWEST_DUE = 12  # rows that a label was due to have; none coming by chance then has odds of 1 in 160,000
MATCHED = 0.5  # new labels replace lost ones if they hold at least this part of their share


@remembered
def coverage(profile: FieldProfile) -> float:
    return sum(profile.labels.values()) / profile.count


@remembered
def _names(profile: FieldProfile) -> frozenset[str]:
    return frozenset(profile.labels)


def shares(profiles: Sequence[FieldProfile], names: Sequence[str], of: str = "labels") -> FloatArray:
    return np.array([[getattr(each, of).get(name, 0) / each.count for name in names] for each in profiles])


class Labels:
    def __init__(self, baseline: Baseline) -> None:
        self.baseline, self.profile = baseline, baseline.now
        self.known: set[str] = set()
        self.past_novelty: list[float] = []
        past = baseline.past[-BASELINE_WINDOWS:]
        for index, each in enumerate(past):
            new = _names(each) - self.known
            if index >= max(LEARNING, len(past) // 3) and each is not baseline.past[baseline.first]:
                self.past_novelty.append(sum(each.labels[label] for label in new) / each.count)
            self.known |= new
        self.are_categories = bool(np.median([coverage(each) for each in past]) >= COVERED)

    @cached_property
    def new(self) -> dict[str, float]:
        return {
            label: rows / self.profile.count for label, rows in self.profile.labels.items() if label not in self.known
        }

    @cached_property
    def gone(self) -> dict[str, float]:
        """Labels that every recent window had and this one lacks, with the share that they were due."""
        recent = self.baseline.past[-LONG:]
        steady = sorted(frozenset.intersection(*map(_names, recent[-MIN_BASELINE_WINDOWS:])) - _names(self.profile))
        if not steady or coverage(self.profile) < COVERED:
            return {}
        history = shares(recent, steady)
        due, least = np.median(history, axis=0), history.min(axis=0)
        # A label that has come close to nothing before, as one that arrives in bursts does, may reach it.
        missed = (
            (due >= LEAST_SHARE)
            & (due * self.profile.count >= FEWEST_DUE * self.baseline.tolerance)
            & (least >= due / 5)
        )
        return {label: float(share) for label, share, lost in zip(steady, due, missed, strict=True) if lost}

    def score(self, share: float) -> float:
        return float(angle(share) / share_noise(self.profile.count))

    def named(self, labels: Mapping[str, float]) -> str:
        if self.profile.blurred:
            return "a value" if len(labels) == 1 else "several values"
        return join_limited((quote_value(label) for label in sorted(labels, key=lambda label: -labels[label])), 3)


def relabel(field: Labels) -> DriftFinding | None:
    new, gone = sum(field.new.values()), sum(field.gone.values())
    if not gone or new < MATCHED * gone or new < 1.5 * max(field.past_novelty, default=1):
        return None
    respelt = {label.strip().casefold() for label in field.new} >= {label.strip().casefold() for label in field.gone}
    seen = f"has {field.named(field.new)} in place of {field.named(field.gone)}, in {percent(new)} of rows"
    return DriftFinding(
        "relabel", field.score(new), seen, "a change of case or padding" if respelt else "a renaming", new
    )


def new_category(field: Labels) -> DriftFinding | None:
    """More rows have new labels than in any past window. Labels of a kind never seen need no such margin."""
    share, tolerance = sum(field.new.values()), field.baseline.tolerance
    if share < LEAST_SHARE * tolerance or round(share * field.profile.count) < FEWEST:
        return None
    usual = max(field.past_novelty, default=1)
    kinds = {form.split()[0] for each in field.baseline.past[-BASELINE_WINDOWS:] for form in each.forms}
    foreign = sum(rows for form, rows in field.profile.forms.items() if form.split()[0] not in kinds)
    if (
        foreign < share * field.profile.count / 2
        and share < max(4 * usual, usual + 10 / field.profile.count * (usual > 0)) * tolerance
    ):
        return None
    seen = f"has {field.named(field.new)}, never seen before, in {percent(share)} of rows"
    return DriftFinding("new_category", field.score(share), seen, "a new code that readers may not handle", share)


def category_gone(field: Labels) -> DriftFinding | None:
    share = sum(field.gone.values())
    if not share:
        return None
    seen = f"no longer has {field.named(field.gone)}, usually {percent(share)} of rows"
    return DriftFinding(
        "category_gone", field.score(share), seen, "a source or a filter dropping those rows", share, True
    )
