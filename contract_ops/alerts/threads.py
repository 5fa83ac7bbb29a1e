"""Choose the Slack thread of a notice: its incident's own, or that of the upstream incident which explains it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from contract_ops.alerts.messages import resolve_channel
from contract_ops.alerts.policy import Notice, NoticeReason
from contract_ops.model.incidents import ESCALATION_AUDIENCE, Incident
from contract_ops.store.outbox import MessageAction

Thread = tuple[int, str]  # an incident's id and an audience, under which the outbox keeps a thread's messages

_BROADCAST_REASONS = (NoticeReason.ADDED, NoticeReason.OUTLIVED, NoticeReason.FURTHER_ERROR, NoticeReason.ESCALATED)
_GOOD_NEWS = (NoticeReason.UNREPAIRED, NoticeReason.RECOVERED, NoticeReason.ENDED)


def place_notice(
    notice: Notice, incident: Incident, causes: Sequence[Incident], is_error: bool
) -> tuple[Incident, Thread, MessageAction]:
    """Return the incident with the threads that it has now joined, and where and how a notice is posted.

    `causes` are the upstream incidents that explain the notice's failures. A further error or an escalated one is
    shown in the channel, and not just in its thread.
    """
    audience = notice.audience
    joined = incident.joined_threads.get(audience)
    if joined and notice.reason in _GOOD_NEWS:
        return incident, joined, MessageAction.REPLY
    needs_thread = notice.starts_thread or joined is not None
    if shared := _find_shared_thread(notice, incident, causes):
        if needs_thread:
            incident = replace(incident, joined_threads=incident.joined_threads | {audience: shared})
        return incident, shared, MessageAction.REPLY
    if needs_thread:
        others = {other: thread for other, thread in incident.joined_threads.items() if other != audience}
        return replace(incident, joined_threads=others), (incident.id, audience), MessageAction.POST
    is_for_channel = is_error and notice.reason in _BROADCAST_REASONS
    return incident, (incident.id, audience), MessageAction.BROADCAST if is_for_channel else MessageAction.REPLY


def _find_shared_thread(notice: Notice, incident: Incident, causes: Sequence[Incident]) -> Thread | None:
    """Return a cause's thread in the audience's channel, if it has one and every failure's cause is upstream."""
    if notice.reason in _GOOD_NEWS or not all(failure.upstream for failure in notice.failures):
        return None
    channel = resolve_channel(incident, notice.audience)
    threads = (
        (cause.id, audience)
        for cause in causes
        for audience in sorted(cause.told, key=lambda audience: audience == ESCALATION_AUDIENCE)
        if audience not in cause.joined_threads and resolve_channel(cause, audience) == channel
    )
    return next(threads, None)
