"""What goes on between runs: reactions, reminders, escalation, delivery, and a watch on the monitor itself."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from contract_ops.alerts.deprecation_notices import sunsets
from contract_ops.alerts.dispatcher import PATIENCE, drain, print_alerts
from contract_ops.alerts.incident_manager import Desk
from contract_ops.alerts.messages import plain_message
from contract_ops.alerts.policy import decide, rewound
from contract_ops.alerts.slack.client import Refusal, Slack, Trouble
from contract_ops.common.clock import Clock
from contract_ops.common.formatting import clipped, counted, moment, span
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.incidents import ESCALATION, OWNER, SELF, Failure, Terms
from contract_ops.reporting.dagster_names import HEALTH_ASSET, check_url
from contract_ops.rules.calendars import ticks_before
from contract_ops.store import incidents, notices, outbox, reports
from contract_ops.store.database import Store
from contract_ops.store.lookup import stream_of

GRACE = timedelta(minutes=30)  # for a scheduled run to wait in the queue and finish, or for a message to be sent
POLLED = 20  # messages a tick, as Slack allows about 50 such calls a minute


class Check(NamedTuple):
    holds: str
    broken: str


CHECKS = {
    "monitor_runs": Check("Every contract's last run finished.", "its last run failed"),
    "monitor_schedules": Check("Every contract has been evaluated on schedule.", "not evaluated on schedule"),
    "monitor_outbox": Check("No alert is stuck on its way to Slack.", "alerts are stuck"),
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
        drain(self.store, self.settings, self.clock, backing_off=True)
        streams = {stream_of(contract, self.settings) for contract in self.contracts}
        faults = [
            self._failure("monitor_runs", job, f"its last run failed: {error}") for job, error in failed_runs.items()
        ]
        faults += [*self._overdue(now, watching_since), *self._stuck(now)]
        with self.store.reading() as db:
            opened = [each for each in incidents.unresolved(db) if each.stream in {*streams, SELF}]
            due = [
                each.stream
                for each in opened
                if each.stream == SELF
                or rewound(each, now) != each
                or decide(each, incidents.mutes(db, each.stream, now), now)[1]
            ]
            ids = {(stream.contract, stream.server) for stream in streams}
            superseded = [
                e
                for e in incidents.unresolved(db)
                if (e.stream.contract, e.stream.server) in ids
                and e.stream.major < min(s.major for s in streams if s.contract == e.stream.contract)
            ]
        if faults or due or superseded:
            with self.store.writing() as db:
                desk = Desk(db, self.settings, now)
                for each in superseded:
                    desk.advance(
                        replace(each, resolved_at=now, closed_because="A newer major version replaced it."), now
                    )
                for stream in due:
                    if stream != SELF and (incident := incidents.current(db, stream)):
                        desk.advance(incident, now)
                nowhere = bool(self.settings.slack_bot_token and not self.settings.fallback_channel)
                own = (
                    replace(desk, settings=self.settings.model_copy(update={"print_alerts": True})) if nowhere else desk
                )
                own.observe(SELF, Terms(name=SELF.contract, owner="whoever runs contract-ops"), faults, (), now)
            print_alerts(desk.printed)
            drain(self.store, self.settings, self.clock, backing_off=True)
        return faults

    def say_directly(self, fault: str) -> bool:
        """For when the store, and so the outbox, cannot be used. Returns whether it was said."""
        text = f"contract-ops cannot use its history, so nothing is being monitored: {fault}"
        if not self.settings.has_slack:
            print_alerts([text])
            return True
        with suppress(Refusal):
            Slack(self.settings).post(self.settings.fallback_channel, plain_message(text))
            return True
        return False

    def _announce_sunsets(self, now: datetime) -> None:
        with self.store.reading() as db:
            said = notices.last_said(db, "sunsets")
        for contract in (each for each in self.contracts if each.status != "draft"):
            stream = stream_of(contract, self.settings)
            due = stream not in said or abs(now - said[stream][0]) >= timedelta(weeks=1)
            if due and (bulletins := list(sunsets(contract, now.date()))):
                with self.store.writing() as db:
                    desk = Desk(db, self.settings, now)
                    for bulletin in bulletins:
                        desk.post(bulletin)
                    notices.mark_said(db, stream, "sunsets", now)
                print_alerts(desk.printed)

    def _read_reactions(self) -> None:
        if not (self.settings.has_slack and self.settings.slack_bot_token):
            return
        with self.store.reading() as db:
            unanswered = [each for each in incidents.unresolved(db) if not each.acknowledged_at]
            roots = [
                (each, root)
                for each in unanswered
                for who in (OWNER, ESCALATION)
                if (root := outbox.root(db, each.id, who))
            ]
        slack, started = Slack(self.settings), self.clock.now()
        first = int(started.timestamp()) // 30 * POLLED % max(len(roots), 1)  # so that each has its turn
        for incident, root in (roots[first:] + roots[:first])[:POLLED]:
            try:
                watchers = [
                    who for user in slack.watchers(root) if (who := f"Slack user {user}") != incident.stale_answer
                ]
            except Refusal as refusal:
                if refusal.trouble in (Trouble.CHANNEL, Trouble.MESSAGE):
                    continue
                return
            if watchers:
                with self.store.writing() as db:
                    if incidents.current(db, incident.stream):
                        Desk(db, self.settings, started).acknowledge(incident.stream, watchers[0], started)
            if self.clock.now() - started > timedelta(seconds=PATIENCE):
                return

    def _overdue(self, now: datetime, watching_since: datetime) -> list[Failure]:
        with self.store.reading() as db:
            recorded = reports.last_recorded(db, now + GRACE)  # any later, and the clock has stepped back
        found = []
        for contract in self.contracts:
            last, due = (
                recorded.get(stream_of(contract, self.settings)),
                next(ticks_before(contract.schedule, now - GRACE), None),
            )
            if due and due > max(last or watching_since, watching_since):
                when = f"last evaluated {span(now - last)} ago" if last else "never evaluated"
                found.append(
                    self._failure("monitor_schedules", contract.id, f"it was due at {moment(due)}, and was {when}")
                )
        return found

    def _stuck(self, now: datetime) -> list[Failure]:
        with self.store.reading() as db:
            stuck = [each for each in outbox.waiting(db) if now - each.queued_at > GRACE]
        if not stuck:
            return []
        why = next((f"; Slack's last answer was {each.fault}" for each in stuck if each.fault), "")
        found = f"{counted(len(stuck), 'alert')} waiting, the oldest for {span(now - stuck[0].queued_at)}{why}"
        return [self._failure("monitor_outbox", "alerts", f"{found}; 'contract-ops test-alert' explains")]

    def _failure(self, check: str, subject: str, found: str) -> Failure:
        link = check_url(self.settings.ui_url, HEALTH_ASSET, check)
        return Failure(
            id=f"{check}.{subject}", health="error", subject=subject, rule=check, found=clipped(found, 500), link=link
        )
