"""Open, update, acknowledge, mute and close incidents, and queue their messages.

`lifecycle` decides how an incident changes, `policy` who is notified, and `messages` writes the words. This module
joins them to the store. It works inside the caller's transaction, so that results and their alerts are stored together
or not at all.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from datetime import datetime

from contract_ops.alerts import lifecycle, messages
from contract_ops.alerts.failures import build_failures, select_alerting_results
from contract_ops.alerts.lifecycle import RunOutcome
from contract_ops.alerts.messages import IncidentMessage, Notification
from contract_ops.alerts.policy import Notice, NoticeReason, clamp_future_times, decide_notices
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.breaches import BreachChanges
from contract_ops.model.incidents import ESCALATION_AUDIENCE, OWNER_AUDIENCE, AlertRouting, Failure, Incident, Mute
from contract_ops.model.results import HistoryKey, Report
from contract_ops.rules.row_level import rejection_rate_rule
from contract_ops.store import incidents, outbox, reports
from contract_ops.store.database import Transaction
from contract_ops.store.outbox import MessageAction

# A contract with one of these statuses never alerts.
CLOSING_REASON_BY_STATUS = {"draft": "The contract was set to draft.", "retired": "The contract was retired."}


@dataclass
class IncidentManager:
    """Changes incidents, and queues their messages, within one write transaction.

    `now` is the real time, at which messages are queued. A method's `at` is the incident's time, which `--as-of` may
    set. Without Slack, messages collect in `alerts_to_print`, for the caller to print once it has committed.
    """

    db: Transaction
    settings: Settings
    now: datetime
    alerts_to_print: list[str] = field(default_factory=list)

    def update_from_report(
        self, contract: Contract, history_key: HistoryKey, report: Report, changes: BreachChanges, asset: str
    ) -> None:
        """Open, update or end a contract's incident from its newest report. A draft or retired contract only ends it.

        `changes` is what the run found out about breaches. `asset` is the Dagster asset to link to.
        """
        if reason := CLOSING_REASON_BY_STATUS.get(contract.status):
            self.close(history_key, reason, report.as_of)
            return
        failures: list[Failure] = []
        if results := select_alerting_results(report):
            series = reports.load_series(self.db, history_key, [result.rule_id for result in results])
            arguments = self._name_history(contract, history_key)
            failures = build_failures(contract, report, series, self.settings.ui_url, asset, arguments)
        run = _summarise_run(contract, report, failures, changes)
        self.update_from_run(history_key, _build_routing(contract, history_key), run, report.as_of)

    def update_from_run(self, history_key: HistoryKey, routing: AlertRouting, run: RunOutcome, at: datetime) -> None:
        """Apply one run to the unresolved incident, and open one if there are failures and no incident."""
        incident = incidents.find_unresolved(self.db, history_key)
        if run.failures and not incident:
            incident = self._new_incident(history_key, routing, at)
        if incident:
            self.notify_and_save(lifecycle.apply_run(replace(incident, terms=routing), run, at), at)

    def report_load_failure(
        self, history_key: HistoryKey, routing: AlertRouting, failure: Failure, at: datetime
    ) -> None:
        """Add the failure of a contract's file to load to its incident. `routing` is used if one has to be opened."""
        incident = incidents.find_unresolved(self.db, history_key) or self._new_incident(history_key, routing, at)
        self.notify_and_save(lifecycle.apply_load_failure(incident, failure, at), at)

    def end_load_failure(self, history_key: HistoryKey, at: datetime) -> None:
        """Record that a contract's file loads again, which resolves an incident that was about nothing else."""
        incident = incidents.find_unresolved(self.db, history_key)
        if incident and incident.load_failure:
            self.notify_and_save(lifecycle.end_load_failure(incident, at), at)

    def close(self, history_key: HistoryKey, reason: str, at: datetime, waived_ids: Collection[str] = ()) -> None:
        """Close the unresolved incident, if there is one, without calling it resolved. `reason` is a sentence."""
        if incident := incidents.find_unresolved(self.db, history_key):
            self.notify_and_save(lifecycle.close(incident, reason, at, waived_ids), at)

    def notify_and_save(self, incident: Incident, at: datetime) -> None:
        """Queue the notices that are due at `at`, and store the incident."""
        incident = self._choose_slack_or_print(incident)
        latest_plausible_time = max(at, self.now)
        incident = clamp_future_times(incident, latest_plausible_time)
        incidents.clamp_future_mutes(self.db, incident.stream, latest_plausible_time)
        mutes = incidents.load_active_mutes(self.db, incident.stream, at)
        incident, notices = decide_notices(incident, mutes, at)
        for notice in notices:
            self._queue_notice(notice, incident, at)
        incidents.save(self.db, incident)

    def acknowledge(self, history_key: HistoryKey, by: str, at: datetime) -> Incident:
        """Acknowledge the unresolved incident, unless someone has already, and return it.

        Raises `ContractOpsError` if there is no such incident.
        """
        incident = incidents.find_unresolved(self.db, history_key)
        if not incident:
            raise ContractOpsError(f"{quote_value(history_key.contract)} has no open incident; 'incidents' lists them")
        if not incident.acknowledged_at:
            incident = replace(incident, acknowledged_at=at, acknowledged_by=by)
            incidents.save(self.db, incident)
            self._queue_status_updates(incident, at)
        return incident

    def mute(self, history_key: HistoryKey, mute: Mute, at: datetime) -> None:
        """Store a mute that begins at `at`, and show it in the unresolved incident's messages.

        Raises `ContractOpsError` if it has no reason, or if its rule is in neither the newest report nor the incident.
        """
        incident = incidents.find_unresolved(self.db, history_key)
        newest_reports = reports.load_history(self.db, history_key, last=1)
        rule_ids = {result.id for report in newest_reports for result in report.results}
        if incident:
            rule_ids |= set(incident.failures)
        if mute.rule is not None and mute.rule not in rule_ids:
            raise ContractOpsError(
                f"{quote_value(history_key.contract)} has no rule {quote_value(mute.rule)}; "
                f"{suggest_alternative(mute.rule, rule_ids)}"
            )
        if not mute.reason.strip():
            raise ContractOpsError("a mute needs a reason; say why, for whoever finds it later")
        incidents.add_mute(self.db, history_key, mute, at)
        if incident:
            self._queue_status_updates(incident, at)

    def dismiss(self, history_key: HistoryKey, subjects: Collection[str], dismissal: str, at: datetime) -> bool:
        """End these subjects' drift as a false alarm, and return whether that closed the incident.

        `dismissal` says who dismissed it, and why.
        """
        incident = incidents.find_unresolved(self.db, history_key)
        if not incident:
            return False
        incident = lifecycle.dismiss(incident, subjects, dismissal, at)
        if incident.resolved_at:
            self.notify_and_save(incident, at)
        else:
            incidents.save(self.db, incident)
            self._queue_status_updates(incident, at)
        return incident.resolved_at is not None

    def queue_notification(self, notification: Notification) -> None:
        """Queue a message that belongs to no incident. Without Slack, only the owner's is printed."""
        if self.settings.has_slack:
            body = notification.to_slack()
            outbox.put(self.db, None, notification.audience, MessageAction.POST, notification.channel, body, self.now)
        elif notification.audience == OWNER_AUDIENCE:
            self.alerts_to_print.append(notification.to_text())

    def _name_history(self, contract: Contract, history_key: HistoryKey) -> tuple[str, ...]:
        """Return the arguments with which a command finds this history, and no other of the contract's."""
        majors = {key.major for key in reports.list_history_keys(self.db) if key.contract == contract.id}
        name = f"{contract.id}@{contract.major}" if len(majors) > 1 else contract.id
        return (name, "--server", history_key.server) if len(contract.servers) > 1 and history_key.server else (name,)

    def _new_incident(self, history_key: HistoryKey, routing: AlertRouting, at: datetime) -> Incident:
        """Return an incident that has no failures yet, and is not stored."""
        return Incident(id=incidents.next_id(self.db), stream=history_key, terms=routing, opened_at=at)

    def _choose_slack_or_print(self, incident: Incident) -> Incident:
        """Return the incident with `in_slack` set. One that was only printed starts afresh once Slack is set up."""
        if self.settings.has_slack and not incident.in_slack:
            incident = replace(incident, told={}, escalated_at=None, error_since=None)
        if not incident.told:
            incident = replace(incident, in_slack=self.settings.has_slack)
        return incident

    def _queue_notice(self, notice: Notice, incident: Incident, at: datetime) -> None:
        """Queue a notice's message for Slack, or keep it for printing. Consumers' messages are not printed."""
        message = messages.build_notice_message(notice, incident, at)
        if not incident.in_slack:
            if notice.audience in (OWNER_AUDIENCE, ESCALATION_AUDIENCE) and not notice.edits_only:
                self.alerts_to_print.append(message.to_text())
            return
        if notice.reason is NoticeReason.ENDED:
            self._queue_message(incident, notice.audience, MessageAction.UPDATE, message)
        if not notice.edits_only:
            self._queue_message(incident, notice.audience, _choose_action(notice, message), message)

    def _queue_status_updates(self, incident: Incident, at: datetime) -> None:
        """Queue an edit of the first message in each audience's thread. An edit notifies no one."""
        if not incident.in_slack:
            return
        mutes = incidents.load_active_mutes(self.db, incident.stream, at)
        for audience in incident.told:
            message = messages.build_status_message(incident, audience, mutes)
            self._queue_message(incident, audience, MessageAction.UPDATE, message)

    def _queue_message(
        self, incident: Incident, audience: str, action: MessageAction, message: IncidentMessage
    ) -> None:
        """Put a message in the outbox, addressed to the audience's channel."""
        channel = messages.resolve_channel(incident, audience)
        outbox.put(self.db, incident.id, audience, action, channel, message.to_slack(), self.now)


def _build_routing(contract: Contract, history_key: HistoryKey) -> AlertRouting:
    """Return the contract's alert settings. Its name in alerts includes the server, if it has several."""
    names_server = len(contract.servers) > 1 and history_key.server
    name = f"{contract.id} on {history_key.server}" if names_server else contract.id
    return AlertRouting(name=name, owner=contract.owner, channel=contract.channel, alerting=contract.alerting)


def _summarise_run(contract: Contract, report: Report, failures: list[Failure], changes: BreachChanges) -> RunOutcome:
    """Return what a report shows of each rule. One that was skipped, or whose window is empty, shows nothing new."""
    reported_ids = {result.id for result in report.results}
    empty_ids = {result.id for result in report.results if result.windowed and result.rows == 0}
    unmeasured_ids = {result.id for result in report.results if result.status == "skip"} - empty_ids
    if contract.dead_letter:  # only a run that splits the rows reports their rejection rate
        unmeasured_ids |= {rejection_rate_rule(contract, table).id for table in contract.tables} - reported_ids
    changes = replace(changes, repaired=changes.repaired - unmeasured_ids)
    return RunOutcome(failures, empty_ids | unmeasured_ids, changes, reported_ids | unmeasured_ids)


def _choose_action(notice: Notice, message: IncidentMessage) -> MessageAction:
    """Return how a notice is posted. A further error or an escalated one is shown in the channel, not just a thread."""
    if notice.starts_thread:
        return MessageAction.POST
    is_for_channel = notice.reason in (NoticeReason.ADDED, NoticeReason.FURTHER_ERROR, NoticeReason.ESCALATED)
    if is_for_channel and message.level == "error":
        return MessageAction.BROADCAST
    return MessageAction.REPLY
