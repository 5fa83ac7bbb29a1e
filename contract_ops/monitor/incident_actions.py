"""Answers to an alert, for the command line and for Dagster alike. Each returns what to tell the person."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from contract_ops.alerts.dispatcher import drain_outbox
from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.common.clock import Clock, parse_time
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import format_time, pluralize
from contract_ops.common.settings import Settings
from contract_ops.contracts.durations import parse_duration
from contract_ops.model.incidents import Mute
from contract_ops.monitor import accept_drift
from contract_ops.store.database import Store
from contract_ops.store.lookup import find_history_key


@dataclass(frozen=True)
class IncidentActions:
    store: Store
    settings: Settings
    contract_name: str  # a contract's id, or ID@MAJOR
    as_of: datetime | str | None = None
    clock: Clock = field(default_factory=Clock)

    def acknowledge(self, by: str) -> str:
        now = self.clock.now()
        with self.store.writing() as db:
            stream = find_history_key(db, self.contract_name, self.settings.server)
            incident = IncidentManager(db, self.settings, now).acknowledge(stream, by, parse_time(self.as_of, now))
        drain_outbox(self.store, self.settings, self.clock)
        checks = pluralize(len(incident.causes), "check")
        return (
            f"{stream.contract}: the incident ({checks}) is acknowledged by {incident.acknowledged_by}. Reminders stop."
        )

    def mute(self, rule: str | None, length: str, reason: str, by: str) -> str:
        now = self.clock.now()
        at = parse_time(self.as_of, now)
        try:
            mute = Mute(rule, at + parse_duration(length), reason, by)
        except ValueError as error:
            raise ContractOpsError(f"how long to mute for: {error}") from None
        with self.store.writing() as db:
            stream = find_history_key(db, self.contract_name, self.settings.server)
            IncidentManager(db, self.settings, now).mute(stream, mute, at)
        drain_outbox(self.store, self.settings, self.clock)
        return f"{stream.contract}: {rule or 'every rule'} is muted until {format_time(mute.until)}."

    def accept(self, name: str | None) -> str:
        with self.store.writing() as db:
            return accept_drift.describe_accepted(
                accept_drift.accept_findings(db, find_history_key(db, self.contract_name, self.settings.server), name)
            )
