"""Read from the store all that the HTML report shows."""

from __future__ import annotations

from datetime import datetime, timedelta

from contract_ops.model.incidents import MONITOR_HISTORY_KEY
from contract_ops.model.results import AGE_RULES
from contract_ops.monitor.failure_details import explain_results
from contract_ops.reporting.html import render_page
from contract_ops.store import gate_results, incidents, status
from contract_ops.store.database import Store

MAX_CHARTED_RESULTS = 8  # failures of each contract that get charts
_TRENDS = ("rowCount", *AGE_RULES, "errorBudget")


def build_html_report(store: Store, now: datetime, as_of: datetime | None) -> str:
    with store.reading() as db:
        standings, every = status.load_all(db, now, as_of), incidents.load_all(db)
        gate = gate_results.load_summary(db)
    explained = {}
    for each in standings:
        assert each.report
        passing = [result for result in each.report.results if result.status == "pass"]
        trends = [result for result in passing if result.rule in _TRENDS] or [r for r in passing if r.rule == "source"]
        with store.reading() as db:  # one contract at a time, so that no run waits long
            results = [*each.report.problems[:MAX_CHARTED_RESULTS], *trends[:MAX_CHARTED_RESULTS]]
            explained[each.stream] = explain_results(db, each.stream, each.summary, each.report, results)
    last = max((each.report.as_of for each in standings if each.report), default=now)
    start = last - timedelta(days=status.RECENT_DAYS)
    recent = [
        each
        for each in every
        if each.stream != MONITOR_HISTORY_KEY and each.opened_at <= last and (each.resolved_at or last) >= start
    ]
    return render_page(standings, explained, recent, gate, now, status.RECENT_DAYS)
