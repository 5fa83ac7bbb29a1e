"""Contracts and results as Markdown, for the Dagster UI."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from urllib.parse import quote

from contract_ops.contracts.model import Contract
from contract_ops.render.links import is_web
from contract_ops.render.terminal import inert, sample_text
from contract_ops.results import WORST_FIRST, Result

_SHOWN_RESULTS = 30


def text(value: str) -> str:
    """Users' text, with nothing in it left to be taken for markup or a link."""
    return re.sub(r"([\\`*_{}\[\]<>()#+!|~&$@]|:(?=/)|(?<=www)\.)", r"\\\1", inert(" ".join(value.split())))


def link(label: str, url: str) -> str:
    return f"[{label}]({quote(url, safe=':/?#&=%+,;@')})" if is_web(url) else f"{label}: {text(url)}"


def grid(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Its cells are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [headers, ["---"] * len(headers), *rows])


def contract_description(contract: Contract) -> str:
    facts = [f"Version {text(contract.version)}", f"owned by {text(contract.owner or 'no one')}"]
    facts += [link("runbook", contract.runbook)] if contract.runbook else []
    return f"{text(contract.purpose or contract.name or contract.id)}\n\n{', '.join(facts)}"


def check_description(results: Sequence[Result]) -> str:
    ordered = sorted(results, key=lambda result: WORST_FIRST.index(result.health))
    rows = [
        ("skip" if r.status == "skip" else r.health, text(r.id), text(r.expected or ""), text(r.message))
        for r in ordered
    ]
    parts = [grid(["Status", "Rule", "Expected", "Found"], rows[:_SHOWN_RESULTS])]
    if len(rows) > _SHOWN_RESULTS:
        parts.append(f"{len(rows) - _SHOWN_RESULTS:,} more rules are in the history.")
    worst = ordered[0]
    if worst.health != "pass":
        parts += ["\n".join(f"- {text(sample_text(sample))}" for sample in worst.samples)]
        parts += [link("Runbook", worst.runbook)] if worst.runbook else []
    return "\n\n".join(filter(None, parts))
