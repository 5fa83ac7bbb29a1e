"""Score how well each producing team has kept its contracts."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from statistics import median_high

from contract_ops.model.incidents import Incident
from contract_ops.model.status import ContractStatus


@dataclass(frozen=True)
class TeamScore:
    """One team's row of the scorecard."""

    team: str
    contracts: int
    failing: int  # contracts that fail now, or could not be measured
    breaches: int  # incidents that were worse than a warning
    to_acknowledge: timedelta | None  # the median over its breaches
    to_resolve: timedelta | None  # likewise
    budgets: int  # error budgets
    budgets_kept: int  # those that are not spent


def score_teams(contracts: Sequence[ContractStatus], incidents: Sequence[Incident]) -> list[TeamScore]:
    """Return a score for each owner of these contracts, the one with the most breaches first."""
    contracts_by_owner: dict[str | None, list[ContractStatus]] = {}
    for contract in contracts:
        contracts_by_owner.setdefault(contract.summary.owner, []).append(contract)
    scores = [_score_team(owner or "no owner", owned, incidents) for owner, owned in contracts_by_owner.items()]
    return sorted(scores, key=lambda score: (-score.breaches, score.team))


def _score_team(team: str, contracts: Sequence[ContractStatus], incidents: Sequence[Incident]) -> TeamScore:
    """Score one team by its contracts, and by those of the incidents that are about them."""
    history_keys = {contract.history_key for contract in contracts}
    breaches = [incident for incident in incidents if incident.stream in history_keys and incident.worst != "warn"]
    budgets_left = _budgets_left(contracts)
    return TeamScore(
        team=team,
        contracts=len(contracts),
        failing=sum(contract.status in ("fail", "error") for contract in contracts),
        breaches=len(breaches),
        to_acknowledge=_median_duration(breach.time_to_acknowledge for breach in breaches),
        to_resolve=_median_duration(breach.time_to_resolve for breach in breaches),
        budgets=len(budgets_left),
        budgets_kept=sum(percent > 0 for percent in budgets_left),
    )


def _budgets_left(contracts: Sequence[ContractStatus]) -> list[float]:
    """Return the percentage that is left of each error budget in these contracts' latest reports."""
    results = (result for contract in contracts if contract.report for result in contract.report.results)
    return [result.value for result in results if result.rule == "errorBudget" and result.value is not None]


def _median_duration(durations: Iterable[timedelta | None]) -> timedelta | None:
    """Return the median of the durations that are known, or None if none is."""
    known = [duration for duration in durations if duration is not None]
    return median_high(known) if known else None
