"""Load what the store knows about a contract's past, as evidence for its audit."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, FieldKey
from contract_ops.governance.audit.slo_attainment import MIN_HISTORY_DAYS, SlaHistory, count_days
from contract_ops.model.observations import Observation
from contract_ops.model.results import Result, ResultPoint
from contract_ops.rules.rule import Rule
from contract_ops.store import gate_results, incidents, past_incidents, reports, result_series
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

RESULTS_LOOKBACK = timedelta(days=90)
PROFILES_LOOKBACK = timedelta(days=2 * MIN_HISTORY_DAYS)  # with room to spare for the newest week of them
_MAX_POINTS_PER_RULE = 100_000

_MutePeriod = tuple[str | None, datetime, datetime]  # a rule's id, or None for every rule; the start; the end


@dataclass(frozen=True)
class ContractHistory:
    """A contract's recent past on one server."""

    rule_histories: list[SlaHistory]
    null_counts: dict[FieldKey, list[ResultPoint]]  # a point for each window or batch, oldest first
    newest_results: Sequence[Result]
    has_gate_results: bool

    @property
    def days(self) -> int:
        """The number of days with results, for the rule that has the most."""
        return max((count_days(history.points) for history in self.rule_histories), default=0)


def load_contract_history(
    contract: Contract, rules: Sequence[Rule], store: Store, settings: Settings, now: datetime
) -> ContractHistory:
    """Load the history of the contract's rules, looking back from its last report before `now`."""
    history_key = history_key_for(contract, settings)
    with store.reading() as db:
        end = reports.find_latest_as_of(db, history_key, now) or now
        start = end - RESULTS_LOOKBACK
        rule_ids = [rule.id for rule in rules]
        series = result_series.load_series(db, history_key, rule_ids, _MAX_POINTS_PER_RULE, start, end, as_of=now)
        observations = BaselineRepository(history_key).load(db, end - PROFILES_LOOKBACK, end)
        newest_reports = reports.load_history(db, history_key, 1, as_of=now)
        recent_incidents = [
            incident
            for incident in past_incidents.load_all(db, now)
            if incident.stream == history_key and incident.opened_at >= start
        ]
        mute_periods = incidents.load_mute_periods(db, history_key)
        has_gate_results = gate_results.has_results(db, contract.id)
    rule_histories = [
        SlaHistory(
            rule,
            series[rule.id],
            muted_share=_muted_share(rule, series[rule.id], mute_periods),
            incident_count=sum(rule.id in incident.failures for incident in recent_incidents),
        )
        for rule in rules
    ]
    newest_results = newest_reports[0].results if newest_reports else ()
    return ContractHistory(rule_histories, _null_counts(observations), newest_results, has_gate_results)


def _muted_share(rule: Rule, points: Sequence[ResultPoint], mute_periods: Iterable[_MutePeriod]) -> float:
    """Return the share of a rule's results that fell within a mute of that rule or of the whole contract."""
    periods = [(start, end) for rule_id, start, end in mute_periods if rule_id in (None, rule.id)]
    muted = sum(any(start <= point.at < end for start, end in periods) for point in points)
    return muted / max(len(points), 1)


def _null_counts(observations_by_object: Mapping[str, Sequence[Observation]]) -> dict[FieldKey, list[ResultPoint]]:
    """Return each field's numbers of nulls and of rows, from the profiles that drift detection has stored."""
    counts: dict[FieldKey, list[ResultPoint]] = {}
    for object_name, observations in observations_by_object.items():
        for observation in observations:
            for path, profile in observation.profile.fields.items():
                point = ResultPoint(observation.at, "pass", profile.nulls, profile.rows)
                counts.setdefault((object_name, path), []).append(point)
    return counts
