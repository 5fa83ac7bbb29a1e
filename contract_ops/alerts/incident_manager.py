"""Carry results, answers and the passing of time into incidents and the outbox, inside the caller's transaction."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from contract_ops.alerts import messages
from contract_ops.alerts.failures import Earlier, alerting_results, failures_of
from contract_ops.alerts.policy import Notice, Reason, decide, observe, rewound
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quoted, suggestion
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.incidents import ESCALATION, OWNER, Failure, Incident, Mute, Terms
from contract_ops.model.results import Report, Stream
from contract_ops.store import incidents, outbox, reports
from contract_ops.store.database import Transaction
from contract_ops.store.outbox import Action


@dataclass
class Desk:
    """Messages are queued by `now`, the real time. Each `at` is an incident's time, which `--as-of` may set."""

    db: Transaction
    settings: Settings
    now: datetime
    printed: list[str] = field(default_factory=list)  # the messages that there is no Slack for

    def report(self, contract: Contract, stream: Stream, report: Report, earlier: Earlier, asset: str) -> None:
        found: list[Failure] = []
        if contract.status != "draft" and (results := alerting_results(report, earlier)):
            series = reports.series(self.db, stream, [result.id for result in results])
            found = failures_of(contract, report, earlier, series, self.settings.ui_url, asset)
        several = len(contract.servers) > 1 and stream.server
        name = f"{contract.id} on {stream.server}" if several else contract.id
        terms = Terms(name=name, owner=contract.owner, channel=contract.channel, alerting=contract.alerting)
        unknown = {r.id for r in report.results if r.status == "skip" or (r.windowed and r.rows == 0)}
        self.observe(stream, terms, found, unknown, report.as_of)

    def observe(
        self, stream: Stream, terms: Terms, found: Sequence[Failure], unknown: Collection[str], at: datetime
    ) -> None:
        incident = incidents.current(self.db, stream)
        if found and not incident:
            incident = Incident(id=incidents.next_id(self.db), stream=stream, terms=terms, opened_at=at)
        if incident:
            self.advance(observe(replace(incident, terms=terms), found, unknown, at), at)

    def advance(self, incident: Incident, at: datetime) -> None:
        """Say what is due by `at`, and store the incident."""
        if self.settings.has_slack and not incident.in_slack:  # what was only printed is news to Slack
            incident = replace(incident, told={}, escalated_at=None, error_since=None)
        if not incident.told:
            incident = replace(incident, in_slack=self.settings.has_slack)
        incident = rewound(incident, max(at, self.now))
        incidents.rewind_mutes(self.db, incident.stream, max(at, self.now))
        incident, notices = decide(incident, incidents.mutes(self.db, incident.stream, at), at)
        for notice in notices:
            self._say(notice, incident, at)
        incidents.save(self.db, incident)

    def acknowledge(self, stream: Stream, by: str, at: datetime) -> Incident:
        incident = incidents.current(self.db, stream)
        if not incident:
            raise ContractOpsError(f"{quoted(stream.contract)} has no open incident; 'incidents' lists them")
        if not incident.acknowledged_at:
            incident = replace(incident, acknowledged_at=at, acknowledged_by=by)
            incidents.save(self.db, incident)
            self._restate(incident, at)
        return incident

    def mute(self, stream: Stream, mute: Mute, at: datetime) -> None:
        incident = incidents.current(self.db, stream)
        known = {r.id for report in reports.history(self.db, stream, last=1) for r in report.results}
        known |= set(incident.failures if incident else ())
        if mute.rule is not None and mute.rule not in known:
            raise ContractOpsError(
                f"{quoted(stream.contract)} has no rule {quoted(mute.rule)}; {suggestion(mute.rule, known)}"
            )
        if not mute.reason.strip():
            raise ContractOpsError("a mute needs a reason; say why, for whoever finds it later")
        incidents.mute(self.db, stream, mute, at)
        if incident:
            self._restate(incident, at)

    def post(self, bulletin: messages.Bulletin) -> None:
        if self.settings.has_slack:
            outbox.put(self.db, None, bulletin.audience, Action.POST, bulletin.channel, bulletin.to_slack(), self.now)
        elif bulletin.audience == OWNER:
            self.printed.append(bulletin.to_text())

    def _say(self, notice: Notice, incident: Incident, at: datetime) -> None:
        message = messages.announcement(notice, incident, at)
        if not incident.in_slack:
            self.printed += [message.to_text()] if notice.audience in (OWNER, ESCALATION) else []
            return
        loud = notice.reason in (Reason.ADDED, Reason.ESCALATED) and message.sign == "error"

        if notice.reason is Reason.RESOLVED:
            self._queue(incident, notice.audience, Action.UPDATE, message)
        self._queue(
            incident,
            notice.audience,
            Action.POST if notice.opens else Action.BROADCAST if loud else Action.REPLY,
            message,
        )

    def _restate(self, incident: Incident, at: datetime) -> None:
        """Edit the first messages, which disturbs no one."""
        for audience in incident.told if incident.in_slack else ():
            message = messages.standing(incident, audience, incidents.mutes(self.db, incident.stream, at))
            self._queue(incident, audience, Action.UPDATE, message)

    def _queue(self, incident: Incident, audience: str, action: Action, message: messages.Message) -> None:
        channel = messages.channel_of(incident, audience)
        outbox.put(self.db, incident.id, audience, action, channel, message.to_slack(), self.now)
