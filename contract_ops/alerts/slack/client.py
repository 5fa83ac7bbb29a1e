"""Call Slack through its own SDK, and raise every failure as a `DeliveryError` that says what can be done about it."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from http import HTTPStatus
from typing import Any, TypeVar

from slack_sdk import WebClient, WebhookClient
from slack_sdk.errors import SlackApiError

from contract_ops.common.deadlines import call_within
from contract_ops.common.settings import Settings
from contract_ops.store.outbox import MessageRef

T = TypeVar("T")

TIMEOUT_SECONDS = 4  # for the whole of one call
DEFAULT_RETRY_AFTER_SECONDS = 30  # where Slack sends no usable Retry-After header
MAX_RETRY_AFTER_SECONDS = 3600
MAX_ERROR_CODE_CHARS = 59  # a longer answer is not one of Slack's codes, and may not be safe to show


class DeliveryErrorKind(Enum):
    """The kinds of failure that call for different handling."""

    RATE_LIMIT = auto()  # wait as long as Slack says
    SERVER = auto()  # Slack said that it failed, so a second try cannot post twice
    NETWORK = auto()  # the message may have been posted
    ACCESS = auto()  # nothing will go through until someone fixes the set-up
    CHANNEL = auto()  # this channel is missing, or closed to the app
    MESSAGE = auto()  # the message to reply to, or to update, is gone or locked
    BLOCKS = auto()  # the message's layout or size was rejected
    OTHER = auto()


_CODES_BY_KIND = {
    DeliveryErrorKind.RATE_LIMIT: "ratelimited rate_limited",
    DeliveryErrorKind.SERVER: "service_unavailable request_timeout",
    DeliveryErrorKind.NETWORK: "internal_error fatal_error",
    DeliveryErrorKind.ACCESS: """
        invalid_auth not_authed token_revoked token_expired account_inactive missing_scope not_allowed_token_type
        invalid_token no_service no_team team_disabled accesslimited org_login_required team_added_to_org
        two_factor_setup_required""",
    DeliveryErrorKind.CHANNEL: """
        team_access_not_granted no_permission access_denied channel_not_found not_in_channel is_archived
        is_inactive team_not_found channel_is_archived restricted_action restricted_action_read_only_channel
        restricted_action_thread_only_channel action_prohibited ekm_access_denied posting_to_general_channel_denied""",
    DeliveryErrorKind.MESSAGE: """
        thread_not_found message_not_found cant_update_message edit_window_closed cannot_reply_to_message
        restricted_action_thread_locked restricted_action_non_threadable_channel""",
    DeliveryErrorKind.BLOCKS: "invalid_blocks invalid_blocks_format msg_blocks_too_long msg_too_long invalid_payload",
}
_KIND_BY_CODE = {code: kind for kind, codes in _CODES_BY_KIND.items() for code in codes.split()}

# The SDK logs requests, whose address or headers hold the secret.
_SILENT_LOGGER = logging.Logger("slack_sdk", logging.CRITICAL + 1)


@dataclass
class DeliveryError(Exception):
    """A call that Slack rejected, or that did not reach it."""

    kind: DeliveryErrorKind
    code: str  # Slack's error code or another short description, safe to store and to show
    retry_after_seconds: float = 0

    @property
    def is_destination_gone(self) -> bool:
        """Whether the channel or the thread cannot be used, so that others may still work."""
        return self.kind in (DeliveryErrorKind.CHANNEL, DeliveryErrorKind.MESSAGE)

    @property
    def affects_every_call(self) -> bool:
        """Whether a call about any other message would fail too."""
        return self.kind in (
            DeliveryErrorKind.RATE_LIMIT,
            DeliveryErrorKind.SERVER,
            DeliveryErrorKind.NETWORK,
            DeliveryErrorKind.ACCESS,
        )


class SlackClient:
    """Calls Slack with the bot token if there is one, and otherwise through the webhook.

    A webhook has one channel, and neither threads nor edits. Every method raises `DeliveryError` if its call fails.
    """

    def __init__(self, settings: Settings) -> None:
        token = settings.slack_bot_token
        url = settings.slack_webhook_url
        options: dict[str, Any] = {"timeout": TIMEOUT_SECONDS, "retry_handlers": [], "logger": _SILENT_LOGGER}
        self.is_webhook = not token
        self._client = WebClient(token.get_secret_value().strip() if token else None, settings.slack_api_url, **options)
        self._webhook = WebhookClient(url.get_secret_value().strip() if url else "", **options)

    def post(
        self, channel: str | None, body: dict[str, Any], thread: str | None = None, broadcast: bool = False
    ) -> MessageRef:
        """Post a message and return its reference, which is empty for a webhook.

        `thread` is the timestamp of the message to reply to. With `broadcast`, the channel shows the reply too.
        """
        if self.is_webhook:
            response = _call(lambda: self._webhook.send_dict(body))
            if response.status_code != HTTPStatus.OK:
                raise _error_from_response(response.status_code, response.body, response.headers)
            return MessageRef("", "")
        if not channel:
            raise DeliveryError(DeliveryErrorKind.CHANNEL, "no_channel")

        def post_as_bot() -> MessageRef:
            posted = self._client.chat_postMessage(
                channel=channel, thread_ts=thread, reply_broadcast=broadcast or None, unfurl_links=False, **body
            )
            return MessageRef(str(posted["channel"]), str(posted["ts"]))

        return _call(post_as_bot)

    def update(self, message: MessageRef, body: dict[str, Any]) -> None:
        """Replace the content of a posted message."""
        _call(lambda: self._client.chat_update(channel=message.channel, ts=message.ts, **body))

    def fetch_acknowledgers(self, message: MessageRef) -> list[str]:
        """Return the ids of the users who have reacted to a message with the eyes emoji."""

        def fetch() -> list[str]:
            response = self._client.reactions_get(channel=message.channel, timestamp=message.ts, full=True)
            reactions = response["message"].get("reactions", ())
            return [user for reaction in reactions if reaction["name"] == "eyes" for user in reaction["users"]]

        return _call(fetch)

    def fetch_identity(self) -> tuple[str, str, set[str]]:
        """Return the bot's name, its workspace's name, and its OAuth scopes."""

        def fetch() -> tuple[str, str, set[str]]:
            response = self._client.auth_test()
            scopes = _read_header(response.headers, "x-oauth-scopes").replace(",", " ").split()
            return response["user"], response["team"], set(scopes)

        return _call(fetch)


def _call(request: Callable[[], T]) -> T:
    """Make a request within `TIMEOUT_SECONDS`, and raise any exception as a `DeliveryError` that holds no secret."""
    try:
        return call_within(TIMEOUT_SECONDS, request)
    except SlackApiError as error:
        response: Any = error.response
        if isinstance(response, dict):  # the body was not JSON
            status = response.get("status", HTTPStatus.BAD_GATEWAY.value)
            raise _error_from_response(status, "", response.get("headers", {})) from None
        code = response.data.get("error", "") if isinstance(response.data, dict) else ""
        raise _error_from_response(response.status_code, code, response.headers) from None
    except Exception as error:  # only its type is kept, as its text may hold the webhook's address or the token
        cause = getattr(error, "reason", None) or error
        raise DeliveryError(DeliveryErrorKind.NETWORK, type(cause).__name__) from None


def _error_from_response(status: int, code: str, headers: dict[str, Any]) -> DeliveryError:
    """Return the error for a failed response, from its HTTP status, its error code and its Retry-After header."""
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        kind = DeliveryErrorKind.RATE_LIMIT
    elif status >= HTTPStatus.INTERNAL_SERVER_ERROR:
        kind = DeliveryErrorKind.SERVER
    else:
        kind = _KIND_BY_CODE.get(code, DeliveryErrorKind.OTHER)
    retry_after = _read_header(headers, "retry-after")
    seconds = min(int(retry_after), MAX_RETRY_AFTER_SECONDS) if retry_after.isdecimal() else DEFAULT_RETRY_AFTER_SECONDS
    is_safe_code = code.isidentifier() and len(code) <= MAX_ERROR_CODE_CHARS
    return DeliveryError(kind, code if is_safe_code else f"HTTP {status}", seconds)


def _read_header(headers: dict[str, Any], name: str) -> str:
    """Return the first value of the HTTP header whose lower-case name is `name`, or "" if there is none."""
    value = next((value for key, value in headers.items() if key.lower() == name), "")
    return str(value[0] if isinstance(value, list) else value)
