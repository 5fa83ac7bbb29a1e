"""Render the report from the template `page.html.jinja`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from jinja2.utils import htmlsafe_json_dumps

from contract_ops.common.formatting import format_duration, format_time, join_limited
from contract_ops.model.incidents import Incident
from contract_ops.model.results import HistoryKey
from contract_ops.model.status import ContractStatus, GateHistory
from contract_ops.model.timelines import ContractTimelines, Points
from contract_ops.reporting import board
from contract_ops.reporting.dagster_names import is_web_url
from contract_ops.reporting.explanation import Explanation
from contract_ops.reporting.html.assets import load_assets
from contract_ops.reporting.html.cards import CardBuilder, DriftEvidence, address
from contract_ops.reporting.incidents import format_optional_duration
from contract_ops.reporting.scorecard import score_teams
from contract_ops.reporting.terminal import describe_coverage, format_result_counts

_STATUS_WORDS = {"error": "not measured", "fail": "failing", "warn": "warning", "pass": "passing"}


@dataclass(frozen=True)
class ContractPage:
    """What the report shows of one contract."""

    contract: ContractStatus
    anchor: str  # the fragment of its link
    problems: Sequence[tuple[Explanation, Sequence[str]]]  # each with the addresses of its charts
    incidents: Sequence[Incident]  # oldest first
    charts: str  # JSON that is safe within a script element


def build_contract_page(
    contract: ContractStatus, history: ContractTimelines, incidents: Sequence[Incident], evidence: DriftEvidence
) -> ContractPage:
    """Return the page of a contract, which must have a report."""
    assert contract.report
    cards = CardBuilder(contract, history, incidents)
    problems = [
        (Explanation(result, _failing_since(history.rules.get(result.rule_id))), cards.add_problem(result, evidence))
        for result in contract.report.problems
    ]
    charts = htmlsafe_json_dumps(cards.to_dict(), separators=(",", ":"))
    return ContractPage(contract, _build_anchor(contract.history_key), problems, incidents, charts)


def render_page(
    pages: Sequence[ContractPage], recent_incidents: Sequence[Incident], gate: GateHistory, now: datetime, days: int
) -> str:
    """Return the report: the board, the teams' scorecard, the incidents, the gate, and each contract's page.

    `recent_incidents` are those of the last `days` days, oldest first.
    """
    environment = Environment(
        loader=PackageLoader(__package__, ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_blank_if_none,
    )
    contracts = [page.contract for page in pages]
    names = board.display_names(contracts)
    return environment.get_template("page.html.jinja").render(
        _TEMPLATE_HELPERS,
        assets=load_assets(),
        status_words=_STATUS_WORDS,
        headline=board.format_headline(contracts),
        named_pages=list(zip(names, pages, strict=True)),
        pages_by_key={page.contract.history_key: page for page in pages},
        incidents=recent_incidents[::-1],
        scores=score_teams(contracts, recent_incidents),
        gate=gate,
        now=now,
        days=days,
    )


def _build_anchor(history_key: HistoryKey) -> str:
    """Return a contract's address, which is the same in every report: "orders@1:prod"."""
    server = f":{history_key.server}" if history_key.server else ""
    return address(f"{history_key.contract}@{history_key.major}{server}")


def _failing_since(points: Points | None) -> datetime | None:
    """Return when a rule's present run of failures began, or None if its last result passed."""
    if points is None or points.failed is None or not points.failed[-1]:
        return None
    passes = np.flatnonzero(points.failed == 0)
    return datetime.fromtimestamp(points.times[passes[-1] + 1 if len(passes) else 0], UTC)


def _list_days(contract: ContractStatus, now: datetime, count: int) -> Iterator[tuple[date, str | None]]:
    """Yield the last days up to today, oldest first, each with its health or with None if it was not checked."""
    today = max([now.astimezone(UTC).date(), *contract.days])
    for age in reversed(range(count)):
        day = today - timedelta(days=age)
        yield day, contract.days.get(day)


def _blank_if_none(value: Any) -> Any:
    """Return an empty string for None, which Jinja would print as "None"."""
    return "" if value is None else value


# The functions that the template may call, by the names that it uses.
_TEMPLATE_HELPERS = {
    "describe_coverage": describe_coverage,
    "format_budget_left": board.format_budget_left,
    "format_duration": format_duration,
    "format_failure": board.format_failure,
    "format_optional_duration": format_optional_duration,
    "format_result_counts": format_result_counts,
    "format_time": format_time,
    "is_web_url": is_web_url,
    "join_limited": join_limited,
    "list_days": _list_days,
}
