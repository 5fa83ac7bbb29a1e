"""Do the work that falls between runs, and watch the monitor itself.

A Dagster sensor calls `Watchdog.tick` regularly. Each tick reads acknowledgements from Slack, sends the reminders,
escalations and retries that have fallen due, follows what has become of the contracts' files, and keeps the monitor's
own incident up to date.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from contract_ops.alerts.deprecation_notices import build_sunset_notifications
from contract_ops.alerts.dispatcher import drain_outbox, print_alerts
from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.alerts.lifecycle import RunOutcome
from contract_ops.alerts.messages import build_plain_message
from contract_ops.alerts.policy import clamp_future_times, decide_notices
from contract_ops.alerts.slack.client import DeliveryError, SlackClient
from contract_ops.common.clock import Clock
from contract_ops.common.formatting import format_duration, format_time, pluralize, truncate
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, Schedule
from contract_ops.model.incidents import MONITOR_HISTORY_KEY, AlertRouting, Failure, Incident
from contract_ops.model.results import HistoryKey
from contract_ops.model.status import GRACE_PERIOD
from contract_ops.monitor.contract_files import ContractFiles, review_contract_files
from contract_ops.monitor.reactions import acknowledge_from_reactions
from contract_ops.reporting.dagster_names import HEALTH_ASSET, check_url
from contract_ops.rules import calendars
from contract_ops.store import incidents, notices, outbox, reports
from contract_ops.store.database import Store, Transaction
from contract_ops.store.lookup import history_key_for

SUNSET_REMINDER_INTERVAL = timedelta(weeks=1)
MAX_HEALTH_MESSAGE_CHARS = 500  # a failed run's error can be of any length

_SUNSETS_TOPIC = "sunsets"  # in the store's `notices` table
_MONITOR_ROUTING = AlertRouting(name=MONITOR_HISTORY_KEY.contract, owner="whoever runs contract-ops")


class HealthCheck(NamedTuple):
    """The words for one check of the monitor itself."""

    description: str
    failure_text: str


HEALTH_CHECKS = {
    "monitor_runs": HealthCheck("Every contract's last run finished.", "its last run failed"),
    "monitor_schedules": HealthCheck("Every contract has been evaluated on schedule.", "not evaluated on schedule"),
    "monitor_outbox": HealthCheck("No alert is stuck on its way to Slack.", "alerts are stuck"),
}


@dataclass(frozen=True)
class Watchdog:
    """Looks after the incidents and alerts of a set of contracts between their runs.

    Schedulers differ on clock changes and on some cron expressions, so each passes its own `ticks_before`.
    """

    files: ContractFiles
    store: Store
    settings: Settings
    clock: Clock
    ticks_before: Callable[[Schedule, datetime], Iterator[datetime]] = calendars.ticks_before

    @property
    def contracts(self) -> list[Contract]:
        """The contracts that are scheduled."""
        return [contract for contract in self.files.contracts if contract.status != "retired"]

    def tick(self, failed_runs: Mapping[str, str], watching_since: datetime) -> list[Failure]:
        """Do whatever has fallen due, and return the failures of the monitor's own health checks.

        `failed_runs` holds the error of each job whose last run failed. A run that was scheduled before
        `watching_since` is not counted as missed.
        """
        now = self.clock.now()
        acknowledge_from_reactions(self.store, self.settings, self.clock)
        self._queue_sunset_reminders(now)
        broken_keys = review_contract_files(self.files, self.store, self.settings, self.clock)
        self._send_due_alerts()
        health_failures = [
            *self._check_runs(failed_runs),
            *self._check_schedules(now, watching_since),
            *self._check_outbox(now),
        ]
        self._update_incidents(health_failures, broken_keys, now)
        return health_failures

    def alert_without_store(self, error_text: str) -> bool:
        """Alert that the store cannot be used, bypassing its outbox, and return whether the alert went out."""
        text = f"contract-ops cannot use its history, so nothing is being monitored: {error_text}"
        if not self.settings.has_slack or _lacks_own_channel(self.settings):
            print_alerts([text])
            return True
        with suppress(DeliveryError):
            SlackClient(self.settings).post(self.settings.fallback_channel, build_plain_message(text))
            return True
        return False

    def _queue_sunset_reminders(self, now: datetime) -> None:
        """Queue the reminders of fields' sunsets, for each contract that is no draft and has had none lately."""
        with self.store.reading() as db:
            last_sent = {key: sent_at for key, (sent_at, _) in notices.load_last_sent(db, _SUNSETS_TOPIC).items()}
        for contract in self.contracts:
            if contract.status == "draft":
                continue
            history_key = history_key_for(contract, self.settings)
            # The clock may have stepped back, hence abs().
            is_due = history_key not in last_sent or abs(now - last_sent[history_key]) >= SUNSET_REMINDER_INTERVAL
            if is_due and (notifications := list(build_sunset_notifications(contract, now.date()))):
                with self.store.writing() as db:
                    manager = IncidentManager(db, self.settings, now)
                    for notification in notifications:
                        manager.queue_notification(notification)
                    notices.mark_sent(db, history_key, _SUNSETS_TOPIC, now)
                print_alerts(manager.alerts_to_print)

    def _send_due_alerts(self) -> None:
        """Send the queued alerts that are new, or whose retry is due."""
        drain_outbox(self.store, self.settings, self.clock, respect_backoff=True)

    def _check_runs(self, failed_runs: Mapping[str, str]) -> list[Failure]:
        """Return a failure for each job whose last run failed."""
        return [
            self._build_health_failure("monitor_runs", job, f"its last run failed: {error}")
            for job, error in failed_runs.items()
        ]

    def _check_schedules(self, now: datetime, watching_since: datetime) -> list[Failure]:
        """Return a failure for each contract whose last scheduled run has recorded nothing within the grace period."""
        with self.store.reading() as db:
            # A report that was recorded later than this dates from before the clock stepped back.
            recorded_times = reports.load_last_recorded_times(db, now + GRACE_PERIOD)
        failures = []
        for contract in self.contracts:
            recorded_at = recorded_times.get(history_key_for(contract, self.settings))
            due_at = next(self.ticks_before(contract.schedule, now - GRACE_PERIOD), None)
            if due_at and due_at > max(recorded_at or watching_since, watching_since):
                when = f"last evaluated {format_duration(now - recorded_at)} ago" if recorded_at else "never evaluated"
                message = f"it was due at {format_time(due_at)}, and was {when}"
                failures.append(self._build_health_failure("monitor_schedules", contract.id, message))
        return failures

    def _check_outbox(self, now: datetime) -> list[Failure]:
        """Return one failure if any alert has been pending for longer than the grace period."""
        with self.store.reading() as db:
            stuck = [queued for queued in outbox.load_pending(db) if now - queued.queued_at > GRACE_PERIOD]
        if not stuck:
            return []
        longest_wait = format_duration(now - stuck[0].queued_at)
        message = f"{pluralize(len(stuck), 'alert')} waiting, the oldest for {longest_wait}"
        if error_code := next((queued.fault for queued in stuck if queued.fault), None):
            message += f"; Slack's last answer was {error_code}"
        message += "; 'contract-ops test-alert' explains"
        return [self._build_health_failure("monitor_outbox", "alerts", message)]

    def _build_health_failure(self, check: str, subject: str, message: str) -> Failure:
        """Return a failure of one of `HEALTH_CHECKS`, with a link to that check in Dagster."""
        return Failure(
            id=f"{check}.{subject}",
            health="error",
            subject=subject,
            rule=check,
            found=truncate(message, MAX_HEALTH_MESSAGE_CHARS),
            link=check_url(self.settings.ui_url, HEALTH_ASSET, check),
        )

    def _update_incidents(
        self, health_failures: Sequence[Failure], broken_keys: set[HistoryKey], now: datetime
    ) -> None:
        """Send the notices that are due, and update the monitor's own incident.

        The store's write lock is taken only if there is something to do.
        """
        history_keys = broken_keys | {history_key_for(contract, self.settings) for contract in self.contracts}
        with self.store.reading() as db:
            unresolved = incidents.load_unresolved(db)
            due = [incident for incident in unresolved if _needs_update(db, incident, history_keys, now)]
        if not (health_failures or due):
            return
        with self.store.writing() as db:
            manager = IncidentManager(db, self.settings, now)
            manager.end_waits()
            _queue_due_notices(manager, due)
            _update_monitor_incident(manager, health_failures)
        print_alerts(manager.alerts_to_print)
        self._send_due_alerts()


def _needs_update(db: Transaction, incident: Incident, history_keys: Collection[HistoryKey], now: datetime) -> bool:
    """Return whether an incident is the monitor's own, or a watched one with a notice, a wait or a time to see to."""
    if incident.stream == MONITOR_HISTORY_KEY:
        return True
    if incident.stream not in history_keys:
        return False
    if incident.wait or clamp_future_times(incident, now) != incident:
        return True
    _, due_notices = decide_notices(incident, incidents.load_active_mutes(db, incident.stream, now), now)
    return bool(due_notices)


def _queue_due_notices(manager: IncidentManager, due: Sequence[Incident]) -> None:
    """Queue the due notices of contracts' incidents. Each is read again, as a run may have changed it meanwhile."""
    for incident in due:
        if incident.stream == MONITOR_HISTORY_KEY:
            continue
        if current := incidents.find_unresolved(manager.db, incident.stream):
            manager.notify_and_save(current, manager.now)


def _update_monitor_incident(manager: IncidentManager, health_failures: Sequence[Failure]) -> None:
    """Open, update or resolve the monitor's own incident. It is printed if a bot has no channel to post it in."""
    settings = manager.settings
    if _lacks_own_channel(settings):
        # The copy shares `alerts_to_print` with the caller's manager.
        manager = replace(manager, settings=settings.model_copy(update={"print_alerts": True}))
    manager.update_from_run(MONITOR_HISTORY_KEY, _MONITOR_ROUTING, RunOutcome(health_failures), manager.now)


def _lacks_own_channel(settings: Settings) -> bool:
    """Return whether a bot has nowhere to post alerts about the monitor itself."""
    return bool(settings.slack_bot_token) and not settings.fallback_channel
