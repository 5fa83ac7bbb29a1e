"""How each producing team has kept its contracts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from statistics import median_high

from contract_ops.model.incidents import Incident
from contract_ops.model.status import ContractStatus


@dataclass(frozen=True)
class TeamScore:
    team: str
    contracts: int
    failing: int
    breaches: int  # incidents that held an error
    to_acknowledge: timedelta | None  # medians
    to_resolve: timedelta | None
    budgets: int
    budgets_kept: int


def score_teams(standings: Sequence[ContractStatus], incidents: Sequence[Incident]) -> list[TeamScore]:
    """The team with the most breaches first."""
    scores = []
    for team in {each.summary.owner for each in standings}:
        owned = [each for each in standings if each.summary.owner == team]
        streams = {each.stream for each in owned}
        breaches = [each for each in incidents if each.stream in streams and each.worst != "warn"]
        results = (result for each in owned if each.report for result in each.report.results)
        budgets = [result.value for result in results if result.rule == "errorBudget" and result.value is not None]
        scores.append(
            TeamScore(
                team=team or "no owner",
                contracts=len(owned),
                failing=sum(each.status in ("fail", "error") for each in owned),
                breaches=len(breaches),
                to_acknowledge=_median([each.time_to_acknowledge for each in breaches]),
                to_resolve=_median([each.time_to_resolve for each in breaches]),
                budgets=len(budgets),
                budgets_kept=sum(left > 0 for left in budgets),
            )
        )
    return sorted(scores, key=lambda score: (-score.breaches, score.team))


def _median(lengths: Sequence[timedelta | None]) -> timedelta | None:
    known = [length for length in lengths if length is not None]
    return median_high(known) if known else None
