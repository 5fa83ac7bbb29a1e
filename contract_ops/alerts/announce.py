"""Carry a run's results into its incident and the outbox, inside the transaction that stores them."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import datetime

from contract_ops.alerts.incidents import advance, breaches
from contract_ops.alerts.messages import alert
from contract_ops.contracts.model import Contract
from contract_ops.results import Report, Result, Stream, Window
from contract_ops.settings import Settings
from contract_ops.store import incidents, outbox, reports
from contract_ops.store.database import Transaction


def announce(
    db: Transaction,
    contract: Contract,
    stream: Stream,
    report: Report,
    earlier: Sequence[tuple[Window, Result]],
    settings: Settings,
    now: datetime,
) -> list[str]:
    """Returns the messages to print, where there is no Slack to queue them for."""
    found, incident = breaches(report, earlier), incidents.current(db, stream)
    if not (found or incident):
        return []
    incident_id, known = incident or (incidents.begin(db, stream, report.as_of), {})
    failures, news = advance(known, report, found)
    incidents.update(db, incident_id, failures, report.as_of)
    if settings.has_slack and not outbox.has_any(db, incident_id):
        news = found
    if not news:
        return []
    body, text = alert(contract, news, reports.series(db, stream, [b.result.id for b in news]), settings.ui_url)
    if not settings.has_slack:
        return [text]
    outbox.put(db, incident_id, contract.channel, body, now)
    return []
