"""Decide who is notified of what.

`decide_notices` passes an incident through a fixed order of stages, each of which may add a notice. Everything here is
pure: the time is an argument, and `IncidentManager` stores the incident and queues the messages.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Any

from contract_ops.alerts.slack.mentions import names_people
from contract_ops.model.incidents import (
    ESCALATION_AUDIENCE,
    LOADS,
    OWNER_AUDIENCE,
    Failure,
    Incident,
    Known,
    Mute,
    is_muted,
)
from contract_ops.model.results import WORST_FIRST

# The waits between reminders, unless the contract sets one. The last is repeated.
REMINDER_WAITS = tuple(timedelta(days=days) for days in (1, 2, 4, 7))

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
    OUTLIVED = auto()  # a failure goes on, although the upstream failure that explained it does not
    NEW_BREACH = auto()  # a rule that is known to fail has failed on more data
    FURTHER_ERROR = auto()  # a field that is known to drift has a further finding, which is an error
    FURTHER_WARNING = auto()  # or which is a warning
    UNREPAIRED = auto()  # a rule that is known to fail now does so only on older data
    RECOVERED = auto()  # the last error has recovered, and only warnings keep the incident open
    REMINDER = auto()  # an error is still failing and unacknowledged
    ESCALATED = auto()  # an error has gone unacknowledged for too long
    ENDED = auto()  # it is resolved or closed


@dataclass(frozen=True)
class Notice:
    """The decision to tell one audience about some of an incident's failures."""

    reason: NoticeReason
    audience: str
    failures: Sequence[Failure]
    starts_thread: bool = False  # it is the audience's first message about the incident
    edits_only: bool = False  # it changes the audience's first message, and sends no new one


def clamp_future_times(incident: Incident, now: datetime) -> Incident:
    """Return the incident with every time after `now` set to `now`.

    Such times appear when the clock steps back. Each wait then runs from now, not from when the clock catches up.
    """
    clamped: dict[str, Any] = {name: now for name in _INCIDENT_TIME_FIELDS if (getattr(incident, name) or now) > now}
    return replace(incident, **clamped)


def decide_notices(incident: Incident, mutes: list[Mute], at: datetime) -> tuple[Incident, list[Notice]]:
    """Return the incident as it stands once the notices that are due at `at` are sent, and those notices.

    Symptoms, muted and untraced failures, and those that passed in the latest run never notify. The order of the stages
    matters, because each sees what the earlier ones decided.
    """
    if incident.resolved_at:
        return incident, _notify_everyone_of_end(incident)
    failing = (failure for failure in incident.causes if failure.failing and not failure.untraced)
    active = [failure for failure in failing if not is_muted(failure, mutes)]
    decision = _Decision(incident, active, at)
    decision = _start_or_stop_escalation_timer(decision)
    decision = _restart_reminders_at_further_error(decision)
    decision = _notify_when_new_or_worse(decision)
    decision = _notify_when_errors_have_recovered(decision)
    decision = _notify_when_only_unrepaired(decision)
    if decision.pressing and not decision.incident.acknowledged_at:
        decision = _escalate_when_error_is_ignored(decision)
        decision = _remind_when_wait_is_over(decision)
    return decision.incident, list(decision.notices)


@dataclass(frozen=True)
class _Decision:
    """What passes from stage to stage: the incident so far, and the notices so far."""

    incident: Incident
    active: Sequence[Failure]  # the failures that may notify, worst first
    at: datetime
    notices: tuple[Notice, ...] = ()

    @property
    def pressing(self) -> list[Failure]:
        """The active failures that are reminded of and escalated."""
        return [failure for failure in self.active if failure.is_pressing]

    def known_to(self, audience: str) -> Mapping[str, Known]:
        """Return what an audience last heard of each failure, by id."""
        return self.incident.told.get(audience, {})

    @property
    def tells_owner_of_error(self) -> bool:
        """Whether any notice so far goes to the owner and names an error."""
        to_owner = (notice for notice in self.notices if notice.audience == OWNER_AUDIENCE)
        return any(failure.is_pressing for notice in to_owner for failure in notice.failures)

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
        known = told.get(audience, {}) | {failure.id: _as_known(failure) for failure in failures}
        return self.with_notice(notice).with_incident(told=told | {audience: known})


def _as_known(failure: Failure) -> Known:
    """Return what an audience knows of a failure once it is announced."""
    if failure.has_recovered:
        return "recovered"
    return "unrepaired" if failure.unrepaired else failure.health


def _notify_everyone_of_end(incident: Incident) -> list[Notice]:
    """Return a notice of the incident's end for each audience that has heard of it."""
    return [
        Notice(
            NoticeReason.ENDED,
            audience,
            failures_known_to(incident, audience),
            edits_only=_waited_only_for_drift_warnings(incident, known),
        )
        for audience, known in incident.told.items()
    ]


def _waited_only_for_drift_warnings(incident: Incident, known: Mapping[str, Known]) -> bool:
    """Return whether an incident had drift warnings, and an audience awaits the end of nothing else in it."""
    drift_warnings = {rule_id for rule_id, failure in incident.failures.items() if failure.is_drift_warning}
    return bool(drift_warnings) and all(
        state == "recovered" or (state == "warn" and rule_id in drift_warnings) for rule_id, state in known.items()
    )


def _start_or_stop_escalation_timer(decision: _Decision) -> _Decision:
    """Start the wait for escalation at an error that follows no standing one, and stop it once no error is left.

    An error whose rule is being skipped does not stand, or it could keep every later one from escalating. Starting the
    wait cancels an earlier acknowledgement: whoever gave that has not acknowledged this error.
    """
    incident = decision.incident
    errors = [failure for failure in incident.causes if failure.is_pressing]
    if not errors:
        return decision.with_incident(error_since=None)
    known = decision.known_to(OWNER_AUDIENCE)
    has_standing_error = any(not error.skipped and not _is_further_error(error, known) for error in errors)
    if not decision.pressing or (incident.error_since and has_standing_error):
        return decision
    if incident.acknowledged_at and incident.acknowledged_at < decision.at:
        decision = decision.with_incident(
            acknowledged_at=None, acknowledged_by=None, stale_answer=incident.acknowledged_by
        )
    return decision.with_incident(error_since=decision.at, escalated_at=None)


def _restart_reminders_at_further_error(decision: _Decision) -> _Decision:
    """Begin again with the shortest wait for a reminder, if the owner is about to hear of a further error."""
    known = decision.known_to(OWNER_AUDIENCE)
    if any(_is_further_error(error, known) or error.new_finding == "error" for error in decision.pressing):
        return decision.with_incident(noticed_at=decision.at, reminders=0)
    return decision


def _notify_when_new_or_worse(decision: _Decision) -> _Decision:
    """Notify each audience, in one message, of the failures that are new to it, are worse, or have grown."""
    for audience, failures in _route_to_audiences(decision).items():
        known = decision.known_to(audience)
        if news := [failure for failure in failures if _is_news(failure, known)]:
            reason = _choose_reason(news, known) if audience in decision.incident.told else NoticeReason.OPENED
            decision = decision.with_announcement(reason, audience, news)
    announced = {
        failure.id: replace(failure, has_new_breach=False, new_finding=None, outlived=None)
        for failure in decision.active
    }
    return decision.with_incident(failures=decision.incident.failures | announced)


def _route_to_audiences(decision: _Decision) -> dict[str, Sequence[Failure]]:
    """Return the active failures by audience: all for the owner, and for a consumer's channel the errors it suffers."""
    errors = [
        replace(failure, new_finding=None) if failure.new_finding == "warning" else failure
        for failure in decision.active
        if failure.is_error
    ]
    routes = {OWNER_AUDIENCE: decision.active}
    for channel in dict.fromkeys(channel for error in errors for channel in error.channels):
        routes[channel] = [error for error in errors if channel in error.channels]
    return routes


def _is_news(failure: Failure, known: Mapping[str, Known]) -> bool:
    """Return whether a failure has to be announced to an audience that knows these."""
    if failure.id not in known or _is_further_error(failure, known) or failure.new_finding or failure.outlived:
        return True
    return failure.has_new_breach and not _has_become_unrepaired(failure, known)


def _is_further_error(failure: Failure, known: Mapping[str, Known]) -> bool:
    """Return whether a failure is an error that is not known as one, or only as another contract's."""
    return failure.is_error and (known.get(failure.id) not in ("fail", "error") or failure.outlived is not None)


def _has_become_unrepaired(failure: Failure, known: Mapping[str, Known]) -> bool:
    """Return whether a failure is only unrepaired, but is known as more than that."""
    return failure.unrepaired and known.get(failure.id) not in (None, "unrepaired")


def _choose_reason(news: Sequence[Failure], known: Mapping[str, Known]) -> NoticeReason:
    """Return why a thread hears of these failures. The errors among them decide, if there are any."""
    deciding = [failure for failure in news if failure.is_error] or news
    if all(failure.outlived for failure in deciding):
        return NoticeReason.OUTLIVED
    if any(failure.id not in known or _is_further_error(failure, known) for failure in deciding):
        return NoticeReason.ADDED
    if any(failure.new_finding == "error" for failure in deciding):
        return NoticeReason.FURTHER_ERROR
    is_drift = all(failure.new_finding for failure in deciding)
    return NoticeReason.FURTHER_WARNING if is_drift else NoticeReason.NEW_BREACH


def _notify_when_errors_have_recovered(decision: _Decision) -> _Decision:
    """Tell each thread, once, that its errors have recovered, when only warnings keep the incident from resolving."""
    failures = decision.incident.failures.values()
    if any(failure.is_error and not failure.is_over for failure in failures):
        return decision
    for audience, known in decision.incident.told.items():
        errors = [failure for failure in failures if known.get(failure.id) in ("fail", "error")]
        if recovered := [error for error in errors if error.has_recovered]:
            decision = decision.with_announcement(NoticeReason.RECOVERED, audience, recovered)
    return decision


def _notify_when_only_unrepaired(decision: _Decision) -> _Decision:
    """Tell each thread, once, which of the failures that it knows of are now only in older data."""
    for audience, known in decision.incident.told.items():
        if unrepaired := [failure for failure in decision.active if _has_become_unrepaired(failure, known)]:
            decision = decision.with_announcement(NoticeReason.UNREPAIRED, audience, unrepaired)
    return decision


def _escalate_when_error_is_ignored(decision: _Decision) -> _Decision:
    """Escalate, once, when an error has lasted for the contract's `escalate_after`.

    A person or a group is mentioned in the owner's thread. A channel gets a thread of its own.
    """
    incident = decision.incident
    alerting = incident.terms.alerting
    if not alerting.escalate_to or incident.escalated_at:
        return decision
    if not incident.error_since or decision.at - incident.error_since < alerting.escalate_after:
        return decision
    audience = OWNER_AUDIENCE if names_people(alerting.escalate_to) else ESCALATION_AUDIENCE
    failures = [failure for failure in decision.active if failure.id != LOADS]
    decision = decision.with_announcement(NoticeReason.ESCALATED, audience, failures)
    return decision.with_incident(escalated_at=decision.at)


def _remind_when_wait_is_over(decision: _Decision) -> _Decision:
    """Remind the owner of the errors, after the contract's `remind_after` or else the next of `REMINDER_WAITS`.

    Another notice of an error that goes to the owner at the same time stands in for the reminder.
    """
    incident = decision.incident
    if not incident.noticed_at or decision.at <= incident.noticed_at:
        return decision
    wait = incident.terms.alerting.remind_after
    if wait is None:
        wait = REMINDER_WAITS[min(incident.reminders, len(REMINDER_WAITS) - 1)]
    if decision.at - incident.noticed_at < wait:
        return decision
    if not decision.tells_owner_of_error:
        decision = decision.with_notice(Notice(NoticeReason.REMINDER, OWNER_AUDIENCE, decision.pressing))
    return decision.with_incident(noticed_at=decision.at, reminders=incident.reminders + 1)


def failures_known_to(incident: Incident, audience: str) -> list[Failure]:
    """Return the failures that an audience has been notified of, worst first."""
    known = [incident.failures[rule_id] for rule_id in incident.told[audience]]
    return sorted(known, key=lambda failure: WORST_FIRST.index(failure.health))
