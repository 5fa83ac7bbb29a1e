"""Follow an incident from run to run, until it is resolved or closed.

An incident is *resolved* only if every rule in it passed again. Any other end *closes* it, with the reason. Everything
here is pure, and `policy` decides who is notified of the outcome.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from contract_ops.common.formatting import join_limited
from contract_ops.contracts.model import Severity
from contract_ops.model.breaches import MAX_UNREPAIRED, BreachChanges
from contract_ops.model.incidents import LOADS, Ending, Failure, Incident, Known
from contract_ops.model.results import WORST_FIRST

MAX_REMEMBERED_FINDINGS = 20  # for one rule, of which only a few can stand at once

_ENDING_LABELS = {
    Ending.WAIVED: "Waived",
    Ending.EXPIRED: f"Not repaired in {MAX_UNREPAIRED.days} days",
    Ending.ROWS_LOST: "Its rows are no longer where they failed",
    Ending.RULE_REMOVED: "Removed from the contract",
    Ending.NEVER_CHECKED: "No longer checked",
    Ending.DISMISSED: "Dismissed as a false alarm",
}


@dataclass(frozen=True)
class RunOutcome:
    """What one run showed. A rule that it does not mention has passed."""

    failures: Sequence[Failure]
    skipped_ids: Collection[str] = ()  # these were not evaluated, so they have neither failed nor had a clean run
    changes: BreachChanges = field(default_factory=BreachChanges)
    declared_ids: Collection[str] | None = None  # every rule that the contract has, or None if that does not apply


def apply_run(incident: Incident, run: RunOutcome, at: datetime) -> Incident:
    """Return the incident updated with the run at `at`, and ended if none of its failures is left."""
    earlier = {rule_id: _mark_not_failing(failure, run) for rule_id, failure in incident.failures.items()}
    failing = {failure.id: _mark_failing(failure, incident.failures.get(failure.id), run) for failure in run.failures}
    return _with_failures(incident, earlier | failing, at)


def apply_load_failure(incident: Incident, failure: Failure, at: datetime) -> Incident:
    """Return the incident with the failure of its contract's file to load. That says nothing of its other failures."""
    return _with_failures(incident, incident.failures | {LOADS: failure}, at)


def end_load_failure(incident: Incident, at: datetime) -> Incident:
    """Return the incident once its contract's file loads again, and ended if nothing else is left."""
    return _with_failures(incident, incident.failures | {LOADS: _mark_repaired(incident.failures[LOADS])}, at)


def close(incident: Incident, reason: str, at: datetime, waived_ids: Collection[str] = ()) -> Incident:
    """Return the incident closed for a reason, given as a sentence, whatever still fails."""
    failures = {
        rule_id: replace(failure, ending=Ending.WAIVED) if rule_id in waived_ids else failure
        for rule_id, failure in incident.failures.items()
    }
    closed_because = f"{reason} {_describe_endings(failures.values())}"
    return replace(incident, failures=failures, resolved_at=max(at, incident.opened_at), closed_because=closed_because)


def dismiss(incident: Incident, subjects: Collection[str], dismissal: str, at: datetime) -> Incident:
    """Return the incident with these subjects' drift ended as a false alarm, and closed if nothing else is left."""
    dismissed = {
        rule_id: replace(failure, failing=False, ending=Ending.DISMISSED, dismissal=dismissal)
        for rule_id, failure in incident.failures.items()
        if failure.is_drift and failure.drift_subject in subjects and not failure.is_over
    }
    return _with_failures(incident, incident.failures | dismissed, max(at, incident.opened_at))


def accept(incident: Incident, subjects: Collection[str]) -> Incident:
    """Return the incident once these subjects' drift is accepted, so that their next finding is not flapping."""
    accepted = {
        rule_id: replace(failure, drift=replace(failure.drift, cause=None))
        for rule_id, failure in incident.failures.items()
        if failure.drift and failure.drift_subject in subjects
    }
    return replace(incident, failures=incident.failures | accepted)


def _mark_failing(failure: Failure, previous: Failure | None, run: RunOutcome) -> Failure:
    """Return a failure of this run, with what has to be remembered of its rule's breaches and findings."""
    ongoing = previous if previous and not previous.is_over else None
    return replace(
        _follow_cause(_follow_findings(failure, ongoing) if ongoing else failure, ongoing),
        skipped=failure.unrepaired and failure.id in run.skipped_ids,
        has_new_breach=failure.id in run.changes.new or bool(previous and previous.has_new_breach),
        has_expired_breach=failure.id in run.changes.expired or bool(previous and previous.has_expired_breach),
    )


def _follow_cause(failure: Failure, previous: Failure | None) -> Failure:
    """Return a failure marked as untraced if it begins now, or has had a cause upstream so far.

    One that was failing on its own account is not explained by what breaks upstream later.
    """
    if previous and previous.upstream:
        return replace(failure, untraced=True, upstream=previous.upstream)
    if not previous or previous.symptom or (failure.is_error and not previous.is_error):
        return replace(failure, untraced=bool(failure.suspects))
    return replace(failure, outlived=previous.outlived)


def _follow_findings(failure: Failure, previous: Failure) -> Failure:
    """Return a failure with the drift findings that its rule has had before, and the grade of any that is new.

    One that comes back after a clean run, with the same cause in the same segment, is flapping and not new.
    """
    if not (failure.drift and previous.drift):
        return failure
    known, standing = previous.drift.findings, failure.drift.findings
    new_grades = {grade for found, grade in standing.items() if known.get(found) not in (grade, "error")}
    is_same_kind = (failure.drift.cause, failure.segment) == (previous.drift.cause, previous.segment)
    is_flapping = previous.clean_runs > 0 and is_same_kind and failure.health == previous.health
    unannounced = {previous.new_finding, *(() if is_flapping else new_grades)}
    worst_first: tuple[Severity, ...] = ("error", "warning")
    ended = [(found, grade) for found, grade in known.items() if found not in standing]
    return replace(
        failure,
        drift=replace(failure.drift, findings=dict(ended[-MAX_REMEMBERED_FINDINGS:]) | standing),
        new_finding=next((grade for grade in worst_first if grade in unannounced), None),
    )


def _mark_not_failing(failure: Failure, run: RunOutcome) -> Failure:
    """Return an earlier failure after a run in which it did not fail: ended, recovered, or on its way to that."""
    if failure.is_over:
        return failure
    if failure.id == LOADS:  # or there would have been no run
        return _mark_repaired(failure)
    has_expired_breach = failure.has_expired_breach or failure.id in run.changes.expired
    failure = replace(failure, failing=False, skipped=False, has_expired_breach=has_expired_breach)
    if ending := _find_ending(failure, run):
        return replace(failure, ending=ending)
    if failure.id in run.changes.open:
        return replace(failure, skipped=True, clean_runs=0)
    if failure.id in run.changes.repaired:
        return _mark_repaired(failure)
    if failure.id in run.skipped_ids:
        return replace(failure, skipped=True)
    return replace(failure, has_new_breach=False, clean_runs=failure.clean_runs + 1)


def _mark_repaired(failure: Failure) -> Failure:
    """Return a failure as recovered at once, because what had failed has passed."""
    return replace(failure, failing=False, has_new_breach=False, repaired=True)


def _find_ending(failure: Failure, run: RunOutcome) -> Ending | None:
    """Return why a rule that did not fail in this run can never recover, or None if it still can."""
    if run.declared_ids is not None and failure.id not in run.declared_ids:
        return Ending.RULE_REMOVED
    if failure.id in run.changes.never_checked:
        return Ending.NEVER_CHECKED
    if failure.id in run.changes.lost:
        return Ending.ROWS_LOST
    if failure.has_expired_breach and failure.id not in run.changes.open:
        return Ending.EXPIRED
    return None


def _with_failures(incident: Incident, failures: dict[str, Failure], at: datetime) -> Incident:
    """Return the incident with these failures in place of its own, and ended if all of them are over."""
    all_clean = all(failure.clean_runs or failure.is_over for failure in failures.values())
    incident = replace(
        incident,
        failures=failures,
        worst=min([incident.worst, *(failure.health for failure in failures.values())], key=WORST_FIRST.index),
        told={audience: _forget_relapses(known, incident, failures) for audience, known in incident.told.items()},
        opened_at=min(incident.opened_at, at),
        clean_since=(incident.clean_since or at) if all_clean else None,
    )
    if not all(failure.is_over for failure in failures.values()):
        return incident
    if any(failure.ending for failure in failures.values()):
        return replace(incident, resolved_at=at, closed_because=_describe_endings(failures.values()))
    return replace(incident, resolved_at=incident.clean_since)


def _forget_relapses(known: dict[str, Known], before: Incident, failures: dict[str, Failure]) -> dict[str, Known]:
    """Return what an audience knows, so changed that a rule which has come back is news to it.

    A rule that was over is forgotten. One that was only unrepaired, and fails on new data, counts as a known warning.
    """
    still_known: dict[str, Known] = {}
    for rule_id, state in known.items():
        previous, failure = before.failures[rule_id], failures[rule_id]
        if previous.is_over and failure.failing:
            continue
        still_known[rule_id] = "warn" if previous.unrepaired and not failure.unrepaired else state
    return still_known


def _describe_endings(failures: Iterable[Failure]) -> str:
    """Return a sentence for each way in which these failures ended, which names their rules."""
    ids_by_label: dict[str, list[str]] = {}
    for failure in sorted(failures, key=lambda failure: (failure.has_recovered, failure.symptom)):
        ids_by_label.setdefault(_label_ending(failure), []).append(failure.id)
    return " ".join(f"{label}: {join_limited(ids)}." for label, ids in ids_by_label.items())


def _label_ending(failure: Failure) -> str:
    """Return how a failure stood when its incident was closed."""
    if failure.dismissal:
        return f"{_ENDING_LABELS[Ending.DISMISSED]} by {failure.dismissal}"
    if failure.ending:
        return _ENDING_LABELS[failure.ending]
    return "Passed again" if failure.has_recovered or failure.clean_runs else "Still failing when last checked"
