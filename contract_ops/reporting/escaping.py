"""Users' text as Markdown."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from contract_ops.reporting.dagster_names import is_web
from contract_ops.reporting.terminal import inert


def text(value: str) -> str:
    """Users' text, with nothing in it left to be taken for markup or a link."""
    return re.sub(r"([\\`*_{}\[\]<>()#+!|~&$@]|:(?=/)|(?<=www)\.)", r"\\\1", inert(" ".join(value.split())))


def link(label: str, url: str) -> str:
    return f"[{label}]({quote(url, safe=':/?#&=%+,;@')})" if is_web(url) else f"{label}: {text(url)}"


def grid(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Its cells are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *rows])
