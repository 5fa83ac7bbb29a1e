"""What a person can do about an alert, from the command line or from Dagster: acknowledge, mute or accept."""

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
from contract_ops.monitor.accept_drift import accept_findings, describe_accepted
from contract_ops.store.database import Store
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

    def mute(self, rule_id: str | None, duration: str, reason: str, by: str) -> str:
        """Mute one rule, or every rule if `rule_id` is None, for a duration such as "2h"."""
        now = self.clock.now()
        muted_at = parse_time(self.as_of, now)
        try:
            mute = Mute(rule_id, muted_at + parse_duration(duration), reason, by)
        except ValueError as error:
            raise ContractOpsError(f"how long to mute for: {error}") from None
        with self.store.writing() as db:
            history_key = find_history_key(db, self.contract_name, self.settings.server)
            IncidentManager(db, self.settings, now).mute(history_key, mute, muted_at)
        drain_outbox(self.store, self.settings, self.clock)
        return f"{history_key.contract}: {rule_id or 'every rule'} is muted until {format_time(mute.until)}."

    def accept(self, field_name: str | None) -> str:
        """Accept the drift of one field, or of all if `field_name` is None, as the new normal."""
        with self.store.writing() as db:
            history_key = find_history_key(db, self.contract_name, self.settings.server)
            return describe_accepted(accept_findings(db, history_key, field_name))
