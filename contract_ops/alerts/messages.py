"""An alert as Slack Block Kit, and as plain text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from contract_ops.alerts.incidents import Breach
from contract_ops.contracts.model import Contract
from contract_ops.phrases import clipped, counted, listed, moment
from contract_ops.render.links import check_url, is_web
from contract_ops.results import Point, failing_since

SHOWN_BREACHES = 5


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _link(url: str, label: str) -> str:
    return (
        f"<{_escaped(url).replace('|', '%7C')}|{label}>" if is_web(url) else f"{label}: {_escaped(clipped(url, 300))}"
    )


def _lines(breach: Breach, series: Sequence[Point]) -> list[str]:
    result, since = breach.result, failing_since(series)
    lines = [f"{clipped(result.subject, 200)} ({result.rule}): {clipped(result.message, 600)}"]
    if result.expected:
        lines.append(f"Expected {result.expected}.")
    if breach.earlier:
        lines.append(f"In the earlier windows from {listed(moment(window.start) for window in breach.earlier)}.")
    elif since:
        lines.append(f"Since {moment(since)}.")
    return lines


def alert(
    contract: Contract, found: Sequence[Breach], series: Mapping[str, Sequence[Point]], ui_url: str
) -> tuple[dict[str, Any], str]:
    title = f"{clipped(contract.id, 100)}: {counted(len(found), 'check')} failing"
    shown = [_lines(breach, series.get(breach.result.id, ())) for breach in found[:SHOWN_BREACHES]]
    if len(found) > SHOWN_BREACHES:
        shown.append([f"{len(found) - SHOWN_BREACHES:,} more are in Dagster."])
    first, owner = found[0].result, clipped(contract.owner or "none named", 200)
    links = {"Runbook": first.runbook, "Dagster": check_url(ui_url, contract, first)}
    footer = " · ".join([f"Owner: {_escaped(owner)}", *(_link(url, label) for label, url in links.items() if url)])
    blocks = [
        {"type": "header", "text": {"type": "plain_text", "text": title}},
        *({"type": "section", "text": {"type": "plain_text", "text": "\n".join(lines)}} for lines in shown),
        {"type": "section", "text": {"type": "mrkdwn", "text": footer, "verbatim": True}},
    ]
    text = [title, *(line for lines in shown for line in lines), f"Owner: {owner}"]
    text += [f"{label}: {url}" for label, url in links.items() if url]
    return {"text": _escaped(f"{title}. {shown[0][0]}"), "blocks": blocks}, "\n".join(text)
