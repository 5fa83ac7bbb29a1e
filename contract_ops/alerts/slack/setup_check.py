"""Send a test alert, and explain what is wrong with the Slack set-up."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from contract_ops.alerts.messages import build_plain_message
from contract_ops.alerts.slack.client import DeliveryError, DeliveryErrorKind, SlackClient
from contract_ops.common.settings import Settings
from contract_ops.model.results import Health

_REMEDY_BY_CODE = {
    "channel_not_found": "check the channel's name; if it is private, /invite the app to it",
    "not_in_channel": "/invite the app to the channel",
    "is_archived": "the channel is archived; name another",
    "channel_is_archived": "the webhook's channel is archived; make a webhook for another",
    "missing_scope": "give the app the scope chat:write, and install it again",
    "no_service": "the webhook is disabled or its address is wrong; make a new one",
    "invalid_token": "the webhook's address is wrong or has been revoked; make a new one",
    "account_inactive": "the app was removed from the workspace; install it again",
}
_REMEDY_BY_KIND = {
    DeliveryErrorKind.ACCESS: (
        "copy the Bot User OAuth Token (xoxb-…) from the app's OAuth & Permissions page into SLACK_BOT_TOKEN"
    ),
    DeliveryErrorKind.CHANNEL: "the workspace does not let the app post there; ask an admin, or name another channel",
    DeliveryErrorKind.RATE_LIMIT: "Slack is limiting the rate; try again in a minute",
    DeliveryErrorKind.SERVER: "Slack is failing; try again later",
    DeliveryErrorKind.NETWORK: (
        "Slack was not reached; check the network, HTTPS_PROXY, and the webhook's or the API's address"
    ),
}
_TEST_ALERT = "This is a test alert from contract-ops. Nothing is wrong with any data."


def check_slack_setup(settings: Settings, channels: Sequence[str]) -> Iterator[tuple[Health, str]]:
    """Check the credentials and post a test alert to each channel, and yield a health and a line for each step.

    A webhook has a channel of its own, so it ignores `channels`.
    """
    if not settings.has_slack:
        why = "print_alerts is on" if settings.print_alerts else "neither SLACK_BOT_TOKEN nor SLACK_WEBHOOK_URL is set"
        yield "error", f"{why}, so alerts are only printed"
        return
    slack = SlackClient(settings)
    if slack.is_webhook:
        yield _post_test_alert(slack, "the webhook's channel")
    else:
        yield from _check_bot(slack, settings, channels)


def _check_bot(slack: SlackClient, settings: Settings, channels: Sequence[str]) -> Iterator[tuple[Health, str]]:
    """Yield the outcome of checking the bot's token, its scopes, the fallback channel and each of `channels`."""
    try:
        bot_name, workspace, scopes = slack.fetch_identity()
    except DeliveryError as error:
        yield "error", f"the token: {_explain_error(error)}"
        return
    yield "pass", f"the token is {bot_name}'s, in {workspace}"
    if "reactions:read" not in scopes:
        yield "warn", "the app lacks the scope reactions:read, so an eyes reaction will not acknowledge"
    if not settings.fallback_channel:
        yield "warn", "with no CONTRACT_OPS_FALLBACK_CHANNEL, alerts about the monitor itself have nowhere to go"
    if not channels:
        yield "error", "there is no channel to try; pass --channel"
    for channel in channels:
        yield _post_test_alert(slack, channel)


def _post_test_alert(slack: SlackClient, channel: str) -> tuple[Health, str]:
    """Post the test alert to a channel, and return the outcome."""
    try:
        slack.post(channel, build_plain_message(_TEST_ALERT))
    except DeliveryError as error:
        return "error", f"{channel}: {_explain_error(error)}"
    return "pass", f"{channel}: a test alert was posted"


def _explain_error(error: DeliveryError) -> str:
    """Return an error's code, followed by what to do about it."""
    remedy = _REMEDY_BY_CODE.get(error.code) or _REMEDY_BY_KIND.get(error.kind)
    return f"{error.code}; {remedy or 'see the errors of chat.postMessage in the documentation of Slack'}"
