"""Follow an incident from run to run, and decide who is notified of what.

`apply_run` folds one run's failures into an incident. `decide_notices` then passes the incident through a fixed order
of stages, each of which may add a notice. Everything here is pure: the time is an argument, and `IncidentManager`
stores the incident and queues the messages.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto
from typing import Any

from contract_ops.model.incidents import ESCALATION_AUDIENCE, OWNER_AUDIENCE, Failure, Incident, Mute, is_muted
from contract_ops.model.results import WORST_FIRST, Health

_INCIDENT_TIME_FIELDS = (
    "opened_at",
    "noticed_at",
    "error_since",
    "escalated_at",
    "acknowledged_at",
    "clean_since",
    "resolved_at",
)


class NoticeReason(Enum):
    """Why an audience is notified."""

    OPENED = auto()  # it hears of the incident for the first time
    ADDED = auto()  # another rule has failed, or a warning has become an error
    REMINDER = auto()  # the incident is still failing and unacknowledged
    ESCALATED = auto()  # an error has gone unacknowledged for too long
    RESOLVED = auto()


@dataclass(frozen=True)
class Notice:
    """The decision to tell one audience about some of an incident's failures."""

    reason: NoticeReason
    audience: str
    failures: Sequence[Failure]
    starts_thread: bool = False  # it is the audience's first message about the incident


def apply_run(incident: Incident, failures: Sequence[Failure], skipped_ids: Collection[str], at: datetime) -> Incident:
    """Return the incident updated with the failures of the run at `at`, and resolved if all have recovered.

    The rules in `skipped_ids` were not evaluated, so they have neither failed nor had a clean run.
    """
    earlier = {rule_id: _mark_not_failing(failure, skipped_ids) for rule_id, failure in incident.failures.items()}
    updated = earlier | {failure.id: failure for failure in failures}
    all_clean = all(failure.clean_runs for failure in updated.values())
    all_recovered = all(failure.has_recovered for failure in updated.values())
    clean_since = (incident.clean_since or at) if all_clean else None
    return replace(
        incident,
        failures=updated,
        worst=min([incident.worst, *(failure.health for failure in failures)], key=WORST_FIRST.index),
        told=_forget_relapses(incident, failures),
        opened_at=min(incident.opened_at, at),
        clean_since=clean_since,
        resolved_at=clean_since if all_recovered else None,
    )


def _mark_not_failing(failure: Failure, skipped_ids: Collection[str]) -> Failure:
    """Return an earlier failure after a run in which it did not fail, with one more clean run unless it was skipped."""
    clean_runs = failure.clean_runs if failure.id in skipped_ids else failure.clean_runs + 1
    return replace(failure, failing=False, clean_runs=clean_runs)


def _forget_relapses(incident: Incident, failures: Sequence[Failure]) -> dict[str, dict[str, Health]]:
    """Return what each audience knows, less the rules that had recovered and fail again, so that those are new."""
    recovered_ids = {rule_id for rule_id, failure in incident.failures.items() if failure.has_recovered}
    relapsed_ids = recovered_ids & {failure.id for failure in failures}
    return {
        audience: {rule_id: health for rule_id, health in known.items() if rule_id not in relapsed_ids}
        for audience, known in incident.told.items()
    }


def clamp_future_times(incident: Incident, now: datetime) -> Incident:
    """Return the incident with every time after `now` set to `now`.

    Such times appear when the clock steps back. Each wait then runs from now, not from when the clock catches up.
    """
    clamped: dict[str, Any] = {name: now for name in _INCIDENT_TIME_FIELDS if (getattr(incident, name) or now) > now}
    return replace(incident, **clamped)


def decide_notices(incident: Incident, mutes: list[Mute], at: datetime) -> tuple[Incident, list[Notice]]:
    """Return the incident as it stands once the notices that are due at `at` are sent, and those notices.

    Symptoms, muted failures and failures that passed in the latest run never notify. The order of the stages matters,
    because each sees what the earlier ones decided.
    """
    if incident.resolved_at:
        return incident, _notify_everyone_of_resolution(incident)
    active = [failure for failure in incident.causes if failure.failing and not is_muted(failure, mutes)]
    decision = _Decision(incident, active, at)
    decision = _notify_when_new_or_worse(decision)
    decision = _start_or_stop_escalation_timer(decision)
    if active and not decision.incident.acknowledged_at:
        decision = _escalate_when_error_is_ignored(decision)
        decision = _remind_when_owner_has_not_heard_lately(decision)
    return decision.incident, list(decision.notices)


@dataclass(frozen=True)
class _Decision:
    """What passes from stage to stage: the incident so far, and the notices so far."""

    incident: Incident
    active: Sequence[Failure]  # the failures that may notify, worst first
    at: datetime
    notices: tuple[Notice, ...] = ()

    @property
    def active_errors(self) -> list[Failure]:
        """The active failures that are more than warnings."""
        return [failure for failure in self.active if failure.is_error]

    @property
    def notifies_owner(self) -> bool:
        """Whether any notice so far goes to the owner."""
        return any(notice.audience == OWNER_AUDIENCE for notice in self.notices)

    def with_incident(self, **changes: Any) -> _Decision:
        """Return the decision with these fields of its incident changed."""
        return replace(self, incident=replace(self.incident, **changes))

    def with_notice(self, notice: Notice) -> _Decision:
        """Return the decision with one more notice."""
        return replace(self, notices=(*self.notices, notice))

    def with_announcement(self, reason: NoticeReason, audience: str, failures: Sequence[Failure]) -> _Decision:
        """Return the decision with one more notice, whose failures the audience knows of from now on."""
        told = self.incident.told
        notice = Notice(reason, audience, failures, starts_thread=audience not in told)
        known = told.get(audience, {}) | {failure.id: failure.health for failure in failures}
        return self.with_notice(notice).with_incident(told=told | {audience: known})


def _notify_everyone_of_resolution(incident: Incident) -> list[Notice]:
    """Return a notice of resolution for each audience that has heard of the incident."""
    return [
        Notice(NoticeReason.RESOLVED, audience, failures_known_to(incident, audience)) for audience in incident.told
    ]


def _notify_when_new_or_worse(decision: _Decision) -> _Decision:
    """Notify each audience of the failures that it has not heard of, or has heard of only as warnings."""
    for audience, failures in _route_to_audiences(decision).items():
        told = decision.incident.told
        if unannounced := [failure for failure in failures if _is_new_or_worse(failure, told.get(audience, {}))]:
            reason = NoticeReason.ADDED if audience in told else NoticeReason.OPENED
            decision = decision.with_announcement(reason, audience, unannounced)
    return decision.with_incident(noticed_at=decision.at) if decision.notifies_owner else decision


def _route_to_audiences(decision: _Decision) -> dict[str, Sequence[Failure]]:
    """Return the active failures by audience: all for the owner, and for a consumer's channel the errors it suffers."""
    errors = decision.active_errors
    routes = {OWNER_AUDIENCE: decision.active}
    for channel in dict.fromkeys(channel for error in errors for channel in error.channels):
        routes[channel] = [error for error in errors if channel in error.channels]
    return routes


def _is_new_or_worse(failure: Failure, known: Mapping[str, Health]) -> bool:
    """Return whether the failure is not among those `known`, or is an error that is known as a warning."""
    return failure.id not in known or (failure.is_error and known[failure.id] == "warn")


def _start_or_stop_escalation_timer(decision: _Decision) -> _Decision:
    """Start the wait for escalation at the first active error, and stop it once every error has recovered.

    Starting it cancels an earlier acknowledgement: whoever acknowledged a warning has not acknowledged this error.
    """
    incident = decision.incident
    if decision.active_errors and not incident.error_since:
        if incident.acknowledged_at and incident.acknowledged_at < decision.at:
            decision = decision.with_incident(
                acknowledged_at=None, acknowledged_by=None, stale_answer=incident.acknowledged_by
            )
        return decision.with_incident(error_since=decision.at, escalated_at=None)
    if not any(failure.is_error for failure in incident.causes):
        return decision.with_incident(error_since=None)
    return decision


def _escalate_when_error_is_ignored(decision: _Decision) -> _Decision:
    """Escalate, once, when an error has lasted for the contract's `escalate_after`.

    A person or a group is mentioned in the owner's thread. A channel gets a thread of its own.
    """
    incident = decision.incident
    alerting = incident.terms.alerting
    if not alerting.escalate_to or incident.escalated_at:
        return decision
    if not decision.active_errors or not incident.error_since:
        return decision
    if decision.at - incident.error_since < alerting.escalate_after:
        return decision
    audience = OWNER_AUDIENCE if is_user_or_group(alerting.escalate_to) else ESCALATION_AUDIENCE
    decision = decision.with_announcement(NoticeReason.ESCALATED, audience, decision.active)
    return decision.with_incident(escalated_at=decision.at)


def _remind_when_owner_has_not_heard_lately(decision: _Decision) -> _Decision:
    """Remind the owner when the contract's `remind_after` has passed since the owner was last notified.

    An escalation that goes to the owner at the same time stands in for the reminder.
    """
    noticed_at = decision.incident.noticed_at
    if not noticed_at or decision.at <= noticed_at:
        return decision
    if decision.at - noticed_at < decision.incident.terms.alerting.remind_after:
        return decision
    if not decision.notifies_owner:
        decision = decision.with_notice(Notice(NoticeReason.REMINDER, OWNER_AUDIENCE, decision.active))
    return decision.with_incident(noticed_at=decision.at)


def failures_known_to(incident: Incident, audience: str) -> list[Failure]:
    """Return the failures that an audience has been notified of, worst first."""
    known = [incident.failures[rule_id] for rule_id in incident.told[audience]]
    return sorted(known, key=lambda failure: WORST_FIRST.index(failure.health))


def is_user_or_group(target: str) -> bool:
    """Return whether a Slack target is a handle, or a user's or a user group's id, as opposed to a channel."""
    return target.startswith("@") or (target[:1] in "SUW" and target.isalnum() and target.isupper())
