"""Send a test alert, and explain what is wrong with the set-up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from contract_ops.alerts.messages import build_plain_message
from contract_ops.alerts.slack.client import DeliveryError, DeliveryErrorKind, SlackClient
from contract_ops.common.settings import Settings
from contract_ops.model.results import Health

_NEW_TOKEN = "copy the Bot User OAuth Token (xoxb-…) from the app's OAuth & Permissions page into SLACK_BOT_TOKEN"
_REMEDIES = {
    "channel_not_found": "check the channel's name; if it is private, /invite the app to it",
    "not_in_channel": "/invite the app to the channel",
    "is_archived": "the channel is archived; name another",
    "channel_is_archived": "the webhook's channel is archived; make a webhook for another",
    "missing_scope": "give the app the scope chat:write, and install it again",
    "no_service": "the webhook is disabled or its address is wrong; make a new one",
    "invalid_token": "the webhook's address is wrong or has been revoked; make a new one",
    "account_inactive": "the app was removed from the workspace; install it again",
}
_REMEDIES_BY_TROUBLE = {
    DeliveryErrorKind.ACCESS: _NEW_TOKEN,
    DeliveryErrorKind.CHANNEL: "the workspace does not let the app post there; ask an admin, or name another channel",
    DeliveryErrorKind.RATE_LIMIT: "Slack is limiting the rate; try again in a minute",
    DeliveryErrorKind.SERVER: "Slack is failing; try again later",
    DeliveryErrorKind.NETWORK: "Slack was not reached; check the network, HTTPS_PROXY, and the webhook's or the API's address",
}
_TEXT = "This is a test alert from contract-ops. Nothing is wrong with any data."


def check_slack_setup(settings: Settings, channels: Sequence[str]) -> Iterator[tuple[Health, str]]:
    if not settings.has_slack:
        why = "print_alerts is on" if settings.print_alerts else "neither SLACK_BOT_TOKEN nor SLACK_WEBHOOK_URL is set"
        yield "error", f"{why}, so alerts are only printed"
        return
    slack = SlackClient(settings)
    if not slack.is_webhook:
        try:
            name, team, scopes = slack.fetch_identity()
        except DeliveryError as refusal:
            yield "error", f"the token: {_explained(refusal)}"
            return
        yield "pass", f"the token is {name}'s, in {team}"
        if "reactions:read" not in scopes:
            yield "warn", "the app lacks the scope reactions:read, so an eyes reaction will not acknowledge"
        if not settings.fallback_channel:
            yield "warn", "with no CONTRACT_OPS_FALLBACK_CHANNEL, alerts about the monitor itself have nowhere to go"
        if not channels:
            yield "error", "there is no channel to try; pass --channel"
    for channel in ["the webhook's channel"] if slack.is_webhook else channels:
        try:
            slack.post(channel, build_plain_message(_TEXT))
            yield "pass", f"{channel}: a test alert was posted"
        except DeliveryError as refusal:
            yield "error", f"{channel}: {_explained(refusal)}"


def _explained(refusal: DeliveryError) -> str:
    remedy = _REMEDIES.get(refusal.code) or _REMEDIES_BY_TROUBLE.get(refusal.kind)
    return f"{refusal.code}; {remedy or 'see the errors of chat.postMessage in the documentation of Slack'}"
