"""Detect labels that appear, vanish or are renamed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median

from contract_ops.common.formatting import join_limited, pluralize, quote_value
from contract_ops.drift.baseline import Baseline
from contract_ops.drift.field_history import BASELINE_WINDOWS, MIN_BASELINE_WINDOWS
from contract_ops.drift.findings import Cause, DriftFinding, format_percent, severity_of
from contract_ops.drift.forecast import LONG_TERM_WINDOWS
from contract_ops.drift.label_features import MIN_LABEL_SHARE, LabelFeatures, character_class
from contract_ops.drift.shares import score_share
from contract_ops.model.results import Segment
from contract_ops.model.segments import MAX_SEGMENTS, SegmentProfile

MIN_NEW_LABEL_ROWS = 3  # one or two may be typing errors
MIN_REPLACED_SHARE = 0.5  # new labels replace lost ones if they hold at least this part of their share
MIN_COLLAPSED_ROWS = 20  # a label that has lost so many, and every one of them, has collapsed
MAX_NAMED_LABELS = 3  # in a message

# Some fields get new labels all the time, so the share of new ones must stand out from the most that the past had.
MIN_RELABEL_FACTOR = 1.5  # times that most; a small margin will do, as labels have gone too
MIN_NEW_CATEGORY_FACTOR = 4  # times that most, where none has gone
MIN_NEW_CATEGORY_EXTRA_ROWS = 10  # and this many rows above it, which matters in a small window

REGULAR_AFTER_WINDOWS = 3  # in a row, in which a label has had rows
MIN_USUALLY_KEPT_SHARE = 0.95  # of the labels, from one window to the next; otherwise they come and go by nature
MIN_FIXED_SHARE = 0.9  # where so many labels always have the same number of rows, a single missing one counts
MIN_MISSING_MEMBERS = 5
MIN_TURNOVER_FACTOR = 2.5  # times the most regular labels that any normal window has lacked


def detect_relabel(field: LabelFeatures) -> DriftFinding | None:
    """Detect new labels that have taken the place of ones that are gone."""
    new_share = sum(field.new_labels.values())
    gone_share = sum(field.gone_labels.values())
    if not gone_share or new_share < MIN_REPLACED_SHARE * gone_share:
        return None
    if new_share < MIN_RELABEL_FACTOR * max(field.past_new_shares, default=1):
        return None
    is_respelling = _normalise(field.new_labels) >= _normalise(field.gone_labels)
    new_names = _format_labels(field, field.new_labels)
    gone_names = _format_labels(field, field.gone_labels)
    if field.profile.blurred:
        new_names, gone_names = "new values", "its usual ones"
    return DriftFinding(
        Cause.RELABEL,
        score_share(new_share, field.profile.count),
        observed=f"has {new_names} in place of {gone_names}, in {format_percent(new_share)} of rows",
        interpretation="a change of case or padding" if is_respelling else "a renaming",
        estimate=new_share,
        severity="error",
    )


def detect_new_category(field: LabelFeatures) -> DriftFinding | None:
    """Detect that far more rows have new labels than in any past window.

    Labels whose kind of characters the field has never had need no such margin.
    """
    share = sum(field.new_labels.values())
    rows = field.profile.count
    if share < MIN_LABEL_SHARE * field.baseline.tolerance or round(share * rows) < MIN_NEW_LABEL_ROWS:
        return None
    mostly_look_familiar = _count_rows_of_new_character_classes(field) < share * rows / 2
    if mostly_look_familiar and share < _min_unusual_new_share(field):
        return None
    names = _format_labels(field, field.new_labels)
    return DriftFinding(
        Cause.NEW_CATEGORY,
        score_share(share, rows),
        observed=f"has {names}, never seen before, in {format_percent(share)} of rows",
        interpretation="a new code that readers may not handle",
        estimate=share,
    )


def detect_category_gone(field: LabelFeatures) -> DriftFinding | None:
    """Detect that labels which every recent window had are missing."""
    share = sum(field.gone_labels.values())
    if not share:
        return None
    return DriftFinding(
        Cause.CATEGORY_GONE,
        score_share(share, field.profile.count),
        observed=f"no longer has {_format_labels(field, field.gone_labels)}, usually {format_percent(share)} of rows",
        interpretation="a source or a filter dropping those rows",
        estimate=share,
        severity=severity_of(share * _usual_count(field) >= MIN_COLLAPSED_ROWS),
        may_be_natural=True,
        segment=_only_segment(field, field.gone_labels),
    )


def detect_turnover(baseline: Baseline) -> DriftFinding | None:
    """Detect that many of a table's regular members are missing, such as the places that a daily report lists.

    Each may have a single row, so that no share of the rows would show it.
    """
    earlier = [window for window in baseline.windows if window.at < baseline.current.at]
    windows = [*earlier[-LONG_TERM_WINDOWS:], baseline.current]
    profiles = [window.profile.segments.get(baseline.path) for window in windows]
    members = [frozenset(profile.labels) for profile in profiles if profile and len(profile.labels) < MAX_SEGMENTS]
    if not profiles[-1] or len(members) < MIN_BASELINE_WINDOWS or members[-1] != frozenset(profiles[-1].labels):
        return None
    kept_shares = [len(before & after) / len(before) for before, after in pairwise(members[:-1])]
    if median(kept_shares) < MIN_USUALLY_KEPT_SHARE:
        return None
    missing = [
        frozenset.intersection(*members[index - REGULAR_AFTER_WINDOWS : index]) - members[index]
        for index in range(REGULAR_AFTER_WINDOWS, len(members))
    ]
    most_before = max(map(len, missing[:-1]))
    min_missing = max(MIN_MISSING_MEMBERS, MIN_TURNOVER_FACTOR * most_before) * baseline.tolerance
    if _has_lost_fixed_member(profiles, missing[-1]):
        min_missing = 1
    if len(missing[-1]) < min_missing:
        return None
    names = _format_labels_of(baseline, sorted(missing[-1]))
    observed = f"lacks its regular {names}"
    if new := members[-1].difference(*members[:-1]):
        observed += f", and has {pluralize(len(new), 'new value')}"
    score = baseline.threshold * len(missing[-1]) / min_missing
    return DriftFinding(
        Cause.CATEGORY_GONE, score, observed, "a renaming, or sources dropping out", may_be_natural=True
    )


def _has_lost_fixed_member(profiles: Sequence[SegmentProfile | None], missing: Iterable[str]) -> bool:
    """Return whether a missing label has always had the very same number of rows, as nearly all the others have."""
    earlier = [profile for profile in profiles[:-1] if profile]

    def is_fixed(label: str) -> bool:
        return len({past.rows[past.positions[label]] if label in past.positions else 0 for past in earlier}) == 1

    return any(map(is_fixed, missing)) and fmean(map(is_fixed, earlier[-1].labels)) >= MIN_FIXED_SHARE


def _usual_count(field: LabelFeatures) -> float:
    """Return how many values the field has had in a typical recent window."""
    return median(profile.count for profile in field.baseline.past_profiles[-LONG_TERM_WINDOWS:])


def _only_segment(field: LabelFeatures, labels: Mapping[str, float]) -> Segment | None:
    """Return the segment of the only one of these labels, or None if there are several or they are classified."""
    return Segment(field.baseline.path, next(iter(labels))) if len(labels) == 1 and not field.profile.blurred else None


def _min_unusual_new_share(field: LabelFeatures) -> float:
    """Return the share of rows with new labels from which it stands out from the field's past."""
    past_most = max(field.past_new_shares, default=1)
    if not past_most:
        return 0.0
    by_factor = MIN_NEW_CATEGORY_FACTOR * past_most
    by_rows = past_most + MIN_NEW_CATEGORY_EXTRA_ROWS / field.profile.count
    return max(by_factor, by_rows) * field.baseline.tolerance


def _count_rows_of_new_character_classes(field: LabelFeatures) -> int:
    """Count the rows whose kind of characters, such as digits or upper case, no normal window had."""
    past = field.baseline.past_profiles[-BASELINE_WINDOWS:]
    known_classes = {character_class(form) for profile in past for form in profile.forms}
    return sum(rows for form, rows in field.profile.forms.items() if character_class(form) not in known_classes)


def _normalise(labels: Iterable[str]) -> set[str]:
    """Return the labels without their case and padding."""
    return {label.strip().casefold() for label in labels}


def _format_labels(field: LabelFeatures, shares: Mapping[str, float]) -> str:
    """Name the commonest of these labels."""
    return _format_labels_of(field.baseline, sorted(shares, key=lambda label: -shares[label]))


def _format_labels_of(baseline: Baseline, labels: Sequence[str]) -> str:
    """Name the first few of a field's labels. Those of a private field are not named."""
    if baseline.profile.blurred:
        return "a value" if len(labels) == 1 else "several values"
    return join_limited(map(quote_value, labels), MAX_NAMED_LABELS)
