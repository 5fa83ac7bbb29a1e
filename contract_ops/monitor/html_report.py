"""Build the HTML report: read what it shows from the store, and hand that to `reporting.html`."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime, timedelta

from contract_ops.model.incidents import MONITOR_HISTORY_KEY, Incident
from contract_ops.model.results import AGE_RULES, Report, Result
from contract_ops.monitor.failure_details import explain_results
from contract_ops.reporting.html import render_page
from contract_ops.store import gate_results, past_incidents, status
from contract_ops.store.database import Store

MAX_CHARTED_RESULTS = 8  # of each contract's failures, and as many again of its passing results
_TREND_RULES = ("rowCount", *AGE_RULES, "errorBudget")  # worth a chart even when they pass


def build_html_report(store: Store, now: datetime, as_of: datetime | None) -> str:
    """Return the HTML page for every contract in the store, from its newest report up to `as_of`."""
    with store.reading() as db:
        statuses = status.load_all(db, now, as_of)
        all_incidents = past_incidents.load_all(db, as_of)
        gate_history = gate_results.load_summary(db, as_of)
    explanations = {}
    for contract_status in statuses:
        report = contract_status.report
        assert report
        with store.reading() as db:  # one contract at a time, so that no run waits long
            explanations[contract_status.history_key] = explain_results(
                db, contract_status.history_key, contract_status.summary, report, _select_charted_results(report)
            )
    end = max((contract_status.report.as_of for contract_status in statuses if contract_status.report), default=now)
    recent_incidents = _select_recent_incidents(all_incidents, end)
    return render_page(statuses, explanations, recent_incidents, gate_history, now, status.RECENT_DAYS)


def _select_charted_results(report: Report) -> list[Result]:
    """Return the worst failures, then the passing results that show a trend, or the `source` ones if none does."""
    passing = [result for result in report.results if result.status == "pass"]
    trends = [result for result in passing if result.rule in _TREND_RULES]
    if not trends:
        trends = [result for result in passing if result.rule == "source"]
    return [*report.problems[:MAX_CHARTED_RESULTS], *trends[:MAX_CHARTED_RESULTS]]


def _select_recent_incidents(all_incidents: Sequence[Incident], end: datetime) -> list[Incident]:
    """Return the contracts' incidents that were open at any time in the recent days up to `end`."""
    start = end - timedelta(days=status.RECENT_DAYS)
    return [
        incident
        for incident in all_incidents
        if incident.stream != MONITOR_HISTORY_KEY
        and incident.opened_at <= end
        and (incident.resolved_at or end) >= start
    ]
