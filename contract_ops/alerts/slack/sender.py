"""Take waiting messages to Slack, in order within each thread, and record each as it goes."""

from __future__ import annotations

import logging
from datetime import datetime, timedelta

from contract_ops.alerts.messages import with_note
from contract_ops.alerts.slack.client import Refusal, Slack, Trouble
from contract_ops.common.clock import Clock
from contract_ops.common.formatting import counted
from contract_ops.common.settings import Settings
from contract_ops.model.incidents import ESCALATION, OWNER
from contract_ops.store import outbox
from contract_ops.store.backends.base import Held
from contract_ops.store.database import Store
from contract_ops.store.outbox import Action, Place, Queued

QUICK_RETRIES = (0.25, 0.75)  # seconds before each further try after a 5xx
FOR_GOOD = 3  # refusals with an error that we do not know, after which the fallback channel is tried
FIRST_BACKOFF, LONGEST_BACKOFF = timedelta(seconds=30), timedelta(minutes=15)
LONGEST_PAUSE = timedelta(hours=1)  # that a rate limit is granted

_log = logging.getLogger("contract_ops")


class Courier:
    def __init__(self, store: Store, settings: Settings, clock: Clock, deadline: datetime, sole: Held) -> None:
        self.store, self.clock, self.deadline, self.sole = store, clock, deadline, sole
        self.began = clock.now()
        self.slack = Slack(settings)
        self.fallback = settings.fallback_channel
        self.writable = False

    def deliver(self, backing_off: bool) -> None:
        with self.store.reading() as db:
            waiting, paused_until = outbox.waiting(db), outbox.paused_until(db)
        held: set[tuple[int, str]] = set()
        left, fault = len(waiting), "there was no time for more"
        if not self._wait(self._seconds_to(paused_until, LONGEST_PAUSE)) and paused_until:
            waiting, fault = [], "Slack's rate limit"
        for message in waiting:
            thread = message.incident_id, message.audience
            if self.clock.now() > self.deadline:
                break
            if thread in held or (backing_off and self._seconds_to(message.due_at, LONGEST_BACKOFF)):
                held.add(thread)
            elif refusal := self._try(message):
                held.add(thread)
                fault = refusal.error
                if refusal.trouble in (Trouble.RATE, Trouble.SERVER, Trouble.NETWORK, Trouble.ACCESS):
                    break
            else:
                left -= 1
        if left and not backing_off:
            _log.warning(
                "%s not delivered (%s), and queued for later; 'test-alert' explains", counted(left, "alert"), fault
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

    def _try(self, message: Queued) -> Refusal | None:
        if not self.writable:  # tried first, or on a full disk every tick would send the same message again
            with self.store.writing() as db:
                outbox.mark_due(db, message, self.clock.now())
            self.writable = True
        retries = list(QUICK_RETRIES)
        while True:
            if not self.sole():  # another worker may be sending the same messages by now
                return Refusal(Trouble.NETWORK, "the store's lock on sending was lost")
            try:
                place = self._send(message)
            except Refusal as refusal:
                limited = refusal.trouble is Trouble.RATE
                if limited and self._wait(max(refusal.retry_after, QUICK_RETRIES[0])):
                    continue
                if refusal.trouble is Trouble.SERVER and retries and self._wait(retries.pop(0)):
                    continue
                backoff = min(FIRST_BACKOFF * 2 ** min(message.attempts, 10), LONGEST_BACKOFF)
                due = self.clock.now() + (
                    min(timedelta(seconds=refusal.retry_after), LONGEST_PAUSE) if limited else backoff
                )
                with self.store.writing() as db:
                    outbox.postpone(db, message, due, outbox.RATE_LIMITED if limited else refusal.error)
                return refusal
            with self.store.writing() as db:
                outbox.mark_sent(db, message, place, self.clock.now())
            return None

    def _send(self, message: Queued) -> Place | None:
        """Where it was posted, if it begins a thread."""
        try:
            return self._send_as(message, message.body)
        except Refusal as refusal:
            if refusal.trouble is not Trouble.BLOCKS:
                raise
        return self._send_as(message, {"text": message.body["text"]})

    def _send_as(self, message: Queued, body: dict[str, object]) -> Place | None:
        if self.slack.is_webhook:
            if message.action is not Action.UPDATE and message.audience in (OWNER, ESCALATION):
                self.slack.post(None, body)
            return None
        with self.store.reading() as db:
            root = outbox.root(db, message.incident_id, message.audience)
        try:
            if root and message.action is Action.UPDATE:
                self.slack.update(root, body)
            elif root and message.action is not Action.POST:
                self.slack.post(root.channel, body, root.ts, message.action is Action.BROADCAST)
        except Refusal as refusal:
            if refusal.trouble not in (Trouble.CHANNEL, Trouble.MESSAGE):
                raise
            root = None
        if message.action is Action.UPDATE or (root and message.action is not Action.POST):
            return None
        try:
            return self.slack.post(message.channel, body)
        except Refusal as refusal:
            for_good = refusal.trouble is Trouble.CHANNEL or (
                refusal.trouble is Trouble.OTHER and message.attempts >= FOR_GOOD
            )
            if not for_good or self.fallback in (None, message.channel):
                raise
            why = (
                f"Slack refused {message.channel} ({refusal.error})"
                if message.channel
                else "no channel is named for it"
            )
            return self.slack.post(self.fallback, with_note(body, f"This is here because {why}."))
