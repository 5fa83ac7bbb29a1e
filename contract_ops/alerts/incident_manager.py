"""Carry results, answers and the passing of time into incidents and the outbox, inside the caller's transaction."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from contract_ops.alerts import messages
from contract_ops.alerts.failures import EarlierFailures, build_failures, select_alerting_results
from contract_ops.alerts.policy import Notice, NoticeReason, apply_run, clamp_future_times, decide_notices
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.incidents import ESCALATION_AUDIENCE, OWNER_AUDIENCE, AlertRouting, Failure, Incident, Mute
from contract_ops.model.results import HistoryKey, Report
from contract_ops.store import incidents, outbox, reports
from contract_ops.store.database import Transaction
from contract_ops.store.outbox import MessageAction


@dataclass
class IncidentManager:
    """Messages are queued by `now`, the real time. Each `at` is an incident's time, which `--as-of` may set."""

    db: Transaction
    settings: Settings
    now: datetime
    alerts_to_print: list[str] = field(default_factory=list)  # the messages that there is no Slack for

    def update_from_report(
        self, contract: Contract, stream: HistoryKey, report: Report, earlier: EarlierFailures, asset: str
    ) -> None:
        found: list[Failure] = []
        if contract.status != "draft" and (results := select_alerting_results(report, earlier)):
            series = reports.load_series(self.db, stream, [result.id for result in results])
            found = build_failures(contract, report, earlier, series, self.settings.ui_url, asset)
        several = len(contract.servers) > 1 and stream.server
        name = f"{contract.id} on {stream.server}" if several else contract.id
        terms = AlertRouting(name=name, owner=contract.owner, channel=contract.channel, alerting=contract.alerting)
        unknown = {r.id for r in report.results if r.status == "skip" or (r.windowed and r.rows == 0)}
        self.update_from_failures(stream, terms, found, unknown, report.as_of)

    def update_from_failures(
        self, stream: HistoryKey, terms: AlertRouting, found: Sequence[Failure], unknown: Collection[str], at: datetime
    ) -> None:
        incident = incidents.find_unresolved(self.db, stream)
        if found and not incident:
            incident = Incident(id=incidents.next_id(self.db), stream=stream, terms=terms, opened_at=at)
        if incident:
            self.notify_and_save(apply_run(replace(incident, terms=terms), found, unknown, at), at)

    def notify_and_save(self, incident: Incident, at: datetime) -> None:
        """Say what is due by `at`, and store the incident."""
        if self.settings.has_slack and not incident.in_slack:  # what was only printed is news to Slack
            incident = replace(incident, told={}, escalated_at=None, error_since=None)
        if not incident.told:
            incident = replace(incident, in_slack=self.settings.has_slack)
        incident = clamp_future_times(incident, max(at, self.now))
        incidents.clamp_future_mutes(self.db, incident.stream, max(at, self.now))
        incident, notices = decide_notices(incident, incidents.load_active_mutes(self.db, incident.stream, at), at)
        for notice in notices:
            self._say(notice, incident, at)
        incidents.save(self.db, incident)

    def acknowledge(self, stream: HistoryKey, by: str, at: datetime) -> Incident:
        incident = incidents.find_unresolved(self.db, stream)
        if not incident:
            raise ContractOpsError(f"{quote_value(stream.contract)} has no open incident; 'incidents' lists them")
        if not incident.acknowledged_at:
            incident = replace(incident, acknowledged_at=at, acknowledged_by=by)
            incidents.save(self.db, incident)
            self._restate(incident, at)
        return incident

    def mute(self, stream: HistoryKey, mute: Mute, at: datetime) -> None:
        incident = incidents.find_unresolved(self.db, stream)
        known = {r.id for report in reports.load_history(self.db, stream, last=1) for r in report.results}
        known |= set(incident.failures if incident else ())
        if mute.rule is not None and mute.rule not in known:
            raise ContractOpsError(
                f"{quote_value(stream.contract)} has no rule {quote_value(mute.rule)}; {suggest_alternative(mute.rule, known)}"
            )
        if not mute.reason.strip():
            raise ContractOpsError("a mute needs a reason; say why, for whoever finds it later")
        incidents.add_mute(self.db, stream, mute, at)
        if incident:
            self._restate(incident, at)

    def queue_notification(self, bulletin: messages.Notification) -> None:
        if self.settings.has_slack:
            outbox.put(
                self.db, None, bulletin.audience, MessageAction.POST, bulletin.channel, bulletin.to_slack(), self.now
            )
        elif bulletin.audience == OWNER_AUDIENCE:
            self.alerts_to_print.append(bulletin.to_text())

    def _say(self, notice: Notice, incident: Incident, at: datetime) -> None:
        message = messages.build_notice_message(notice, incident, at)
        if not incident.in_slack:
            self.alerts_to_print += (
                [message.to_text()] if notice.audience in (OWNER_AUDIENCE, ESCALATION_AUDIENCE) else []
            )
            return
        loud = notice.reason in (NoticeReason.ADDED, NoticeReason.ESCALATED) and message.sign == "error"

        if notice.reason is NoticeReason.RESOLVED:
            self._queue(incident, notice.audience, MessageAction.UPDATE, message)
        self._queue(
            incident,
            notice.audience,
            MessageAction.POST if notice.starts_thread else MessageAction.BROADCAST if loud else MessageAction.REPLY,
            message,
        )

    def _restate(self, incident: Incident, at: datetime) -> None:
        """Edit the first messages, which disturbs no one."""
        for audience in incident.told if incident.in_slack else ():
            message = messages.build_status_message(
                incident, audience, incidents.load_active_mutes(self.db, incident.stream, at)
            )
            self._queue(incident, audience, MessageAction.UPDATE, message)

    def _queue(
        self, incident: Incident, audience: str, action: MessageAction, message: messages.IncidentMessage
    ) -> None:
        channel = messages.resolve_channel(incident, audience)
        outbox.put(self.db, incident.id, audience, action, channel, message.to_slack(), self.now)
