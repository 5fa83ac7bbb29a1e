"""Contract health as one HTML page that needs nothing else."""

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
from contract_ops.reporting.terminal import format_result_counts, format_window


def render_page(
    standings: Sequence[ContractStatus],
    explained: Mapping[HistoryKey, Mapping[str, Explanation]],
    incidents: Sequence[Incident],
    gate: GateHistory,
    now: datetime,
    days: int,
) -> str:
    environment = Environment(
        loader=PackageLoader("contract_ops.reporting", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_blank,
    )
    helpers = (
        format_time,
        join_limited,
        format_optional_duration,
        is_web_url,
        format_result_counts,
        format_window,
        charts.status_strip,
        board.format_failure,
        board.format_budget_left,
        board.format_incident_state,
    )
    return environment.get_template("page.html.jinja").render(
        {helper.__name__: helper for helper in helpers},
        headline=board.format_headline(standings),
        rows=list(zip(board.display_names(standings), standings, strict=True)),
        explained=explained,
        incidents=incidents[::-1],
        mutes={each.stream: each.mutes for each in standings},
        scores=score_teams(standings, incidents),
        gate=gate,
        now=now,
        days=days,
    )


def _blank(value: Any) -> Any:
    return "" if value is None else value
