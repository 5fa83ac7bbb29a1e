"""What goes on between runs: reactions, reminders, escalation, delivery, and a watch on the monitor itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from contract_ops.alerts.deprecation_notices import build_sunset_notifications
from contract_ops.alerts.dispatcher import DELIVERY_TIMEOUT_SECONDS, drain_outbox, print_alerts
from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.alerts.messages import build_plain_message
from contract_ops.alerts.policy import clamp_future_times, decide_notices
from contract_ops.alerts.slack.client import DeliveryError, DeliveryErrorKind, SlackClient
from contract_ops.common.clock import Clock
from contract_ops.common.formatting import format_duration, format_time, pluralize, truncate
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.incidents import ESCALATION_AUDIENCE, MONITOR_HISTORY_KEY, OWNER_AUDIENCE, AlertRouting, Failure
from contract_ops.reporting.dagster_names import HEALTH_ASSET, check_url
from contract_ops.rules.calendars import ticks_before
from contract_ops.store import incidents, notices, outbox, reports
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

GRACE_PERIOD = timedelta(minutes=30)  # for a scheduled run to wait in the queue and finish, or for a message to be sent
MAX_REACTION_POLLS_PER_TICK = 20  # messages a tick, as Slack allows about 50 such calls a minute


class HealthCheck(NamedTuple):
    description: str
    failure_text: str


HEALTH_CHECKS = {
    "monitor_runs": HealthCheck("Every contract's last run finished.", "its last run failed"),
    "monitor_schedules": HealthCheck("Every contract has been evaluated on schedule.", "not evaluated on schedule"),
    "monitor_outbox": HealthCheck("No alert is stuck on its way to Slack.", "alerts are stuck"),
}


@dataclass(frozen=True)
class Watchdog:
    contracts: Sequence[Contract]
    store: Store
    settings: Settings
    clock: Clock

    def tick(self, failed_runs: Mapping[str, str], watching_since: datetime) -> list[Failure]:
        """Returns what is wrong with the monitor. `failed_runs` holds the error of each job whose last run failed."""
        now = self.clock.now()
        self._read_reactions()
        self._announce_sunsets(now)
        drain_outbox(self.store, self.settings, self.clock, respect_backoff=True)
        streams = {history_key_for(contract, self.settings) for contract in self.contracts}
        faults = [
            self._failure("monitor_runs", job, f"its last run failed: {error}") for job, error in failed_runs.items()
        ]
        faults += [*self._overdue(now, watching_since), *self._stuck(now)]
        with self.store.reading() as db:
            opened = [each for each in incidents.load_unresolved(db) if each.stream in {*streams, MONITOR_HISTORY_KEY}]
            due = [
                each.stream
                for each in opened
                if each.stream == MONITOR_HISTORY_KEY
                or clamp_future_times(each, now) != each
                or decide_notices(each, incidents.load_active_mutes(db, each.stream, now), now)[1]
            ]
            ids = {(stream.contract, stream.server) for stream in streams}
            superseded = [
                e
                for e in incidents.load_unresolved(db)
                if (e.stream.contract, e.stream.server) in ids
                and e.stream.major < min(s.major for s in streams if s.contract == e.stream.contract)
            ]
        if faults or due or superseded:
            with self.store.writing() as db:
                desk = IncidentManager(db, self.settings, now)
                for each in superseded:
                    desk.notify_and_save(
                        replace(each, resolved_at=now, closed_because="A newer major version replaced it."), now
                    )
                for stream in due:
                    if stream != MONITOR_HISTORY_KEY and (incident := incidents.find_unresolved(db, stream)):
                        desk.notify_and_save(incident, now)
                nowhere = bool(self.settings.slack_bot_token and not self.settings.fallback_channel)
                own = (
                    replace(desk, settings=self.settings.model_copy(update={"print_alerts": True})) if nowhere else desk
                )
                own.update_from_failures(
                    MONITOR_HISTORY_KEY,
                    AlertRouting(name=MONITOR_HISTORY_KEY.contract, owner="whoever runs contract-ops"),
                    faults,
                    (),
                    now,
                )
            print_alerts(desk.alerts_to_print)
            drain_outbox(self.store, self.settings, self.clock, respect_backoff=True)
        return faults

    def alert_without_store(self, fault: str) -> bool:
        """For when the store, and so the outbox, cannot be used. Returns whether it was said."""
        text = f"contract-ops cannot use its history, so nothing is being monitored: {fault}"
        if not self.settings.has_slack:
            print_alerts([text])
            return True
        with suppress(DeliveryError):
            SlackClient(self.settings).post(self.settings.fallback_channel, build_plain_message(text))
            return True
        return False

    def _announce_sunsets(self, now: datetime) -> None:
        with self.store.reading() as db:
            said = notices.load_last_sent(db, "sunsets")
        for contract in (each for each in self.contracts if each.status != "draft"):
            stream = history_key_for(contract, self.settings)
            due = stream not in said or abs(now - said[stream][0]) >= timedelta(weeks=1)
            if due and (bulletins := list(build_sunset_notifications(contract, now.date()))):
                with self.store.writing() as db:
                    desk = IncidentManager(db, self.settings, now)
                    for bulletin in bulletins:
                        desk.queue_notification(bulletin)
                    notices.mark_sent(db, stream, "sunsets", now)
                print_alerts(desk.alerts_to_print)

    def _read_reactions(self) -> None:
        if not (self.settings.has_slack and self.settings.slack_bot_token):
            return
        with self.store.reading() as db:
            unanswered = [each for each in incidents.load_unresolved(db) if not each.acknowledged_at]
            roots = [
                (each, root)
                for each in unanswered
                for who in (OWNER_AUDIENCE, ESCALATION_AUDIENCE)
                if (root := outbox.find_thread_root(db, each.id, who))
            ]
        slack, started = SlackClient(self.settings), self.clock.now()
        first = (
            int(started.timestamp()) // 30 * MAX_REACTION_POLLS_PER_TICK % max(len(roots), 1)
        )  # so that each has its turn
        for incident, root in (roots[first:] + roots[:first])[:MAX_REACTION_POLLS_PER_TICK]:
            try:
                watchers = [
                    who
                    for user in slack.fetch_acknowledgers(root)
                    if (who := f"Slack user {user}") != incident.stale_answer
                ]
            except DeliveryError as refusal:
                if refusal.kind in (DeliveryErrorKind.CHANNEL, DeliveryErrorKind.MESSAGE):
                    continue
                return
            if watchers:
                with self.store.writing() as db:
                    if incidents.find_unresolved(db, incident.stream):
                        IncidentManager(db, self.settings, started).acknowledge(incident.stream, watchers[0], started)
            if self.clock.now() - started > timedelta(seconds=DELIVERY_TIMEOUT_SECONDS):
                return

    def _overdue(self, now: datetime, watching_since: datetime) -> list[Failure]:
        with self.store.reading() as db:
            recorded = reports.load_last_recorded_times(
                db, now + GRACE_PERIOD
            )  # any later, and the clock has stepped back
        found = []
        for contract in self.contracts:
            last, due = (
                recorded.get(history_key_for(contract, self.settings)),
                next(ticks_before(contract.schedule, now - GRACE_PERIOD), None),
            )
            if due and due > max(last or watching_since, watching_since):
                when = f"last evaluated {format_duration(now - last)} ago" if last else "never evaluated"
                found.append(
                    self._failure("monitor_schedules", contract.id, f"it was due at {format_time(due)}, and was {when}")
                )
        return found

    def _stuck(self, now: datetime) -> list[Failure]:
        with self.store.reading() as db:
            stuck = [each for each in outbox.load_pending(db) if now - each.queued_at > GRACE_PERIOD]
        if not stuck:
            return []
        why = next((f"; Slack's last answer was {each.fault}" for each in stuck if each.fault), "")
        found = (
            f"{pluralize(len(stuck), 'alert')} waiting, the oldest for {format_duration(now - stuck[0].queued_at)}{why}"
        )
        return [self._failure("monitor_outbox", "alerts", f"{found}; 'contract-ops test-alert' explains")]

    def _failure(self, check: str, subject: str, found: str) -> Failure:
        link = check_url(self.settings.ui_url, HEALTH_ASSET, check)
        return Failure(
            id=f"{check}.{subject}", health="error", subject=subject, rule=check, found=truncate(found, 500), link=link
        )
