"""Read from the store what the board shows: the status of every contract in this code location, and of the monitor."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

from contract_ops.common.errors import ContractError, StoreError
from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract
from contract_ops.model.incidents import MONITOR_HISTORY_KEY, Failure
from contract_ops.model.results import HistoryKey
from contract_ops.model.status import ContractStatus, ContractSummary
from contract_ops.monitor.contract_files import ContractFiles
from contract_ops.monitor.watchdog import HEALTH_CHECKS
from contract_ops.orchestration.dagster_internals import ticks_before
from contract_ops.orchestration.sensors import SENSOR_LOCK_WAIT_SECONDS
from contract_ops.reporting.dagster_names import short_digest
from contract_ops.store import incidents, status
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for

_VERSION_WAIT_SECONDS = 5  # for a busy store. The whole reading, with its own wait, follows in the same tick


class BoardVersion(NamedTuple):
    """Two digests, which stay the same while only time passes."""

    reports: str
    incidents: str  # with each contract's health, its mutes and its definition


@dataclass(frozen=True)
class BoardState:
    """What the board shows at one moment."""

    contracts: Mapping[Contract, ContractStatus]
    broken_files: Sequence[ContractStatus]
    monitor_failures: Sequence[Failure]

    @property
    def worst_first(self) -> list[ContractStatus]:
        """The status of every contract, and of every file that does not load."""
        return sorted([*self.broken_files, *self.contracts.values()], key=lambda contract: contract.sort_key)


@dataclass(frozen=True)
class HealthBoard:
    """The board of the contracts in this code location, whatever else the store holds."""

    summaries: Mapping[Contract, ContractSummary]
    broken_files: Mapping[ContractError, ContractStatus]
    files: ContractFiles
    settings: Settings
    shared_runs: Mapping[Contract, str] = field(default_factory=dict)  # the subject of each one's failure

    def read(self) -> BoardState:
        """Return the present state. If the store cannot be read, every contract and the monitor are in error."""
        now = datetime.now(UTC)
        try:
            stored, failures = self._read_store(now)
            monitoring_errors = {failure.subject: HEALTH_CHECKS[failure.rule].failure_text for failure in failures}
        except StoreError as error:
            stored = {}
            failures = [
                Failure(id=name, health="error", subject="history", rule=name, found=str(error))
                for name in HEALTH_CHECKS
            ]
            monitoring_errors = {contract.id: "the history cannot be read" for contract in self.summaries}
        contracts = {}
        for contract, summary in self.summaries.items():
            history_key = history_key_for(contract, self.settings)
            latest = stored.get(history_key) or ContractStatus(history_key=history_key, summary=summary)
            error_text = monitoring_errors.get(contract.id)
            if self.shared_runs.get(contract) in monitoring_errors and not _has_run_since_due(contract, latest, now):
                error_text = error_text or "its shared run failed"
            declared = replace(latest, summary=summary, monitoring_error=error_text, overdue_since=None)
            contracts[contract] = declared if error_text else status.mark_overdue(declared, now)
        return BoardState(contracts, self._list_broken_files(stored.values()), failures)

    def read_version(self) -> BoardVersion | None:
        """Return what tells cheaply whether the state may have changed, or None if the store cannot be read."""
        with suppress(StoreError), Store(self.settings.store, max_wait_seconds=_VERSION_WAIT_SECONDS).reading() as db:
            of_reports, of_incidents = status.load_version(db, datetime.now(UTC))
            return BoardVersion(short_digest(of_reports), short_digest((of_incidents, self._digest_of_definitions)))
        return None

    @cached_property
    def _digest_of_definitions(self) -> str:
        """A digest of what the code location declares, which changes when it is loaded again."""
        return short_digest((list(self.summaries.values()), list(self.broken_files.values())))

    def _list_broken_files(self, stored: Iterable[ContractStatus]) -> list[ContractStatus]:
        """Return the row of each file that does not load, with the consumers that it declared when it last ran."""
        if not self.broken_files:
            return []
        rows = dict(self.broken_files)
        for last in stored:
            if last.summary.status != "retired" and (error := self.files.find_error(last.summary)):
                summary = rows[error].summary
                consumers = (*summary.consumers, *last.summary.consumers)
                rows[error] = replace(rows[error], summary=replace(summary, consumers=consumers))
        return list(rows.values())

    def _read_store(self, now: datetime) -> tuple[dict[HistoryKey, ContractStatus], list[Failure]]:
        """Return every stored status, and the present failures in the monitor's own incident."""
        with Store(self.settings.store, max_wait_seconds=SENSOR_LOCK_WAIT_SECONDS).reading() as db:
            statuses = status.load_all(db, now, is_brief=True)
            stored = {last.history_key: status.add_failure_starts(db, last) for last in statuses}
            incident = incidents.find_unresolved(db, MONITOR_HISTORY_KEY)
        failures = [failure for failure in incident.causes if failure.failing] if incident else []
        return stored, failures


def _has_run_since_due(contract: Contract, latest: ContractStatus, now: datetime) -> bool:
    """Return whether a contract has been evaluated since the last tick of its schedule."""
    return latest.report is not None and latest.report.as_of >= next(ticks_before(contract.schedule, now))
