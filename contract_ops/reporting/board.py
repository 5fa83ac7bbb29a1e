"""The words of the board's cells, for Dagster and for the report alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from contract_ops.common.formatting import pluralize
from contract_ops.model.results import WORST_FIRST, Result
from contract_ops.model.status import ContractStatus

_STATES = {"error": "not measured", "fail": "failing", "warn": "with warnings", "pass": "passing"}


def format_headline(standings: Sequence[ContractStatus]) -> str:
    counts = Counter(each.status for each in standings)
    parts = ", ".join(f"{counts[status]:,} {_STATES[status]}" for status in WORST_FIRST if counts[status])
    return f"{pluralize(len(standings), 'contract')}: {parts}" if parts else "No contract has been evaluated"


def display_names(standings: Sequence[ContractStatus]) -> list[str]:
    """An id, with its major version and its server where the id alone is not enough."""
    shared = Counter(each.stream.contract for each in standings)
    streams = (each.stream for each in standings)
    return [s.contract if shared[s.contract] == 1 else f"{s.contract}@{s.major} {s.server}".strip() for s in streams]


def format_failure(result: Result) -> str:
    what = result.cause.replace("_", " ") if result.cause and result.rule == "drift" else result.rule
    return f"{result.field or result.object or 'contract'}: {'absent' if what == 'present' else what}"


def format_budget_left(standing: ContractStatus) -> str:
    left = standing.lowest_budget.value if standing.lowest_budget else None
    return "" if left is None else f"{int(left)}% left" if left > 0 else "spent"


def format_incident_state(standing: ContractStatus) -> str:
    incident = standing.incident
    return f"{incident.state(standing.mutes)}, {incident.opened_at.day} {incident.opened_at:%b}" if incident else ""
