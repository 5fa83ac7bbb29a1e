"""Write Slack's markup safely: no value from the data can format text, mention anyone or exceed a length limit."""

from __future__ import annotations

import re
from typing import Any

from contract_ops.alerts.slack.mentions import mention_markup
from contract_ops.reporting.dagster_names import is_web_url
from contract_ops.reporting.terminal import escape_control_chars

# With these, and a limit on how many items a message shows, it stays under Slack's 3,000 characters a section and
# about 13,000 in all, whatever the data.
MAX_HEADER_CHARS = 150
MAX_NAME_CHARS = 150
MAX_LINE_CHARS = 700
MAX_DETAIL_CHARS = 250
MAX_COMMAND_CHARS = 350
MAX_URL_CHARS = 1000
MAX_MENTION_CHARS = 60

_FORMATTING_CHARACTER = re.compile(r"[*~`]|(?<!\w)_|_(?!\w)")
_SOFT_HYPHEN = "\u00ad"  # invisible, and Slack formats nothing that touches one


def header_block(text: str) -> dict[str, Any]:
    """Return a Block Kit header that shows `text`, which is escaped and cut here."""
    plain_text = {"type": "plain_text", "text": _escape_and_truncate(text, MAX_HEADER_CHARS), "emoji": False}
    return {"type": "header", "text": plain_text}


def section_block(markup: str) -> dict[str, Any]:
    """Return a Block Kit section that shows `markup`, whose untrusted parts must have been escaped."""
    return {"type": "section", "text": {"type": "mrkdwn", "text": markup, "verbatim": True}}


def escape_text(text: str, max_chars: int) -> str:
    """Return markup of at most `max_chars` that shows `text` literally, on one line."""
    # Disarming the formatting characters lengthens the text, so cut it shorter until the result fits.
    room = max_chars
    while len(markup := _disarm_formatting(_escape_and_truncate(text, room))) > max_chars:
        room = room * 3 // 4
    return markup


def format_code(text: str) -> str:
    """Return markup that shows `text` as code, so that it can be copied. Code cannot hold a backtick."""
    escaped = _escape_entities(escape_control_chars(text))
    return _disarm_formatting(escaped) if "`" in text else f"`{escaped}`"


def format_link(url: str, label: str) -> str:
    """Return markup for a link, or for plain text if `url` is not a web address or is too long."""
    target = _escape_entities(url).replace("|", "%7C")
    if is_web_url(url) and len(target) <= MAX_URL_CHARS:
        return f"<{target}|{label}>"
    return f"{label}: {escape_text(url, MAX_DETAIL_CHARS)}"


def format_mention(target: str) -> str:
    """Return markup that notifies a target, or that shows it as plain text if Slack cannot notify it."""
    return mention_markup(target) or escape_text(target, MAX_MENTION_CHARS)


def _disarm_formatting(text: str) -> str:
    """Surround each character that could begin bold, italic, struck or code text with soft hyphens."""
    return _FORMATTING_CHARACTER.sub(rf"{_SOFT_HYPHEN}\g<0>{_SOFT_HYPHEN}", text)


def _escape_and_truncate(text: str, max_chars: int) -> str:
    """Return `text` escaped, on one line, and cut to `max_chars` without splitting an entity such as `&amp;`."""
    escaped = _escape_entities(escape_control_chars(text[: max_chars + 1].replace(_SOFT_HYPHEN, "")))
    if len(escaped) <= max_chars:
        return escaped
    return re.sub("&[a-z]*$", "", escaped[: max_chars - 1]) + "…"


def _escape_entities(text: str) -> str:
    """Replace the three characters that Slack reserves with their HTML entities."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
