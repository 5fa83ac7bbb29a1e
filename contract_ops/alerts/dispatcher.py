"""Drain the outbox, one sender at a time."""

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

DELIVERY_TIMEOUT_SECONDS = 6.0  # seconds after which no new message is begun; a call that has begun takes up to 4 more


def drain_outbox(store: Store, settings: Settings, clock: Clock, *, respect_backoff: bool = False) -> None:
    """A run tries every waiting message. The sensor is `backing_off`: it tries only those that are due again."""
    if not settings.has_slack:
        return
    with store.reading() as db:
        if not outbox.load_pending(db):
            return
    deadline = clock.now() + timedelta(seconds=DELIVERY_TIMEOUT_SECONDS)
    with progress.step("sending alerts"), store.sender_lock(DELIVERY_TIMEOUT_SECONDS) as sole:
        if sole():
            from contract_ops.alerts.slack.sender import SlackSender  # Slack's client is slow to import

            SlackSender(store, settings, clock, deadline, sole).deliver(respect_backoff)


def print_alerts(texts: Iterable[str]) -> None:
    for text in texts:
        print(join_safe_lines(text.splitlines()), end="\n\n", file=sys.stderr)
