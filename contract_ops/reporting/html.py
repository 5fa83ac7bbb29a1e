"""Render contract health as one self-contained HTML page, from the template `page.html.jinja`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from contract_ops.common.formatting import format_time, join_limited
from contract_ops.model.incidents import Incident
from contract_ops.model.results import HistoryKey
from contract_ops.model.status import ContractStatus, GateHistory
from contract_ops.reporting import board, charts
from contract_ops.reporting.dagster_names import is_web_url
from contract_ops.reporting.explanation import Explanation
from contract_ops.reporting.incidents import format_optional_duration
from contract_ops.reporting.scorecard import score_teams
from contract_ops.reporting.terminal import describe_coverage, format_result_counts

# The functions that the template may call, by the names that it uses.
_TEMPLATE_HELPERS = {
    "describe_coverage": describe_coverage,
    "format_budget_left": board.format_budget_left,
    "format_failure": board.format_failure,
    "format_incident_state": board.format_incident_state,
    "format_optional_duration": format_optional_duration,
    "format_result_counts": format_result_counts,
    "format_time": format_time,
    "is_web_url": is_web_url,
    "join_limited": join_limited,
    "status_strip": charts.status_strip,
}


def render_page(
    contracts: Sequence[ContractStatus],
    explanations: Mapping[HistoryKey, Mapping[str, Explanation]],
    incidents: Sequence[Incident],
    gate: GateHistory,
    now: datetime,
    days: int,
) -> str:
    """Return the page: the status board, the teams' scorecard, the incidents, the gate, and a section per contract.

    Every contract must have a report. `explanations` holds, by result id, the results that get charts. `incidents` are
    those of the last `days` days, oldest first.
    """
    environment = Environment(
        loader=PackageLoader("contract_ops.reporting", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_blank_if_none,
    )
    return environment.get_template("page.html.jinja").render(
        _TEMPLATE_HELPERS,
        headline=board.format_headline(contracts),
        named_contracts=list(zip(board.display_names(contracts), contracts, strict=True)),
        explanations=explanations,
        incidents=incidents[::-1],
        mutes={contract.history_key: contract.mutes for contract in contracts},
        scores=score_teams(contracts, incidents),
        gate=gate,
        now=now,
        days=days,
    )


def _blank_if_none(value: Any) -> Any:
    """Return an empty string for None, which Jinja would print as "None"."""
    return "" if value is None else value
