"""The labels of a text or boolean field: which are known, which are new, and which have gone."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from contract_ops.drift.baseline import Baseline, cached_on_profile
from contract_ops.drift.field_history import BASELINE_WINDOWS, MIN_BASELINE_WINDOWS
from contract_ops.drift.forecast import LONG_TERM_WINDOWS
from contract_ops.drift.known_values import warm_up_windows
from contract_ops.model.profiles import FieldProfile, FloatArray

MIN_CATEGORY_COVERAGE = 0.9  # where the commonest labels hold less of the rows, the field is an identifier or free text
MIN_LABEL_SHARE = 0.02  # of the rows; rarer labels come and go unremarked
MIN_EXPECTED_ROWS = 12  # of a label that has gone; that none comes by chance then has odds of 1 in 160,000
MAX_STEADY_DIP_FACTOR = 5  # a label that has dipped further before, as one that comes in bursts does, may reach zero


class LabelFeatures:
    """What the detectors need to know of a field of labels."""

    def __init__(self, baseline: Baseline) -> None:
        self.baseline = baseline
        self.profile = baseline.profile
        self.known_labels: set[str] = set()
        self.past_new_shares: list[float] = []  # for each past window, the share of its rows whose label was new
        past = baseline.past_profiles[-BASELINE_WINDOWS:]
        # The labels that came with a change of level do not show how many are usually new.
        first_since_changes = [baseline.past_profiles[index] for index in baseline.change_indexes]
        warm_up = warm_up_windows(len(past))
        for index, profile in enumerate(past):
            new_labels = _label_set(profile) - self.known_labels
            if index >= warm_up and profile not in first_since_changes:
                self.past_new_shares.append(sum(profile.labels[label] for label in new_labels) / profile.count)
            self.known_labels |= new_labels
        self.is_categorical = bool(np.median([_coverage(profile) for profile in past]) >= MIN_CATEGORY_COVERAGE)

    @cached_property
    def new_labels(self) -> dict[str, float]:
        """The labels that no normal window had, each with its share of the rows."""
        counts = self.profile.labels
        return {label: rows / self.profile.count for label, rows in counts.items() if label not in self.known_labels}

    @cached_property
    def gone_labels(self) -> dict[str, float]:
        """The labels that every recent window had and the current one lacks, each with its usual share of the rows."""
        recent = self.baseline.past_profiles[-LONG_TERM_WINDOWS:]
        if self.baseline.history.matures:
            recent = self.baseline.profiles_since_change[-LONG_TERM_WINDOWS:]
        always_present = frozenset.intersection(*map(_label_set, recent[-MIN_BASELINE_WINDOWS:]))
        absent = sorted(always_present - _label_set(self.profile))
        if not absent or _coverage(self.profile) < MIN_CATEGORY_COVERAGE:
            return {}
        history = label_shares(recent, absent)
        usual_shares = np.median(history, axis=0)
        was_expected = (
            (usual_shares >= MIN_LABEL_SHARE)
            & (usual_shares * self.profile.count >= MIN_EXPECTED_ROWS * self.baseline.tolerance)
            & (history.min(axis=0) >= usual_shares / MAX_STEADY_DIP_FACTOR)
        )
        return {absent[index]: float(usual_shares[index]) for index in np.flatnonzero(was_expected)}


def label_shares(profiles: Sequence[FieldProfile], labels: Sequence[str]) -> FloatArray:
    """Return each label's share of the values, with a row for each profile."""
    return np.array([[profile.labels.get(label, 0) / profile.count for label in labels] for profile in profiles])


def form_shares(profiles: Sequence[FieldProfile], forms: Sequence[str]) -> FloatArray:
    """Return each form's share of the values, with a row for each profile."""
    return np.array([[profile.forms.get(form, 0) / profile.count for form in forms] for profile in profiles])


def character_class(form: str) -> str:
    """Return the kind of characters in a label's form: "upper" for "upper 2"."""
    return form.split()[0]


def form_length(form: str) -> int:
    """Return the length in a label's form: 2 for "upper 2"."""
    return int(form.split()[1])


@cached_on_profile
def _coverage(profile: FieldProfile) -> float:
    """Return the share of the values that are among the commonest labels, which are all that a profile keeps."""
    return sum(profile.labels.values()) / profile.count


@cached_on_profile
def _label_set(profile: FieldProfile) -> frozenset[str]:
    """Return the labels that a profile keeps."""
    return frozenset(profile.labels)
