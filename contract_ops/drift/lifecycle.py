"""Follow one field's findings from window to window.

An error stays until it is fixed or accepted. A warning becomes the new normal if it lasts. While a finding stands, the
field is also compared with its level since then, so that a further change is a finding of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from contract_ops.drift import units
from contract_ops.drift.baseline import PERSISTENT_AFTER_WINDOWS, Baseline
from contract_ops.drift.excuses import Excuse, find_excuse, find_new_normal_excuse
from contract_ops.drift.findings import (
    MAX_REPORTED_SCORE,
    Cause,
    DriftFinding,
    aspect_of,
    is_same_change,
)
from contract_ops.model.observations import DriftState
from contract_ops.model.results import ExpectedRange

CLEAN_WINDOWS_TO_RECOVER = 3  # for a persistent finding, so that one miss does not let the fault into the baseline
MAX_OPEN_FINDINGS = 3  # for one field
MIN_WINDOWS_AT_LEVEL = 3  # before a warning that the values have moved again, as fewer do not show a level
FURTHER_WARNING_FACTOR = 1.5  # times the usual threshold for such a warning, or a slope would give one every few days

Diagnose = Callable[[Baseline], Sequence[DriftFinding]]  # returns one finding for each aspect, the clearest first


@dataclass(frozen=True)
class StandingFinding:
    """A finding that fails in the current window, and the state that it carries to the next."""

    finding: DriftFinding
    state: DriftState


@dataclass
class DriftOutcome:
    """The conclusion about one field, or about the rows as a whole, in the current window."""

    baseline: Baseline
    failures: list[StandingFinding] = field(default_factory=list)  # the oldest first
    excused: tuple[DriftFinding, Excuse] | None = None  # a finding that is no failure, and why
    states: list[DriftState] = field(default_factory=list)  # to be stored with the window
    part_of: str | None = None  # the path whose finding accounts for this one
    same_event: Sequence[str] = ()  # all the paths that began to fail together with this one
    expected_ranges: tuple[ExpectedRange, ...] = ()

    @property
    def finding(self) -> DriftFinding | None:
        """The newest finding, whether it fails or not."""
        return self.failures[-1].finding if self.failures else self.excused and self.excused[0]


def follow_findings(baseline: Baseline, findings: Sequence[DriftFinding], diagnose: Diagnose) -> DriftOutcome:
    """Return what becomes of a field's open findings in the current window, and whether a new one begins.

    `baseline` holds the normal windows, and `findings` are what `diagnose` finds against it.
    """
    outcome = DriftOutcome(baseline)
    standing: list[datetime] = []  # the starts of the findings whose level later ones are compared with
    for state in baseline.history.open_states:
        at_its_level = baseline.at_level_of([*standing, state.since])
        further = diagnose(at_its_level)
        continued = _find_continuation(state, findings, further)
        if continued:
            _conclude(outcome, baseline, continued, state)
            standing.append(state.since)
            further = [finding for finding in further if _is_further_change(finding, state, continued, at_its_level)]
            baseline, findings = at_its_level, further
        else:
            outcome.states += _count_down(baseline, state, has_moved_on=_find_aspect(findings, state) is not None)
    if findings and len(outcome.states) < MAX_OPEN_FINDINGS:
        followed = {aspect_of(state) for state in outcome.states if state.since not in standing[:1]}
        if new := next((finding for finding in findings if aspect_of(finding) not in followed), None):
            _conclude(outcome, baseline, new, None)
    known_starts = {state.since for state in outcome.states}
    outcome.states += [state for state in _accepted_states(outcome.baseline) if state.since not in known_starts]
    return outcome


def _find_aspect(findings: Sequence[DriftFinding], state: DriftState) -> DriftFinding | None:
    """Return the finding about the same aspect of the field as an open one, if there is any."""
    alike = (found for found in findings if aspect_of(found) == aspect_of(state) or is_same_change(found, state))
    return next(alike, None)


def _find_continuation(
    state: DriftState, findings: Sequence[DriftFinding], further: Sequence[DriftFinding]
) -> DriftFinding | None:
    """Return an open finding as it stands now, or None if the field no longer shows it.

    `findings` are against the level before it, and `further` against its own level.
    """
    finding, moved = _find_aspect(findings, state), _find_aspect(further, state)
    if not finding:
        return None
    if moved and not is_same_change(finding, state):
        if finding.score >= moved.score:  # it has moved on, and not back
            return _as_first_found(state, finding.score)
        if state.severity == "error":
            return None
    if state.severity == "error" and not finding.is_error:  # growth may blur the evidence of a fault that has stayed
        return (
            replace(finding, severity="error")
            if finding.cause == state.cause
            else _as_first_found(state, finding.score)
        )
    return finding


def _as_first_found(state: DriftState, score: float) -> DriftFinding:
    """Return an open finding in the words that it had, for a window in which another change lies on top of it."""
    observed = state.observed or "has changed"
    cause = Cause(state.cause)
    interpretation = units.interpret_factor(state.estimate) if cause is Cause.SCALE and state.estimate else ""
    return DriftFinding(cause, score, observed, interpretation, state.estimate, state.severity, segment=state.segment)


def _is_further_change(finding: DriftFinding, state: DriftState, continued: DriftFinding, level: Baseline) -> bool:
    """Return whether a finding against an open one's level is a change of its own, and not that one wandering."""
    if aspect_of(finding) != aspect_of(state):
        return True
    if continued.is_error and state.severity != "error":  # the warning has turned out to be this error
        return False
    if finding.is_error:
        return (
            not is_same_change(finding, state)
            or not is_same_change(continued, state)
            or finding.score < continued.score
        )
    has_level = len(level.windows_since_change) >= MIN_WINDOWS_AT_LEVEL
    return has_level and finding.score >= FURTHER_WARNING_FACTOR * level.unexplained_threshold


def _count_down(baseline: Baseline, state: DriftState, has_moved_on: bool) -> list[DriftState]:
    """Return the state that a finding leaves in a window that does not show it, if it is not over yet."""
    if not baseline.can_show_recovery:
        return [state]
    is_persistent = len(baseline.history.windows_since(state.since)) >= PERSISTENT_AFTER_WINDOWS
    if state.cause == Cause.NEW_CATEGORY:  # its labels are known from now on, so they cannot bring it back
        return []
    if has_moved_on or not is_persistent or state.clean + 1 >= CLEAN_WINDOWS_TO_RECOVER:
        return []
    return [replace(state, clean=state.clean + 1)]


def _conclude(outcome: DriftOutcome, baseline: Baseline, finding: DriftFinding, previous: DriftState | None) -> None:
    """Add a finding to the outcome as accepted, excused, the new normal, or a failure."""
    state = _build_state(baseline, finding, previous)
    accepted = next((known for known in _accepted_states(baseline) if is_same_change(finding, known)), None)
    excuse: Excuse | None
    if accepted:
        excuse = Excuse.NEW_LEVEL if accepted.by_itself else Excuse.ACCEPTED
        outcome.states.append(accepted)
    elif excuse := find_excuse(baseline, finding, previous):
        outcome.states += [previous] if previous and excuse is Excuse.HOLIDAY else []
    elif excuse := find_new_normal_excuse(baseline, finding, state):
        outcome.states.append(replace(state, accepted=True, by_itself=True))
    else:
        outcome.states.append(state)
        outcome.failures.append(StandingFinding(finding, state))
        return
    outcome.excused = finding, excuse


def _build_state(baseline: Baseline, finding: DriftFinding, previous: DriftState | None) -> DriftState:
    """Return the state of a finding that begins now, or that continues a previous one."""
    since = previous.since if previous else finding.since or baseline.current.at
    if not previous and since in baseline.history.episodes:  # a finding is known by its start
        since = baseline.current.at
    return DriftState(
        cause=finding.cause.value,
        since=since,
        estimate=None if finding.estimate is None else float(finding.estimate),
        severity=finding.severity,
        segment=finding.segment,
        score=min(float(finding.score), MAX_REPORTED_SCORE),
        observed=finding.observed,
        age=baseline.history.age,
    )


def _accepted_states(baseline: Baseline) -> list[DriftState]:
    """Return the accepted findings that the current window had when it was last evaluated."""
    return [state for state in baseline.current.drift_states.get(baseline.path, ()) if state.accepted]
