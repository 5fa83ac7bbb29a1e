"""Open, update, acknowledge, mute and close incidents, and queue their messages.

`lifecycle` decides how an incident changes, `upstream` what explains it, `policy` who is notified, `threads` where, and
`messages` writes the words. This module joins them to the store. It works inside the caller's transaction, so that
results and their alerts are stored together or not at all.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from contract_ops.alerts import lifecycle, messages, threads
from contract_ops.alerts.failures import build_failures, select_alerting_results
from contract_ops.alerts.lifecycle import RunOutcome
from contract_ops.alerts.messages import IncidentMessage, Notification
from contract_ops.alerts.policy import Notice, NoticeReason, clamp_future_times, decide_notices
from contract_ops.alerts.upstream import OpenIncidents
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.breaches import BreachChanges
from contract_ops.model.incidents import (
    OWNER_AUDIENCE,
    PRODUCER_AUDIENCES,
    AlertRouting,
    Failure,
    Incident,
    Mute,
    UpstreamWait,
)
from contract_ops.model.results import HistoryKey, Report
from contract_ops.rules.row_level import rejection_rate_rule
from contract_ops.store import incidents, outbox, reports, result_series, status
from contract_ops.store.database import Transaction
from contract_ops.store.failure_starts import load_failure_starts
from contract_ops.store.outbox import MessageAction

# A contract with one of these statuses never alerts.
CLOSING_REASON_BY_STATUS = {"draft": "The contract was set to draft.", "retired": "The contract was retired."}
MAX_UPSTREAM_WAIT = timedelta(minutes=10)  # for which a new failure is held back while an upstream run is due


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
        self,
        contract: Contract,
        history_key: HistoryKey,
        report: Report,
        changes: BreachChanges,
        asset: str,
        upstream_ticks: Mapping[HistoryKey, datetime] | None = None,
    ) -> None:
        """Open, update or end a contract's incident from its newest report. A draft or retired contract only ends it.

        `changes` is what the run found out about breaches. `asset` is the Dagster asset to link to.
        A new failure waits for each upstream history that has had no run since its time in `upstream_ticks`.
        """
        if reason := CLOSING_REASON_BY_STATUS.get(contract.status):
            self.close(history_key, reason, report.as_of)
            return
        routing = _build_routing(contract, history_key, self._name_version(contract))
        failures: list[Failure] = []
        if results := select_alerting_results(report):
            series = result_series.load_series(self.db, history_key, [result.rule_id for result in results])
            starts = load_failure_starts(self.db, history_key, report, results)
            arguments = routing.history_arguments
            failures = build_failures(contract, report, series, starts, self.settings.ui_url, asset, arguments)
        run = _summarise_run(contract, report, failures, changes)
        wait = UpstreamWait(tuple(upstream_ticks.items()), self.now) if upstream_ticks else None
        self.update_from_run(history_key, routing, run, report.as_of, wait)
        self.end_waits()

    def update_from_run(
        self,
        history_key: HistoryKey,
        routing: AlertRouting,
        run: RunOutcome,
        at: datetime,
        wait: UpstreamWait | None = None,
    ) -> None:
        """Apply one run to the unresolved incident, and open one if there are failures and no incident."""
        incident = incidents.find_unresolved(self.db, history_key)
        if incident and incident.wait:  # it waits no longer, or this run could pass before anyone was told
            self.notify_and_save(self._trace(replace(incident, wait=None), at), at)
            incident = incidents.find_unresolved(self.db, history_key)
        if run.failures and not incident:
            incident = self._new_incident(history_key, routing, at)
        if incident:
            incident = lifecycle.apply_run(replace(incident, terms=routing, wait=wait), run, at)
            if any(failure.fault for failure in run.failures):
                incident = replace(incident, dependants=tuple(status.list_dependants(self.db, history_key.contract)))
            self.notify_and_save(self._trace(incident, at), at)

    def end_waits(self) -> None:
        """Announce the failures that have waited for upstream runs, if those are done or have taken too long."""
        while waiting := incidents.load_waiting(self.db):
            traced = (self._trace(incident, self.now) for incident in _sort_by_wait(waiting))
            ready = next((incident for incident in traced if not incident.wait), None)
            if not ready:
                return
            self.notify_and_save(ready, self.now)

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
            incident = self._queue_notice(notice, incident, at)
        incidents.save(self.db, incident)
        self._list_as_affected(incident, at)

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

    def mute(self, history_key: HistoryKey, mutes: Collection[Mute], at: datetime) -> None:
        """Store mutes that begin at `at`, and show them in the unresolved incident's messages.

        Raises `ContractOpsError` if one has no reason, or if its rule is in neither the newest report nor the incident.
        """
        incident = incidents.find_unresolved(self.db, history_key)
        rule_ids = {result.id for result in reports.load_newest_results(self.db, history_key)}
        if incident:
            rule_ids |= set(incident.failures)
        for mute in mutes:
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

    def _name_version(self, contract: Contract) -> str:
        """Return a contract's id as commands take it: with its major version, if another one has a history."""
        has_other_version = any(major != contract.major for major in reports.list_majors(self.db, contract.id))
        return f"{contract.id}@{contract.major}" if has_other_version else contract.id

    def _new_incident(self, history_key: HistoryKey, routing: AlertRouting, at: datetime) -> Incident:
        """Return an incident that has no failures yet, and is not stored."""
        return Incident(id=incidents.next_id(self.db), stream=history_key, terms=routing, opened_at=at)

    def _trace(self, incident: Incident, at: datetime) -> Incident:
        """Return the incident with its untraced failures traced, except those that still wait for an upstream run."""
        if incident.untraced:
            unresolved = incidents.load_unresolved(self.db)
            suspected = OpenIncidents(
                unresolved,
                lambda history_key: incidents.load_active_mutes(self.db, history_key, at),
                reports.list_history_keys(self.db),
            )
            may_wait = self._is_upstream_pending(incident.wait, unresolved)
            incident = suspected.trace(self._choose_slack_or_print(incident), may_wait=may_wait)
        return incident if incident.untraced else replace(incident, wait=None)

    def _is_upstream_pending(self, wait: UpstreamWait | None, unresolved: list[Incident]) -> bool:
        """Return whether a wait has time left, and an upstream contract has yet to run, or is waiting itself."""
        if not wait or abs(self.now - wait.since) >= MAX_UPSTREAM_WAIT:  # the clock may have stepped back
            return False
        recorded_times = reports.load_last_recorded_times(self.db, reports.END_OF_TIME)
        waiting = {incident.stream for incident in unresolved if incident.wait}
        return any(key in waiting or recorded_times.get(key, reports.START_OF_TIME) < tick for key, tick in wait.ticks)

    def _list_as_affected(self, incident: Incident, at: datetime) -> None:
        """Add an incident's contract to the first messages of the upstream incidents that explain it."""
        explaining = {failure.upstream.incident_id for failure in incident.causes if failure.upstream}
        for cause in incidents.load_by_ids(self.db, explaining):
            if not cause.resolved_at and incident.stream.contract not in cause.affected:
                updated = replace(cause, affected=(*cause.affected, incident.stream.contract))
                incidents.save(self.db, updated)
                self._queue_status_updates(updated, at)

    def _choose_slack_or_print(self, incident: Incident) -> Incident:
        """Return the incident with `in_slack` set. One that was only printed starts afresh once Slack is set up."""
        if self.settings.has_slack and not incident.in_slack:
            incident = replace(incident, told={}, joined_threads={}, escalated_at=None, error_since=None)
        if not incident.told:
            incident = replace(incident, in_slack=self.settings.has_slack)
        return incident

    def _queue_notice(self, notice: Notice, incident: Incident, at: datetime) -> Incident:
        """Queue a notice's message for Slack, or keep it for printing, and return the incident with where it went.

        Consumers' messages are not printed.
        """
        message = self._name_store(messages.build_notice_message(notice, incident, at))
        if not incident.in_slack:
            if notice.audience in PRODUCER_AUDIENCES and not notice.edits_only:
                self.alerts_to_print.append(message.to_text())
            return incident
        if notice.reason is NoticeReason.ENDED:
            self._queue_edit(incident, notice.audience, message)
        if notice.edits_only:
            return incident
        explaining = {failure.upstream.incident_id for failure in notice.failures if failure.upstream}
        causes = incidents.load_by_ids(self.db, explaining) if self.settings.slack_bot_token else []
        incident, thread, action = threads.place_notice(notice, incident, causes, message.level == "error")
        channel = messages.resolve_channel(incident, notice.audience)
        outbox.put(self.db, *thread, action, channel, message.to_slack(), self.now)
        return incident

    def _queue_status_updates(self, incident: Incident, at: datetime) -> None:
        """Queue an edit of the first message in each audience's thread. An edit notifies no one."""
        if not incident.in_slack:
            return
        mutes = incidents.load_active_mutes(self.db, incident.stream, at)
        for audience in incident.told:
            self._queue_edit(
                incident, audience, self._name_store(messages.build_status_message(incident, audience, mutes))
            )

    def _name_store(self, message: IncidentMessage) -> IncidentMessage:
        """Return a message whose commands use the store that its incident is in."""
        return replace(message, store_arguments=self.settings.store_arguments)

    def _queue_edit(self, incident: Incident, audience: str, message: IncidentMessage) -> None:
        """Queue an edit of the first message in an audience's thread, unless that is another incident's."""
        if audience not in incident.joined_threads:
            channel = messages.resolve_channel(incident, audience)
            outbox.put(self.db, incident.id, audience, MessageAction.UPDATE, channel, message.to_slack(), self.now)


def _sort_by_wait(waiting: list[Incident]) -> list[Incident]:
    """Return waiting incidents with those first that wait for none of the others, as they may explain the rest."""
    histories = {incident.stream for incident in waiting}

    def waits_for_another(incident: Incident) -> bool:
        return incident.wait is not None and any(key in histories for key, _ in incident.wait.ticks)

    return sorted(waiting, key=waits_for_another)


def _names_server(contract: Contract, history_key: HistoryKey) -> bool:
    """Return whether a history is told from the contract's others by its server, or by a partition in its place."""
    return bool(history_key.server) and [server.name for server in contract.servers] != [history_key.server]


def _build_routing(contract: Contract, history_key: HistoryKey, name: str) -> AlertRouting:
    """Return the contract's alert settings. Its name in alerts includes the server, if it has several."""
    names_server = _names_server(contract, history_key)
    return AlertRouting(
        name=f"{name} on {history_key.server}" if names_server else name,
        owner=contract.owner,
        channel=contract.channel,
        alerting=contract.alerting,
        history_arguments=(name, "--server", history_key.server) if names_server else (name,),
    )


def _summarise_run(contract: Contract, report: Report, failures: list[Failure], changes: BreachChanges) -> RunOutcome:
    """Return what a report shows of each rule. One that was skipped, or whose window is empty, shows nothing new."""
    reported_ids = {result.id for result in report.results}
    empty_ids = {result.id for result in report.results if result.windowed and result.rows == 0}
    unmeasured_ids = {result.id for result in report.results if result.status == "skip"} - empty_ids
    if contract.dead_letter:  # only a run that splits the rows reports their rejection rate
        unmeasured_ids |= {rejection_rate_rule(contract, table).id for table in contract.tables} - reported_ids
    changes = replace(changes, repaired=changes.repaired - unmeasured_ids)
    return RunOutcome(failures, empty_ids | unmeasured_ids, changes, reported_ids | unmeasured_ids)
