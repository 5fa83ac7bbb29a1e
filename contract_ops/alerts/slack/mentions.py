"""Tell the people that a contract names from its channels, and write the markup that notifies them."""

from __future__ import annotations

import re

# Each may be written bare, after an @, or in Slack's own markup, which may end in a label.
_BROADCAST = re.compile(r"@?(here|channel|everyone)|<!(here|channel|everyone)(?:\|[^<>]*)?>", re.IGNORECASE | re.ASCII)
_ID = r"[SUW](?=[A-Z]*[0-9]|[A-Z]{8})[A-Z0-9]{2,30}"  # a short word in capitals, such as SRE, is no id
_USER_OR_GROUP = re.compile(rf"@?({_ID})|<(?:@|!subteam\^)({_ID})(?:\|[^<>]*)?>")


def mention_markup(target: str) -> str | None:
    """Return the markup that notifies `here`, `channel`, `everyone`, or a user or a user group by its id.

    Return None for anything else, since Slack notifies nobody by a name or a handle.
    """
    if match := _BROADCAST.fullmatch(target):
        return f"<!{(match[1] or match[2]).lower()}>"
    if match := _USER_OR_GROUP.fullmatch(target):
        slack_id = match[1] or match[2]
        return f"<!subteam^{slack_id}>" if slack_id.startswith("S") else f"<@{slack_id}>"
    return None


def names_people(target: str) -> bool:
    """Return whether a target is a mention or a handle, as opposed to a channel."""
    return target.startswith("@") or mention_markup(target) is not None
