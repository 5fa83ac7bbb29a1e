"""Put text from contracts and data into Markdown safely."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from contract_ops.reporting.dagster_names import is_web_url
from contract_ops.reporting.terminal import escape_control_chars

# Markdown's punctuation, and what makes a bare address a link: the colon of "https://" and the dot of "www.".
_MARKUP = re.compile(r"([\\`*_{}\[\]<>()#+!|~&$@]|:(?=/)|(?<=www)\.)")


def escape_markdown(value: str) -> str:
    """Return text on one line, with nothing left in it that could be taken for markup or a link."""
    one_line = " ".join(value.split())
    return _MARKUP.sub(r"\\\1", escape_control_chars(one_line))


def markdown_link(label: str, url: str) -> str:
    """Return a link to a web address. Any other address is shown as text after the label, which is not escaped."""
    if not is_web_url(url):
        return f"{label}: {escape_markdown(url)}"
    return f"[{label}]({quote(url, safe=':/?#&=%+,;@')})"


def markdown_image_url(svg: str) -> str:
    """Return a URL that holds an SVG image itself."""
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"


def markdown_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table of these cells, which must be Markdown already."""
    rule = ["---"] * len(headers)
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, rule, *rows])
