"""Send the outbox's pending messages to Slack, in order within each thread, and record each outcome at once.

A message that fails stays in the outbox with a time for its next attempt, and holds back the rest of its thread. An
edit notifies no one, so it holds back only later edits.
"""

from __future__ import annotations

import logging
from collections.abc import Sequence
from datetime import datetime, timedelta

from contract_ops.alerts.messages import append_note
from contract_ops.alerts.slack.client import DeliveryError, DeliveryErrorKind, SlackClient
from contract_ops.common.clock import Clock
from contract_ops.common.formatting import pluralize
from contract_ops.common.settings import Settings
from contract_ops.model.incidents import PRODUCER_AUDIENCES
from contract_ops.store import outbox
from contract_ops.store.backends.base import LockCheck
from contract_ops.store.database import Store
from contract_ops.store.outbox import MessageAction, MessageRef, QueuedMessage, Receipt

QUICK_RETRY_DELAYS_SECONDS = (0.25, 0.75)  # before each immediate retry after a server error
MAX_ATTEMPTS_BEFORE_FALLBACK = 3  # that fail with an unknown error, after which their destination is given up
FIRST_BACKOFF = timedelta(seconds=30)
MAX_BACKOFF = timedelta(minutes=15)
MAX_BACKOFF_DOUBLINGS = 10  # more than it takes to reach MAX_BACKOFF, and few enough not to overflow
MAX_RATE_LIMIT_PAUSE = timedelta(hours=1)

_log = logging.getLogger("contract_ops")


class SlackSender:
    """Makes one pass over the outbox, until `deadline` and for as long as `holds_lock` returns true."""

    def __init__(
        self, store: Store, settings: Settings, clock: Clock, deadline: datetime, holds_lock: LockCheck
    ) -> None:
        self._store = store
        self._clock = clock
        self._deadline = deadline
        self._holds_lock = holds_lock
        self._started_at = clock.now()
        self._slack = SlackClient(settings)
        self._fallback_channel = settings.fallback_channel
        self._is_known_writable = False

    def deliver(self, respect_backoff: bool) -> None:
        """Send the pending messages, and log a warning if any are left.

        With `respect_backoff`, send only those whose retry is due, and log nothing.
        """
        with self._store.reading() as db:
            pending = outbox.load_pending(db)
            rate_limit_end = outbox.find_rate_limit_end(db)
        is_pause_over = self._sleep_if_time_allows(self._seconds_until(rate_limit_end, MAX_RATE_LIMIT_PAUSE))
        if rate_limit_end and not is_pause_over:
            sent, reason = 0, "Slack's rate limit"
        else:
            sent, last_error = self._send_in_order(pending, respect_backoff)
            reason = last_error.code if last_error else "there was no time for more"
        if sent < len(pending) and not respect_backoff:
            unsent = pluralize(len(pending) - sent, "alert")
            _log.warning("%s not delivered (%s), and queued for later; 'test-alert' explains", unsent, reason)

    def _send_in_order(
        self, pending: Sequence[QueuedMessage], respect_backoff: bool
    ) -> tuple[int, DeliveryError | None]:
        """Send messages until the deadline, and return how many were sent and the last error, if any."""
        held_back: set[tuple[int, str, MessageAction]] = set()
        sent = 0
        last_error = None
        for message in pending:
            if self._clock.now() > self._deadline:
                break
            is_held_back = (message.incident_id, message.audience, message.action) in held_back
            if is_held_back or (respect_backoff and self._seconds_until(message.due_at, MAX_BACKOFF)):
                held_back |= _held_back_by(message)
            elif error := self._send_and_record(message):
                held_back |= _held_back_by(message)
                last_error = error
                if error.affects_every_call:
                    break
            else:
                sent += 1
        return sent, last_error

    def _seconds_until(self, due_at: datetime | None, max_wait: timedelta) -> float:
        """Return the seconds left until `due_at`, or 0 if it is None or has passed.

        No wait is ever set beyond `max_wait`. A longer one dates from before the clock stepped back, and is over.
        """
        now = self._clock.now()
        return (due_at - now).total_seconds() if due_at and now < due_at <= now + max_wait else 0

    def _sleep_if_time_allows(self, seconds: float) -> bool:
        """Sleep and return True, or return False if that would pass the deadline or the clock has stepped back."""
        if not self._started_at <= self._clock.now() <= self._deadline - timedelta(seconds=seconds):
            return False
        self._clock.sleep(seconds)
        return True

    def _send_and_record(self, message: QueuedMessage) -> DeliveryError | None:
        """Send one message, with quick retries, and mark it as sent or postponed. Return the error if it failed."""
        self._require_writable_store(message)
        retry_delays = list(QUICK_RETRY_DELAYS_SECONDS)
        while self._holds_lock():  # without it, another worker may be sending the same messages by now
            try:
                receipt = self._send(message)
            except DeliveryError as error:
                if self._wait_for_quick_retry(error, retry_delays):
                    continue
                self._postpone(message, error)
                return error
            with self._store.writing() as db:
                outbox.mark_sent(db, message, receipt, self._clock.now())
            return None
        return DeliveryError(DeliveryErrorKind.NETWORK, "the store's lock on sending was lost")

    def _require_writable_store(self, message: QueuedMessage) -> None:
        """Write to the store before the first send, so that a full disk raises before anything is sent.

        Otherwise the message could be sent but not marked as sent, and every tick would send it again.
        """
        if not self._is_known_writable:
            with self._store.writing() as db:
                outbox.mark_due(db, message, self._clock.now())
            self._is_known_writable = True

    def _wait_for_quick_retry(self, error: DeliveryError, retry_delays: list[float]) -> bool:
        """Wait out a rate limit or a server error, if there is time, and return whether to try again.

        A server error uses up the first of `retry_delays`.
        """
        if error.kind is DeliveryErrorKind.RATE_LIMIT:
            return self._sleep_if_time_allows(max(error.retry_after_seconds, QUICK_RETRY_DELAYS_SECONDS[0]))
        if error.kind is DeliveryErrorKind.SERVER and retry_delays:
            return self._sleep_if_time_allows(retry_delays.pop(0))
        return False

    def _postpone(self, message: QueuedMessage, error: DeliveryError) -> None:
        """Record a failed attempt. The next is due when the rate limit ends, or after an exponential backoff."""
        if error.kind is DeliveryErrorKind.RATE_LIMIT:
            delay = min(timedelta(seconds=error.retry_after_seconds), MAX_RATE_LIMIT_PAUSE)
            error_code = outbox.RATE_LIMITED
        else:
            delay = min(FIRST_BACKOFF * 2 ** min(message.attempts, MAX_BACKOFF_DOUBLINGS), MAX_BACKOFF)
            error_code = error.code
        due_at = self._clock.now() + delay
        with self._store.writing() as db:
            outbox.postpone(db, message, due_at, error_code)

    def _send(self, message: QueuedMessage) -> Receipt:
        """Send a message, as plain text if Slack rejects its blocks."""
        try:
            return self._send_body(message, message.body)
        except DeliveryError as error:
            if error.kind is not DeliveryErrorKind.BLOCKS:
                raise
        return self._send_body(message, {"text": message.body["text"]})

    def _send_body(self, message: QueuedMessage, body: dict[str, object]) -> Receipt:
        """Post, reply or edit as the message's action says.

        If its thread cannot be used, a reply starts a new one and an edit is dropped. A webhook cannot edit and has
        only one channel, so it drops edits and consumers' messages.
        """
        is_edit = message.action is MessageAction.UPDATE
        if self._slack.is_webhook:
            if not is_edit and message.audience in PRODUCER_AUDIENCES:
                self._slack.post(None, body)
            return Receipt()
        reply = self._send_to_existing_thread(message, body)
        if reply or is_edit:
            return Receipt(reply=reply)
        return Receipt(thread_root=self._start_thread(message, body))

    def _send_to_existing_thread(self, message: QueuedMessage, body: dict[str, object]) -> MessageRef | None:
        """Reply in the audience's thread and return the reply, or edit its first message and return None.

        Return None too if the message is meant to start a thread, or if there is no thread to use.
        """
        with self._store.reading() as db:
            root = outbox.find_thread_root(db, message.incident_id, message.audience)
        if not root or message.action is MessageAction.POST:
            return None
        try:
            if message.action is not MessageAction.UPDATE:
                return self._slack.post(root.channel, body, root.ts, message.action is MessageAction.BROADCAST)
            self._slack.update(root, body)
        except DeliveryError as error:
            if not _is_destination_unusable(error, message):
                raise
        return None

    def _start_thread(self, message: QueuedMessage, body: dict[str, object]) -> MessageRef:
        """Post to the message's channel or, if that will never work, to the fallback channel with a note of why."""
        try:
            return self._slack.post(message.channel, body)
        except DeliveryError as error:
            if not _is_destination_unusable(error, message) or self._fallback_channel in (None, message.channel):
                raise
            reason = (
                f"Slack refused {message.channel} ({error.code})" if message.channel else "no channel is named for it"
            )
            return self._slack.post(self._fallback_channel, append_note(body, f"This is here because {reason}."))


def _held_back_by(message: QueuedMessage) -> set[tuple[int, str, MessageAction]]:
    """Return the incident, audience and action of the later messages that have to wait for an unsent one."""
    actions = [MessageAction.UPDATE] if message.action is MessageAction.UPDATE else list(MessageAction)
    return {(message.incident_id, message.audience, action) for action in actions}


def _is_destination_unusable(error: DeliveryError, message: QueuedMessage) -> bool:
    """Return whether Slack has rejected a channel or a thread, or keeps rejecting the message with an unknown error."""
    if error.kind is DeliveryErrorKind.OTHER:
        return message.attempts >= MAX_ATTEMPTS_BEFORE_FALLBACK
    return error.is_destination_gone
