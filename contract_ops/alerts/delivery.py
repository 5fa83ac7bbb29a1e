"""Send what is in the outbox."""

from __future__ import annotations

import logging
from collections.abc import Callable
from datetime import datetime

from contract_ops.settings import Settings
from contract_ops.store import outbox
from contract_ops.store.database import Store

TIMEOUT_SECONDS = 5

_log = logging.getLogger("contract_ops")


def drain(store: Store, settings: Settings, clock: Callable[[], datetime]) -> None:
    """Try each waiting message once. One that fails stays queued for the next run."""
    after = 0
    while True:
        with store.writing() as db:
            message = outbox.claim(db, clock(), after)
        if message is None:
            return
        after, fault = message.message_id, _send(message, settings)
        with store.writing() as db:
            if fault:
                outbox.release(db, message, clock(), fault)
            else:
                outbox.mark_sent(db, message, clock())
        if fault:
            _log.warning("an alert was not delivered (%s); it stays queued for the next run", fault)


def _send(message: outbox.Queued, settings: Settings) -> str | None:
    from slack_sdk import WebClient, WebhookClient
    from slack_sdk.errors import SlackApiError

    channel = message.channel or settings.fallback_channel
    try:
        if settings.slack_bot_token:
            if not channel:
                return "the contract names no Slack channel"
            token = settings.slack_bot_token.get_secret_value()
            client = WebClient(token, settings.slack_api_url, TIMEOUT_SECONDS, retry_handlers=[])
            client.chat_postMessage(channel=channel, **message.body)
        elif settings.slack_webhook_url:
            hook = WebhookClient(settings.slack_webhook_url.get_secret_value(), TIMEOUT_SECONDS, retry_handlers=[])
            if (status := hook.send_dict(message.body).status_code) != 200:
                return f"HTTP {status}"
    except SlackApiError as error:
        return (
            f"HTTP {error.response.status_code}" if error.response.status_code != 200 else str(error.response["error"])
        )
    except OSError as error:
        return type(error).__name__
    return None
