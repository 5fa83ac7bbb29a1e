"""Calls to Slack through its own client, with every fault sorted by what can be done about it."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError

from contract_ops.common.settings import Settings
from contract_ops.store.outbox import MessageRef

TIMEOUT_SECONDS = 4
DEFAULT_RETRY_AFTER_SECONDS, MAX_RETRY_AFTER_SECONDS = 30, 3600  # seconds


class DeliveryErrorKind(Enum):
    RATE_LIMIT = auto()  # wait as long as Slack says
    SERVER = auto()  # Slack said that it failed, so a second try cannot post twice
    NETWORK = auto()  # it may have been posted
    ACCESS = auto()  # nothing will go through until someone mends the set-up
    CHANNEL = auto()
    MESSAGE = auto()  # the one to reply to, or to update, is gone
    BLOCKS = auto()
    OTHER = auto()


_ERRORS = {
    DeliveryErrorKind.RATE_LIMIT: "ratelimited rate_limited",
    DeliveryErrorKind.SERVER: "service_unavailable request_timeout",
    DeliveryErrorKind.NETWORK: "internal_error fatal_error",
    DeliveryErrorKind.ACCESS: "invalid_auth not_authed token_revoked token_expired account_inactive missing_scope "
    "not_allowed_token_type invalid_token no_service no_team team_disabled",
    DeliveryErrorKind.CHANNEL: "team_access_not_granted no_permission access_denied "
    "channel_not_found not_in_channel is_archived channel_is_archived restricted_action "
    "restricted_action_read_only_channel restricted_action_thread_only_channel action_prohibited ekm_access_denied",
    DeliveryErrorKind.MESSAGE: "thread_not_found message_not_found cant_update_message edit_window_closed "
    "cannot_reply_to_message "
    "restricted_action_thread_locked restricted_action_non_threadable_channel",
    DeliveryErrorKind.BLOCKS: "invalid_blocks invalid_blocks_format msg_blocks_too_long msg_too_long invalid_payload",
}
_TROUBLES = {error: trouble for trouble, errors in _ERRORS.items() for error in errors.split()}

# The client logs requests, whose address or headers hold the secret.
_SILENT = logging.Logger("slack_sdk", logging.CRITICAL + 1)


@dataclass
class DeliveryError(Exception):
    kind: DeliveryErrorKind
    code: str  # safe to store and to show
    retry_after: float = 0


class SlackClient:
    """A bot token where there is one; otherwise a webhook, which has one channel and neither threads nor edits."""

    def __init__(self, settings: Settings) -> None:
        token, url = settings.slack_bot_token, settings.slack_webhook_url
        options: dict[str, Any] = {"timeout": TIMEOUT_SECONDS, "retry_handlers": [], "logger": _SILENT}
        self.is_webhook = not token
        self._client = WebClient(token.get_secret_value().strip() if token else None, settings.slack_api_url, **options)
        self._webhook = WebhookClient(url.get_secret_value().strip() if url else "", **options)

    def post(
        self, channel: str | None, body: dict[str, Any], thread: str | None = None, broadcast: bool = False
    ) -> MessageRef:
        with _sorted_faults():
            if self.is_webhook:
                answer = self._webhook.send_dict(body)
                if answer.status_code != 200:
                    raise _refusal(answer.status_code, answer.body, answer.headers)
                return MessageRef("", "")
            if not channel:
                raise DeliveryError(DeliveryErrorKind.CHANNEL, "no_channel")
            posted = self._client.chat_postMessage(
                channel=channel, thread_ts=thread, reply_broadcast=broadcast or None, unfurl_links=False, **body
            )
            return MessageRef(str(posted["channel"]), str(posted["ts"]))

    def update(self, place: MessageRef, body: dict[str, Any]) -> None:
        with _sorted_faults():
            self._client.chat_update(channel=place.channel, ts=place.ts, **body)

    def fetch_acknowledgers(self, place: MessageRef) -> list[str]:
        """The ids of those who have reacted to a message with eyes."""
        with _sorted_faults():
            reactions = self._client.reactions_get(channel=place.channel, timestamp=place.ts)["message"].get(
                "reactions", ()
            )
            return [user for reaction in reactions if reaction["name"] == "eyes" for user in reaction["users"]]

    def fetch_identity(self) -> tuple[str, str, set[str]]:
        """The bot's name, its workspace's, and its scopes."""
        with _sorted_faults():
            answer = self._client.auth_test()
            return (
                answer["user"],
                answer["team"],
                set(_header(answer.headers, "x-oauth-scopes").replace(",", " ").split()),
            )


@contextmanager
def _sorted_faults() -> Iterator[None]:
    try:
        yield
    except DeliveryError:
        raise
    except SlackApiError as error:
        answer: Any = error.response
        if isinstance(answer, dict):  # the body was not JSON
            raise _refusal(answer.get("status", 502), "", answer.get("headers", {})) from None
        name = answer.data.get("error", "") if isinstance(answer.data, dict) else ""
        raise _refusal(answer.status_code, name, answer.headers) from None
    except Exception as error:  # its text may hold the webhook's address or the token
        raise DeliveryError(DeliveryErrorKind.NETWORK, type(getattr(error, "reason", None) or error).__name__) from None


def _refusal(status: int, error: str, headers: dict[str, Any]) -> DeliveryError:
    trouble = (
        DeliveryErrorKind.RATE_LIMIT
        if status == 429
        else DeliveryErrorKind.SERVER
        if status >= 500
        else _TROUBLES.get(error, DeliveryErrorKind.OTHER)
    )
    asked = _header(headers, "retry-after")
    wait = min(int(asked), MAX_RETRY_AFTER_SECONDS) if asked.isdecimal() else DEFAULT_RETRY_AFTER_SECONDS
    return DeliveryError(trouble, error if error.isidentifier() and len(error) < 60 else f"HTTP {status}", wait)


def _header(headers: dict[str, Any], name: str) -> str:
    value = next((value for key, value in headers.items() if key.lower() == name), "")
    return str(value[0] if isinstance(value, list) else value)
