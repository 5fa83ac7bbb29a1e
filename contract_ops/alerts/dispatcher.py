"""Deliver alerts: send the outbox to Slack, or print them where there is no Slack."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from datetime import timedelta

from contract_ops.common import progress
from contract_ops.common.clock import Clock
from contract_ops.common.settings import Settings
from contract_ops.reporting.terminal import join_safe_lines
from contract_ops.store import outbox
from contract_ops.store.database import Store

# After this long no new message is begun. A call that has begun may still take the Slack client's own timeout.
DELIVERY_TIMEOUT_SECONDS = 6.0


def drain_outbox(store: Store, settings: Settings, clock: Clock, *, respect_backoff: bool = False) -> None:
    """Send the pending messages to Slack, unless another process holds the lock on sending.

    A run tries every pending message. The sensor passes `respect_backoff`, to try only those whose retry is due.
    """
    if not settings.has_slack:
        return
    with store.reading() as db:
        if not outbox.load_pending(db):
            return
    deadline = clock.now() + timedelta(seconds=DELIVERY_TIMEOUT_SECONDS)
    with progress.step("sending alerts"), store.sender_lock(DELIVERY_TIMEOUT_SECONDS) as holds_lock:
        if holds_lock():
            from contract_ops.alerts.slack.sender import SlackSender  # Slack's client is slow to import

            SlackSender(store, settings, clock, deadline, holds_lock).deliver(respect_backoff)


def print_alerts(texts: Iterable[str]) -> None:
    """Print alerts to standard error, with their control characters escaped."""
    for text in texts:
        print(join_safe_lines(text.splitlines()), end="\n\n", file=sys.stderr)
