"""Build the HTML report: read what it shows from the store, and hand that to `reporting.html`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from contract_ops.drift.chart_data import build_chart_data
from contract_ops.model.incidents import MONITOR_HISTORY_KEY, Incident
from contract_ops.model.metrics import Series
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import WHOLE_TABLE
from contract_ops.model.results import HistoryKey
from contract_ops.model.status import ContractStatus
from contract_ops.model.timelines import ContractTimelines
from contract_ops.monitor.check_charts import select_drifted
from contract_ops.reporting.html.cards import DriftEvidence, list_charted_results
from contract_ops.reporting.html.page import ContractPage, build_contract_page, render_page
from contract_ops.store import gate_results, past_incidents, status, timelines
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Store, Transaction

CONTRACTS_PER_READ = 200  # bounds the memory, and how long a run may have to wait for the store
MAX_COMPARED_FINDINGS = 8  # of a contract's drift findings, that get their distributions


def build_html_report(store: Store, now: datetime, as_of: datetime | None) -> str:
    """Return the HTML page for every contract in the store, with nothing from after `as_of`."""
    with store.reading() as db:
        statuses = status.load_all(db, now, as_of)
        incidents = [found for found in past_incidents.load_all(db, as_of) if found.stream != MONITOR_HISTORY_KEY]
        gate_history = gate_results.load_summary(db, as_of)
    incidents_by_history = defaultdict(list)
    for incident in incidents:
        incidents_by_history[incident.stream].append(incident)
    pages: list[ContractPage] = []
    for start in range(0, len(statuses), CONTRACTS_PER_READ):
        pages += _build_pages(store, statuses[start : start + CONTRACTS_PER_READ], incidents_by_history, as_of)
    end = max((contract.report.as_of for contract in statuses if contract.report), default=now)
    return render_page(pages, _select_recent(incidents, end), gate_history, now, status.RECENT_DAYS)


def _build_pages(
    store: Store,
    contracts: Sequence[ContractStatus],
    incidents: Mapping[HistoryKey, Sequence[Incident]],
    as_of: datetime | None,
) -> Iterator[ContractPage]:
    """Read the history of some contracts together, and yield the page of each."""
    rule_ids = {
        contract.history_key: [result.rule_id for result in list_charted_results(contract)] for contract in contracts
    }
    with store.reading() as db:
        histories = timelines.load(db, rule_ids, as_of)
        evidence = [_load_drift_evidence(db, contract, histories[contract.history_key]) for contract in contracts]
    for contract, of_contract in zip(contracts, evidence, strict=True):
        history_key = contract.history_key
        yield build_contract_page(contract, histories[history_key], incidents.get(history_key, ()), of_contract)


def _load_drift_evidence(db: Transaction, contract: ContractStatus, history: ContractTimelines) -> DriftEvidence:
    """Return the statistic that moved and both distributions, for each finding in a contract's newest window."""
    report = contract.report
    assert report
    drifted = select_drifted(report.problems)
    if not drifted:
        return {}
    observations = BaselineRepository(contract.history_key).load(db, report.as_of, report.as_of)
    evidence = {}
    for result in drifted[:MAX_COMPARED_FINDINGS]:
        name = result.object or ""
        comparable = [found for found in observations.get(name, ()) if found.windowed == result.windowed]
        if comparable and not _has_changed_since(name, comparable[-1], history):
            evidence[result.id] = build_chart_data(comparable, result.field or WHOLE_TABLE, result.cause)
    return evidence


def _has_changed_since(object_name: str, observation: Observation, history: ContractTimelines) -> bool:
    """Return whether a window's profile is of rows that changed after `as_of`, in which case it has no metrics."""
    if not observation.windowed:
        return False
    rows = history.window_metrics.get(Series(object_name, None, "rows", None))
    return rows is None or datetime.fromisoformat(observation.key).timestamp() not in rows.times


def _select_recent(incidents: Sequence[Incident], end: datetime) -> list[Incident]:
    """Return the incidents that are open, or were in the recent days up to `end`."""
    start = end - timedelta(days=status.RECENT_DAYS)
    return [incident for incident in incidents if not incident.resolved_at or incident.resolved_at >= start]
