"""What a person can do about an alert, from the command line or from Dagster."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime

from contract_ops.alerts.dispatcher import drain_outbox
from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.common.clock import Clock, parse_time
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import format_time, join_limited, pluralize, quote_value
from contract_ops.common.settings import Settings
from contract_ops.contracts.durations import parse_duration
from contract_ops.model.incidents import Incident, Mute
from contract_ops.model.results import HistoryKey
from contract_ops.monitor.accept_drift import accept_findings, describe_accepted
from contract_ops.monitor.dismiss_drift import describe_dismissed, dismiss_findings
from contract_ops.reporting.dagster_names import check_name
from contract_ops.store import breaches, incidents, reports
from contract_ops.store.database import Store, Transaction
from contract_ops.store.lookup import find_history_key


@dataclass(frozen=True)
class IncidentActions:
    """The actions on one contract's alerts. Each returns a confirmation to show, or raises `ContractOpsError`."""

    store: Store
    settings: Settings
    contract_name: str  # a contract's id, or ID@MAJOR
    as_of: datetime | str | None = None  # the time to record for the action, if not now
    clock: Clock = field(default_factory=Clock)

    def acknowledge(self, by: str) -> str:
        """Acknowledge the open incident in someone's name, which stops its reminders and escalation."""
        now = self.clock.now()
        with self.store.writing() as db:
            history_key = find_history_key(db, self.contract_name, self.settings.server)
            manager = IncidentManager(db, self.settings, now)
            incident = manager.acknowledge(history_key, by, parse_time(self.as_of, now))
        drain_outbox(self.store, self.settings, self.clock)
        checks = pluralize(len(incident.causes), "check")
        return (
            f"{history_key.contract}: the incident ({checks}) is acknowledged by {incident.acknowledged_by}. "
            "Reminders stop."
        )

    def mute(self, name: str | None, duration: str, reason: str, by: str) -> str:
        """Mute a rule, a Dagster check's rules, or every rule if `name` is None, for a duration such as "2h"."""
        now = self.clock.now()
        muted_at = parse_time(self.as_of, now)
        try:
            until = muted_at + parse_duration(duration)
        except ValueError as error:
            raise ContractOpsError(f"how long to mute for: {error}") from None
        with self.store.writing() as db:
            history_key = find_history_key(db, self.contract_name, self.settings.server)
            rule_ids = [None] if name is None else _find_rules_of_check(db, history_key, name) or [name]
            mutes = [Mute(rule_id, until, reason, by) for rule_id in rule_ids]
            IncidentManager(db, self.settings, now).mute(history_key, mutes, muted_at)
        drain_outbox(self.store, self.settings, self.clock)
        return f"{history_key.contract}: {name or 'every rule'} is muted until {format_time(until)}."

    def accept(self, field_names: Collection[str] = ()) -> str:
        """Accept the drift of these fields, or of all if none is named, as the new normal."""
        as_of = parse_time(self.as_of, self.clock.now()) if self.as_of else None
        with self.store.writing() as db:
            history_key = find_history_key(db, self.contract_name, self.settings.server)
            return describe_accepted(accept_findings(db, history_key, field_names, as_of))

    def dismiss(self, names: Collection[str], reason: str, by: str) -> str:
        """Dismiss these rules' or Dagster checks' drift as false alarms, which closes an incident about no more."""
        reason = reason.strip().removesuffix(".")
        if not reason:
            raise ContractOpsError("dismissing needs a reason; say why it is a false alarm")
        now = self.clock.now()
        at = parse_time(self.as_of, now)
        with self.store.writing() as db:
            history_key = find_history_key(db, self.contract_name, self.settings.server)
            rule_ids = [
                rule_id
                for name in names
                for rule_id in _find_rules_of_check(db, history_key, name, only_findings=True) or [name]
            ]
            dismissed = dismiss_findings(db, history_key, rule_ids, reason, by, at)
            subjects = {finding.subject for finding in dismissed}
            is_closed = IncidentManager(db, self.settings, now).dismiss(history_key, subjects, f"{by} ({reason})", at)
        drain_outbox(self.store, self.settings, self.clock)
        return describe_dismissed(dismissed) + ("\nThe incident is closed." if is_closed else "")

    def resolve(self, reason: str, by: str) -> str:
        """Waive the bad rows that are known, and close the incident."""
        reason = reason.strip().removesuffix(".")
        if not reason:
            raise ContractOpsError("resolving needs a reason; say why the bad rows may stay")
        now = self.clock.now()
        with self.store.writing() as db:
            history_key = find_history_key(db, self.contract_name, self.settings.server)
            incident = incidents.find_unresolved(db, history_key)
            waived_ids = {
                breach.latest.result.id for breach in breaches.waive_open(db, history_key, f"{reason}, by {by}")
            }
            if not incident and not waived_ids:
                name = quote_value(history_key.contract)
                raise ContractOpsError(f"{name} has no open incident; 'incidents' lists them")
            manager = IncidentManager(db, self.settings, now)
            manager.close(history_key, f"Closed by {by}: {reason}.", parse_time(self.as_of, now), waived_ids)
        drain_outbox(self.store, self.settings, self.clock)
        return f"{history_key.contract}: {_describe_waiver(incident, waived_ids)}"


def _find_rules_of_check(db: Transaction, history_key: HistoryKey, name: str, only_findings: bool = False) -> list[str]:
    """Return the ids of the rules that the Dagster check of this name shows, if there is such a check.

    With `only_findings`, they are those that have a drift finding, if any has.
    """
    results = reports.load_newest_results(db, history_key)
    several_objects = len({result.object for result in results if result.object}) > 1
    shown = [result for result in results if check_name(result, several_objects) == name]
    findings = [result for result in shown if result.is_drift_finding] if only_findings else []
    return sorted({result.rule_id for result in findings or shown})


def _describe_waiver(incident: Incident | None, waived_ids: set[str]) -> str:
    """Return what `resolve` has done, and which of the incident's failures it could not waive."""
    lines = ["the incident is closed." if incident else "no incident was open."]
    if waived_ids:
        lines.append(f"Waived: the known bad data of {join_limited(sorted(waived_ids))}.")
        lines.append("The status changes at the next run. A new breach alerts again.")
    causes = incident.causes if incident else []
    if left := [failure.id for failure in causes if failure.id not in waived_ids and not failure.clean_runs]:
        lines.append(f"These cannot be waived, and will alert again if they go on failing: {join_limited(left)}.")
    return "\n".join(lines)
