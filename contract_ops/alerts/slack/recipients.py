"""Find the recipients in a contract that Slack cannot reach, without calling Slack."""

from __future__ import annotations

import re
from collections.abc import Iterator

from contract_ops.alerts.slack.mentions import mention_markup, names_people
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Contract

_CHANNEL = re.compile(r"#?[^\s#@<>/,.:]{1,80}")  # a name or an id; names may be in any script
_MENTION_REMEDY = (
    "Slack needs an id, so write a member's (U…, from 'Copy member ID'), a user group's (S…, from 'Copy group ID'), "
    "'here' or 'channel', and several as a list"
)


def describe_unreachable_recipients(contract: Contract) -> Iterator[str]:
    """Yield a warning for each mention that would notify nobody, and each channel that cannot be one of Slack's."""
    people = [("mention", target) for target in contract.alerting.mention]
    channels = [contract.channel, *(consumer.channel for consumer in contract.consumers)]
    if escalate_to := contract.alerting.escalate_to:
        if names_people(escalate_to):
            people.append(("escalateTo", escalate_to))
        else:
            channels.append(escalate_to)
    for key, target in people:
        if not mention_markup(target):
            yield f"the {key} {quote_value(target)} would notify nobody; {_MENTION_REMEDY}"
    for channel in dict.fromkeys(channels):
        if channel and not _CHANNEL.fullmatch(channel):
            yield f"{quote_value(channel)} is no Slack channel; write one name, like '#data-alerts', or one id"
