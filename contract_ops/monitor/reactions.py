"""Acknowledge the incidents whose Slack messages someone has reacted to with the eyes emoji."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from contract_ops.alerts.dispatcher import DELIVERY_TIMEOUT_SECONDS
from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.alerts.slack.client import DeliveryError, SlackClient
from contract_ops.common.clock import Clock
from contract_ops.common.settings import Settings
from contract_ops.model.incidents import PRODUCER_AUDIENCES, Incident
from contract_ops.store import incidents, outbox
from contract_ops.store.database import Store, Transaction
from contract_ops.store.outbox import MessageRef

MAX_REACTION_POLLS_PER_TICK = 20  # Slack allows about 50 such calls a minute
MAX_REPLIES_POLLED = 3  # in each thread, since every message takes a call
POLL_ROTATION_SECONDS = 30  # the time between ticks, after which the next messages have their turn to be polled


class _Poll(NamedTuple):
    """A message on which a reaction acknowledges an incident."""

    incident: Incident
    message: MessageRef
    stale_name: str | None  # of a user whose reaction on it was the answer to an earlier failure


def acknowledge_from_reactions(store: Store, settings: Settings, clock: Clock) -> None:
    """Read the reactions to as many messages as one tick may, and acknowledge their incidents. This needs a bot."""
    if not (settings.has_slack and settings.slack_bot_token):
        return
    polls = _load_polls(store)
    slack = SlackClient(settings)
    started_at = clock.now()
    for poll in _select_turn(polls, started_at):
        if clock.now() - started_at > timedelta(seconds=DELIVERY_TIMEOUT_SECONDS):
            return
        try:
            _acknowledge_by_first_user(poll, slack.fetch_acknowledgers(poll.message), store, settings, started_at)
        except DeliveryError as error:
            if error.affects_every_call:
                return


def _load_polls(store: Store) -> list[_Poll]:
    """Return the messages to poll of every incident that is neither resolved nor acknowledged."""
    with store.reading() as db:
        waiting = [incident for incident in incidents.load_unresolved(db) if not incident.acknowledged_at]
        return [poll for incident in waiting for poll in _list_polls(db, incident)]


def _list_polls(db: Transaction, incident: Incident) -> Iterator[_Poll]:
    """Yield the first message of the owner's and the escalation's thread, and the replies about the present error."""
    since = incident.error_since or incident.opened_at
    for audience in PRODUCER_AUDIENCES:
        if root := outbox.find_thread_root(db, incident.id, audience):
            is_about_present_error = root == outbox.find_thread_root(db, incident.id, audience, since)
            yield _Poll(incident, root, None if is_about_present_error else incident.stale_answer)
            for reply in outbox.load_replies(db, incident.id, audience, since, MAX_REPLIES_POLLED):
                yield _Poll(incident, reply, None)


def _select_turn(polls: list[_Poll], now: datetime) -> list[_Poll]:
    """Return as many polls as one tick may make. The choice rotates with the time, so that each has its turn."""
    turn = int(now.timestamp()) // POLL_ROTATION_SECONDS
    first = turn * MAX_REACTION_POLLS_PER_TICK % max(len(polls), 1)
    return (polls[first:] + polls[:first])[:MAX_REACTION_POLLS_PER_TICK]


def _acknowledge_by_first_user(
    poll: _Poll, user_ids: Sequence[str], store: Store, settings: Settings, now: datetime
) -> None:
    """Acknowledge an incident in the name of the first user whose reaction counts, if it is still unresolved."""
    names = [name for user_id in user_ids if (name := f"Slack user {user_id}") != poll.stale_name]
    if names:
        with store.writing() as db:
            if incidents.find_unresolved(db, poll.incident.stream):
                IncidentManager(db, settings, now).acknowledge(poll.incident.stream, names[0], now)
