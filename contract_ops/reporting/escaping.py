"""Users' text as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from contract_ops.reporting.dagster_names import is_web_url
from contract_ops.reporting.terminal import escape_control_chars


def escape_markdown(value: str) -> str:
    """Users' text, with nothing in it left to be taken for markup or a link."""
    return re.sub(
        r"([\\`*_{}\[\]<>()#+!|~&$@]|:(?=/)|(?<=www)\.)", r"\\\1", escape_control_chars(" ".join(value.split()))
    )


def markdown_link(label: str, url: str) -> str:
    return f"[{label}]({quote(url, safe=':/?#&=%+,;@')})" if is_web_url(url) else f"{label}: {escape_markdown(url)}"


def markdown_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Its cells are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *rows])
