"""Read from the store all that the HTML report shows."""

from __future__ import annotations

from datetime import datetime, timedelta

from contract_ops.model.incidents import SELF
from contract_ops.model.results import AGE_RULES
from contract_ops.monitor.failure_details import explain
from contract_ops.reporting.html import page
from contract_ops.store import gate_results, incidents, status
from contract_ops.store.database import Store

EXPLAINED = 8  # failures of each contract that get charts
_TRENDS = ("rowCount", *AGE_RULES, "errorBudget")


def html_report(store: Store, now: datetime, as_of: datetime | None) -> str:
    with store.reading() as db:
        standings, every = status.standings(db, now, as_of), incidents.every(db)
        gate = gate_results.gate_record(db)
    explained = {}
    for each in standings:
        assert each.report
        passing = [result for result in each.report.results if result.status == "pass"]
        trends = [result for result in passing if result.rule in _TRENDS] or [r for r in passing if r.rule == "source"]
        with store.reading() as db:  # one contract at a time, so that no run waits long
            results = [*each.report.problems[:EXPLAINED], *trends[:EXPLAINED]]
            explained[each.stream] = explain(db, each.stream, each.summary, each.report, results)
    last = max((each.report.as_of for each in standings if each.report), default=now)
    start = last - timedelta(days=status.RECENT_DAYS)
    recent = [
        each for each in every if each.stream != SELF and each.opened_at <= last and (each.resolved_at or last) >= start
    ]
    return page(standings, explained, recent, gate, now, status.RECENT_DAYS)
