"""Follow an incident from run to run, and decide who hears what. Time is an argument here."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import Enum, auto
from typing import Any

from contract_ops.model.incidents import ESCALATION_AUDIENCE, OWNER_AUDIENCE, Failure, Incident, Mute, is_muted
from contract_ops.model.results import WORST_FIRST

_TIMES = ("opened_at", "noticed_at", "error_since", "escalated_at", "acknowledged_at", "clean_since", "resolved_at")


class NoticeReason(Enum):
    OPENED = auto()
    ADDED = auto()
    REMINDER = auto()
    ESCALATED = auto()
    RESOLVED = auto()


@dataclass(frozen=True)
class Notice:
    reason: NoticeReason
    audience: str
    failures: Sequence[Failure]
    starts_thread: bool = False  # a thread


def apply_run(incident: Incident, found: Sequence[Failure], unknown: Collection[str], at: datetime) -> Incident:
    """After a run. The rules in `unknown` were skipped, and so have neither failed nor recovered."""
    now = {failure.id: failure for failure in found}
    earlier = {
        name: replace(each, failing=False, clean_runs=each.clean_runs + (name not in unknown))
        for name, each in incident.failures.items()
    }
    failures = earlier | now
    back = {name for name in now if name in incident.failures and incident.failures[name].has_recovered}
    clean_since = (incident.clean_since or at) if all(each.clean_runs for each in failures.values()) else None
    return replace(
        incident,
        failures=failures,
        worst=min([incident.worst, *(each.health for each in found)], key=WORST_FIRST.index),
        told={who: {n: health for n, health in knows.items() if n not in back} for who, knows in incident.told.items()},
        opened_at=min(incident.opened_at, at),
        clean_since=clean_since,
        resolved_at=clean_since if all(each.has_recovered for each in failures.values()) else None,
    )


def clamp_future_times(incident: Incident, now: datetime) -> Incident:
    """If the clock has stepped back, what is dated after now counts as now, and every wait runs from there."""
    ahead: dict[str, Any] = {name: now for name in _TIMES if (getattr(incident, name) or now) > now}
    return replace(incident, **ahead)


def decide_notices(incident: Incident, mutes: list[Mute], at: datetime) -> tuple[Incident, list[Notice]]:
    """In a fixed order: drop symptoms, drop what is muted, drop what was told; then see what time has made due."""
    if incident.resolved_at:
        return incident, [
            Notice(NoticeReason.RESOLVED, audience, failures_known_to(incident, audience)) for audience in incident.told
        ]
    active = [failure for failure in incident.causes if failure.failing and not is_muted(failure, mutes)]
    errors, notices = [failure for failure in active if failure.is_error], []
    channels = dict.fromkeys(channel for failure in errors for channel in failure.channels)
    for audience, theirs in {
        OWNER_AUDIENCE: active,
        **{c: [f for f in errors if c in f.channels] for c in channels},
    }.items():
        knows = incident.told.get(audience, {})
        if news := [f for f in theirs if f.id not in knows or (f.is_error and knows[f.id] == "warn")]:
            opens = audience not in incident.told
            notices.append(Notice(NoticeReason.OPENED if opens else NoticeReason.ADDED, audience, news, opens))
            incident = _told(incident, audience, news)
    if any(notice.audience == OWNER_AUDIENCE for notice in notices):
        incident = replace(incident, noticed_at=at)
    if errors and not incident.error_since:
        if incident.acknowledged_at and incident.acknowledged_at < at:  # whoever took a warning has not taken this
            incident = replace(
                incident, acknowledged_at=None, acknowledged_by=None, stale_answer=incident.acknowledged_by
            )
        incident = replace(incident, error_since=at, escalated_at=None)
    elif not any(failure.is_error for failure in incident.causes):
        incident = replace(incident, error_since=None)
    if incident.acknowledged_at or not active:
        return incident, notices
    alerting = incident.terms.alerting
    waited = errors and incident.error_since and at - incident.error_since >= alerting.escalate_after
    if waited and alerting.escalate_to and not incident.escalated_at:
        audience = OWNER_AUDIENCE if is_user_or_group(alerting.escalate_to) else ESCALATION_AUDIENCE
        notices.append(Notice(NoticeReason.ESCALATED, audience, active, audience not in incident.told))
        incident = replace(_told(incident, audience, active), escalated_at=at)
    if incident.noticed_at and at > incident.noticed_at and at - incident.noticed_at >= alerting.remind_after:
        if not any(notice.audience == OWNER_AUDIENCE for notice in notices):
            notices.append(Notice(NoticeReason.REMINDER, OWNER_AUDIENCE, active))
        incident = replace(incident, noticed_at=at)
    return incident, notices


def failures_known_to(incident: Incident, audience: str) -> list[Failure]:
    known = [incident.failures[name] for name in incident.told[audience]]
    return sorted(known, key=lambda failure: WORST_FIRST.index(failure.health))


def is_user_or_group(target: str) -> bool:
    """A user's or a user group's id, or a handle, as opposed to a channel."""
    return target.startswith("@") or (target[:1] in "SUW" and target.isalnum() and target.isupper())


def _told(incident: Incident, audience: str, failures: Sequence[Failure]) -> Incident:
    knows = incident.told.get(audience, {}) | {failure.id: failure.health for failure in failures}
    return replace(incident, told=incident.told | {audience: knows})
