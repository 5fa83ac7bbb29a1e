"""Take waiting messages to Slack, in order within each thread, and record each as it goes."""

from __future__ import annotations

import logging
from datetime import datetime, timedelta

from contract_ops.alerts.messages import append_note
from contract_ops.alerts.slack.client import DeliveryError, DeliveryErrorKind, SlackClient
from contract_ops.common.clock import Clock
from contract_ops.common.formatting import pluralize
from contract_ops.common.settings import Settings
from contract_ops.model.incidents import ESCALATION_AUDIENCE, OWNER_AUDIENCE
from contract_ops.store import outbox
from contract_ops.store.backends.base import LockCheck
from contract_ops.store.database import Store
from contract_ops.store.outbox import MessageAction, MessageRef, QueuedMessage

QUICK_RETRY_DELAYS_SECONDS = (0.25, 0.75)  # seconds before each further try after a 5xx
MAX_ATTEMPTS_BEFORE_FALLBACK = (
    3  # refusals with an error that we do not know, after which the fallback channel is tried
)
FIRST_BACKOFF, MAX_BACKOFF = timedelta(seconds=30), timedelta(minutes=15)
MAX_RATE_LIMIT_PAUSE = timedelta(hours=1)  # that a rate limit is granted

_log = logging.getLogger("contract_ops")


class SlackSender:
    def __init__(self, store: Store, settings: Settings, clock: Clock, deadline: datetime, sole: LockCheck) -> None:
        self.store, self.clock, self.deadline, self.sole = store, clock, deadline, sole
        self.began = clock.now()
        self.slack = SlackClient(settings)
        self.fallback = settings.fallback_channel
        self.writable = False

    def deliver(self, backing_off: bool) -> None:
        with self.store.reading() as db:
            waiting, paused_until = outbox.load_pending(db), outbox.find_rate_limit_end(db)
        held: set[tuple[int, str]] = set()
        left, fault = len(waiting), "there was no time for more"
        if not self._wait(self._seconds_to(paused_until, MAX_RATE_LIMIT_PAUSE)) and paused_until:
            waiting, fault = [], "Slack's rate limit"
        for message in waiting:
            thread = message.incident_id, message.audience
            if self.clock.now() > self.deadline:
                break
            if thread in held or (backing_off and self._seconds_to(message.due_at, MAX_BACKOFF)):
                held.add(thread)
            elif refusal := self._try(message):
                held.add(thread)
                fault = refusal.code
                if refusal.kind in (
                    DeliveryErrorKind.RATE_LIMIT,
                    DeliveryErrorKind.SERVER,
                    DeliveryErrorKind.NETWORK,
                    DeliveryErrorKind.ACCESS,
                ):
                    break
            else:
                left -= 1
        if left and not backing_off:
            _log.warning(
                "%s not delivered (%s), and queued for later; 'test-alert' explains", pluralize(left, "alert"), fault
            )

    def _seconds_to(self, due: datetime | None, longest: timedelta) -> float:
        """A wait longer than any that is ever set dates from before the clock stepped back, and is over."""
        now = self.clock.now()
        return (due - now).total_seconds() if due and now < due <= now + longest else 0

    def _wait(self, seconds: float) -> bool:
        if not self.began <= self.clock.now() <= self.deadline - timedelta(seconds=seconds):
            return False
        self.clock.sleep(seconds)
        return True

    def _try(self, message: QueuedMessage) -> DeliveryError | None:
        if not self.writable:  # tried first, or on a full disk every tick would send the same message again
            with self.store.writing() as db:
                outbox.mark_due(db, message, self.clock.now())
            self.writable = True
        retries = list(QUICK_RETRY_DELAYS_SECONDS)
        while True:
            if not self.sole():  # another worker may be sending the same messages by now
                return DeliveryError(DeliveryErrorKind.NETWORK, "the store's lock on sending was lost")
            try:
                place = self._send(message)
            except DeliveryError as refusal:
                limited = refusal.kind is DeliveryErrorKind.RATE_LIMIT
                if limited and self._wait(max(refusal.retry_after, QUICK_RETRY_DELAYS_SECONDS[0])):
                    continue
                if refusal.kind is DeliveryErrorKind.SERVER and retries and self._wait(retries.pop(0)):
                    continue
                backoff = min(FIRST_BACKOFF * 2 ** min(message.attempts, 10), MAX_BACKOFF)
                due = self.clock.now() + (
                    min(timedelta(seconds=refusal.retry_after), MAX_RATE_LIMIT_PAUSE) if limited else backoff
                )
                with self.store.writing() as db:
                    outbox.postpone(db, message, due, outbox.RATE_LIMITED if limited else refusal.code)
                return refusal
            with self.store.writing() as db:
                outbox.mark_sent(db, message, place, self.clock.now())
            return None

    def _send(self, message: QueuedMessage) -> MessageRef | None:
        """Where it was posted, if it begins a thread."""
        try:
            return self._send_as(message, message.body)
        except DeliveryError as refusal:
            if refusal.kind is not DeliveryErrorKind.BLOCKS:
                raise
        return self._send_as(message, {"text": message.body["text"]})

    def _send_as(self, message: QueuedMessage, body: dict[str, object]) -> MessageRef | None:
        if self.slack.is_webhook:
            if message.action is not MessageAction.UPDATE and message.audience in (OWNER_AUDIENCE, ESCALATION_AUDIENCE):
                self.slack.post(None, body)
            return None
        with self.store.reading() as db:
            root = outbox.find_thread_root(db, message.incident_id, message.audience)
        try:
            if root and message.action is MessageAction.UPDATE:
                self.slack.update(root, body)
            elif root and message.action is not MessageAction.POST:
                self.slack.post(root.channel, body, root.ts, message.action is MessageAction.BROADCAST)
        except DeliveryError as refusal:
            if refusal.kind not in (DeliveryErrorKind.CHANNEL, DeliveryErrorKind.MESSAGE):
                raise
            root = None
        if message.action is MessageAction.UPDATE or (root and message.action is not MessageAction.POST):
            return None
        try:
            return self.slack.post(message.channel, body)
        except DeliveryError as refusal:
            for_good = refusal.kind is DeliveryErrorKind.CHANNEL or (
                refusal.kind is DeliveryErrorKind.OTHER and message.attempts >= MAX_ATTEMPTS_BEFORE_FALLBACK
            )
            if not for_good or self.fallback in (None, message.channel):
                raise
            why = (
                f"Slack refused {message.channel} ({refusal.code})" if message.channel else "no channel is named for it"
            )
            return self.slack.post(self.fallback, append_note(body, f"This is here because {why}."))
