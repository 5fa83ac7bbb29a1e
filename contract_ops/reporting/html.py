"""Contract health as one HTML page that needs nothing else."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from contract_ops.common.formatting import listed, moment
from contract_ops.model.incidents import Incident
from contract_ops.model.results import Stream
from contract_ops.model.status import GateRecord, Standing
from contract_ops.reporting import board, charts
from contract_ops.reporting.dagster_names import is_web
from contract_ops.reporting.explanation import Explanation
from contract_ops.reporting.incidents import took
from contract_ops.reporting.scorecard import scorecard
from contract_ops.reporting.terminal import tally, window_text


def page(
    standings: Sequence[Standing],
    explained: Mapping[Stream, Mapping[str, Explanation]],
    incidents: Sequence[Incident],
    gate: GateRecord,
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
        moment,
        listed,
        took,
        is_web,
        tally,
        window_text,
        charts.strip,
        board.what_fails,
        board.budget_left,
        board.incident_state,
    )
    return environment.get_template("page.html.jinja").render(
        {helper.__name__: helper for helper in helpers},
        headline=board.headline(standings),
        rows=list(zip(board.names(standings), standings, strict=True)),
        explained=explained,
        incidents=incidents[::-1],
        mutes={each.stream: each.mutes for each in standings},
        scores=scorecard(standings, incidents),
        gate=gate,
        now=now,
        days=days,
    )


def _blank(value: Any) -> Any:
    return "" if value is None else value
