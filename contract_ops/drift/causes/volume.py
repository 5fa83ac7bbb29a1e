"""Findings about a table's rows as a whole."""

from __future__ import annotations

import math

import numpy as np

from contract_ops.common.formatting import pluralize
from contract_ops.drift.baseline import MIN_BASELINE_WINDOWS, Baseline
from contract_ops.drift.findings import DriftFinding, percent
from contract_ops.drift.forecast import DAY, LONG, MIDDLE, WEEK, Band, angle, share_of
from contract_ops.model.profiles import Profile

LEAST_DROP, LEAST_JUMP = 0.62, 1.7  # of the usual rows; an undeclared public holiday often takes a third away
LEAST_VOLUME = 0.02  # the least spread of the logarithm of rows
LEAST_REPEATS, FEWEST_REPEATS = 0.02, 3  # as a share of rows above the usual, and in rows
CUT_SHORT = 0.25  # the share of rows usually still to come after this load's last one
ADOPTED_AFTER = 7  # windows at a steady new volume, after which it is the normal one
COLLAPSE = 10  # a fall by more than this factor, or a rise by more than its square
DECLINE = 0.2  # of the volume of up to three months ago
VOLUME_CAUSES = ("volume_drop", "volume_jump")
GROWING = 0.9  # a batch that is larger than the last this often is a table that keeps its old rows


def duplicates(baseline: Baseline) -> DriftFinding | None:
    now = baseline.current.profile
    share = _repeated(now)
    if now.repeats < FEWEST_REPEATS or share < LEAST_REPEATS:
        return None
    history = np.array([_repeated(each.profile) for each in baseline.windows])
    band = baseline.shares(history, now.rows)
    usual = float(share_of(band.centre)[0])
    # Where rows never repeat, sampling cannot make them; where they do by chance, more rows make more repeats.
    score = float(band.score(angle(share))[0]) if np.nanmax(history, initial=0) else 10 * math.sqrt(now.repeats)
    by_chance = usual * max(now.rows / max(np.median([each.profile.rows for each in baseline.windows]), 1), 1)
    if score < baseline.explained or share - min(by_chance, (1 + usual) / 2 - 2 * LEAST_REPEATS) < LEAST_REPEATS:
        return None
    seen = f"has {percent(share)} of its rows repeating an earlier one, against a usual {percent(usual)}"
    return DriftFinding("duplicates", score, seen, "a load that ran twice, or a join that fans out", share)


def volume(baseline: Baseline) -> DriftFinding | None:
    rows, timeline = baseline.current.profile.rows, baseline.timeline
    if timeline.step < DAY / 2 and timeline.times[-1] - timeline.times[0] < WEEK + DAY:
        return None  # no weekend has been seen through yet
    band = _volume_band(baseline)
    usual, score = math.expm1(band.centre[0]), float(band.score(math.log1p(rows))[0])
    ratio = rows / max(usual, 1)
    seen = f"has {pluralize(rows, 'row')}, against a usual {round(usual):,}"
    if score >= baseline.explained and ratio >= LEAST_JUMP:
        return DriftFinding("volume_jump", score, seen, "a backfill, a new source or a join that fans out", ratio, True)
    missing, last = _still_to_come(baseline)
    if missing >= CUT_SHORT * baseline.tolerance and score < 0:
        seen += f", and none after {last + 1:02}:00"
        return DriftFinding(
            "volume_drop", max(-score, baseline.explained), seen, "a load that was cut short", ratio, True
        )
    if -score >= baseline.explained * 0.8 and ratio <= LEAST_DROP:
        return DriftFinding("volume_drop", -score, seen, "a partial load or a new filter", ratio, True)
    return None


def decline(baseline: Baseline) -> DriftFinding | None:
    """A fall too gradual for any one window to show: the last week against the oldest weeks that are kept."""
    windows = [*baseline.windows[baseline.first :], *baseline.suspects, baseline.current]
    rows = [each.profile.rows for each in windows]
    if baseline.timeline.step < DAY / 2 or len(rows) < MIN_BASELINE_WINDOWS + 2 * MIDDLE:
        return None
    then, now = float(np.mean(rows[:MIN_BASELINE_WINDOWS])), float(np.mean(rows[-MIDDLE:]))
    if then < 4 * MIN_BASELINE_WINDOWS or max(np.sort(rows[-MIDDLE:])[-2], rows[-1]) > DECLINE * then or not rows[-1]:
        return None
    seen = f"has about {pluralize(round(now), 'row')} a window, down little by little from {round(then):,}"
    return DriftFinding(
        "volume_drop", baseline.explained * DECLINE * then / now, seen, "sources dropping out", now / then
    )


def is_collapse(finding: DriftFinding) -> bool:
    """No rhythm and no lapse of time makes this normal; only `accept` does."""
    return finding.cause in VOLUME_CAUSES and not 1 / COLLAPSE <= (finding.estimate or 0) <= COLLAPSE * COLLAPSE


def is_new_level(baseline: Baseline, finding: DriftFinding) -> bool:
    """Whether the volume has been off for long enough to be the new normal."""
    run = [*baseline.suspects, baseline.current]
    # Hourly windows wait a week too: a day of low volume is an outage, not a new normal.
    lasted = len(run) > ADOPTED_AFTER and (run[-1].at - run[0].at).total_seconds() >= WEEK - DAY / 2
    steady = np.mean([each.profile.rows > 0 for each in run]) > 0.5 and _still_to_come(baseline)[0] < CUT_SHORT
    return bool(finding.cause in VOLUME_CAUSES and finding.natural and not is_collapse(finding) and lasted and steady)


def keeps_old_rows(baseline: Baseline) -> bool:
    if baseline.current.windowed or len(baseline.windows) < MIN_BASELINE_WINDOWS / 2:
        return False
    return bool(np.mean(np.diff([each.profile.rows for each in baseline.windows[-LONG:]]) > 0) >= GROWING)


def _volume_band(baseline: Baseline) -> Band:
    history = np.log1p([each.profile.rows for each in baseline.windows])
    band = baseline.band(history, LEAST_VOLUME)
    counting = np.exp(-band.centre / 2)  # a count of n varies by sqrt(n) even when nothing changes
    return Band(band.centre, np.maximum(band.spread, 1.3 * counting), band.low, band.high)


def _still_to_come(baseline: Baseline) -> tuple[float, int]:
    """The share of rows that nearly every past window had after the last hour that this one has; and that hour."""
    now = baseline.current.profile
    clock = now.fields.get(now.clock or "")
    past = [each.profile.fields.get(now.clock or "") for each in baseline.windows[baseline.first :][-2 * LONG :]]
    hours = np.array([each.hours for each in past if each and each.count and each.kind == "time"])
    if (
        not clock
        or clock.count < 2 * MIN_BASELINE_WINDOWS
        or len(hours) < MIN_BASELINE_WINDOWS
        or baseline.timeline.step < DAY / 2
    ):
        return 0.0, 0
    last = int(np.flatnonzero(clock.hours)[-1])
    later = hours[:, last + 1 :].sum(axis=1) / hours.sum(axis=1)
    usual = hours.sum(axis=0) / hours.sum()
    began_as_usual = usual[np.array(clock.hours) > 0].min() > 0 and np.count_nonzero(clock.hours) > 1
    return (float(np.median(later)) if began_as_usual and np.mean(later > 0) >= 0.97 else 0.0), last


def _repeated(profile: Profile) -> float:
    return profile.repeats / profile.rows if profile.rows else np.nan
