"""Keep incidents true to what has become of their contracts' files.

A contract that is retired, removed or replaced will not run again, so its incident is closed. One whose file has
stopped loading keeps its incident, and its owner is alerted. Several deployments may share a store, so a contract's
absence alone means nothing: it may be another deployment's.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

from contract_ops.alerts.dispatcher import print_alerts
from contract_ops.alerts.failures import build_load_failure
from contract_ops.alerts.incident_manager import CLOSING_REASON_BY_STATUS, IncidentManager
from contract_ops.common.clock import Clock
from contract_ops.common.errors import ContractError
from contract_ops.common.settings import Settings
from contract_ops.contracts.loader import DEFAULT_FOLDERS, load
from contract_ops.contracts.model import Contract
from contract_ops.model.incidents import AlertRouting, Failure, Incident
from contract_ops.model.results import HistoryKey
from contract_ops.model.status import ContractSummary
from contract_ops.store import incidents, reports, status
from contract_ops.store.database import Store, Transaction
from contract_ops.store.lookup import history_key_for


@dataclass(frozen=True)
class ContractFiles:
    """The contract files that one deployment, or one `run`, was given."""

    contracts: Sequence[Contract]  # those that load, of any status
    errors: Sequence[ContractError] = ()  # one for each file that does not
    paths: Sequence[str | os.PathLike[str]] = ()  # the files and folders that were searched; none means the default
    earlier_files: Collection[str] = ()  # what `files` was when the deployment last looked

    @cached_property
    def error_by_file(self) -> dict[str, ContractError]:
        """The error of each file that does not load, by its absolute path."""
        return {_absolute(error.file): error for error in self.errors}

    @cached_property
    def files(self) -> set[str]:
        """The absolute path of every file, whether or not it loads."""
        return {_absolute(contract.path) for contract in self.contracts} | set(self.error_by_file)

    def has_lost(self, summary: ContractSummary) -> bool:
        """Return whether a contract that is not among those loaded used to be one of this deployment's.

        Containers often keep different contracts under the same path, so a path alone counts only on the same host.
        """
        if not summary.file:
            return False
        if summary.file in self.earlier_files:
            return True
        searched = self.paths or [folder for folder in DEFAULT_FOLDERS if folder.is_dir()][:1]
        is_under_paths = any(Path(summary.file).is_relative_to(_absolute(path)) for path in searched)
        return is_under_paths and summary.host == socket.gethostname() and not Path(summary.file).exists()

    def find_error(self, summary: ContractSummary) -> ContractError | None:
        """Return the error of a stored contract's file, or None if it has none. The file may have changed folders."""
        if summary.file in self.error_by_file:
            return self.error_by_file[summary.file]
        if not self.has_lost(summary):
            return None
        return next((error for error in self.errors if Path(error.file).name == Path(summary.file).name), None)


def add_origin(summary: ContractSummary, contract: Contract) -> ContractSummary:
    """Return a contract's summary with the place of its file, by which a later review recognises it."""
    return replace(summary, file=_absolute(contract.path), host=socket.gethostname())


def _absolute(path: str | os.PathLike[str]) -> str:
    """Return an absolute path that keeps its symbolic links, which may point elsewhere after each release."""
    return os.path.normpath(Path(path).absolute())


@dataclass
class _Changes:
    """What has to change in the store, by history."""

    closing_reasons: dict[HistoryKey, str] = field(default_factory=dict)
    load_failures: dict[HistoryKey, tuple[AlertRouting, Failure]] = field(default_factory=dict)
    loading_again: list[HistoryKey] = field(default_factory=list)


def review_contract_files(
    files: ContractFiles, store: Store, settings: Settings, clock: Clock, as_of: datetime | None = None
) -> set[HistoryKey]:
    """Close the incidents of contracts that have ended, and alert the owners of files that have stopped loading.

    Return the histories of the files that do not load. Slack alerts are only queued, and the store is written only
    if something has changed.
    """
    with store.reading() as db:
        review = _Review(db, files, settings)
        broken = review.find_broken_histories()
        changes = review.find_changes(broken)
    if changes != _Changes():
        with store.writing() as db:
            manager = IncidentManager(db, settings, clock.now())
            at = as_of or manager.now
            for history_key, reason in changes.closing_reasons.items():
                manager.close(history_key, reason, at)
            for history_key, (routing, failure) in changes.load_failures.items():
                manager.report_load_failure(history_key, routing, failure, at)
            for history_key in changes.loading_again:
                manager.end_load_failure(history_key, at)
        print_alerts(manager.alerts_to_print)
    return set(broken)


class _Review:
    """Compares a deployment's files with one snapshot of the store."""

    def __init__(self, db: Transaction, files: ContractFiles, settings: Settings) -> None:
        self._db = db
        self._files = files
        self._settings = settings
        self._contracts = {history_key_for(contract, settings): contract for contract in files.contracts}
        self._loaded_versions = {(contract.id, contract.major) for contract in files.contracts}

    @cached_property
    def _summaries(self) -> dict[HistoryKey, ContractSummary]:
        """The stored summaries, which are many and seldom needed."""
        return status.load_summaries(self._db)

    def find_broken_histories(self) -> dict[HistoryKey, ContractError]:
        """Return the error of each file that does not load, by the history that was last evaluated from that file."""
        if not self._files.errors:
            return {}
        key_by_error: dict[ContractError, HistoryKey] = {}
        for history_key in reports.list_history_keys(self._db):
            summary = self._summaries.get(history_key)
            is_on_server = self._settings.server in (None, history_key.server)
            if summary and is_on_server and (error := self._files.find_error(summary)):
                key_by_error.setdefault(error, history_key)
        return {key: error for error, key in key_by_error.items() if not self._is_loaded(key)}

    def find_changes(self, broken: dict[HistoryKey, ContractError]) -> _Changes:
        """Return what the store does not know yet."""
        changes = _Changes()
        unresolved = {incident.stream: incident for incident in incidents.load_unresolved(self._db)}
        for history_key, incident in unresolved.items():
            if reason := self._find_closing_reason(history_key):
                changes.closing_reasons[history_key] = reason
            elif self._loads_again(incident):
                changes.loading_again.append(history_key)
        for history_key, error in broken.items():
            summary, failure = self._summaries[history_key], build_load_failure(error)
            known = unresolved[history_key].load_failure if history_key in unresolved else None
            if failure != known and summary.status not in CLOSING_REASON_BY_STATUS:
                routing = AlertRouting(name=history_key.contract, owner=summary.owner, channel=summary.channel)
                changes.load_failures[history_key] = routing, failure
        return changes

    def _is_loaded(self, history_key: HistoryKey) -> bool:
        """Return whether a history's contract is among those that load, whatever its server."""
        return (history_key.contract, history_key.major) in self._loaded_versions

    def _find_closing_reason(self, history_key: HistoryKey) -> str | None:
        """Return why a history's contract will not alert again, or None if it may."""
        if contract := self._contracts.get(history_key):
            return CLOSING_REASON_BY_STATUS.get(contract.status)
        summary = None if self._is_loaded(history_key) else self._summaries.get(history_key)
        if not summary or self._files.find_error(summary):
            return None
        is_lost = self._files.has_lost(summary)
        majors = [major for contract_id, major in self._loaded_versions if contract_id == history_key.contract]
        if any(major > history_key.major for major in majors) and (is_lost or summary.file in self._files.files):
            return "A newer major version replaced it."
        return "The contract was removed." if is_lost else None

    def _loads_again(self, incident: Incident) -> bool:
        """Return whether an incident's file, which had stopped loading, loads now.

        It is read again, because Dagster's definitions may date from before another process found it broken.
        """
        contract = self._contracts.get(incident.stream)
        if contract and incident.load_failure:
            with suppress(ContractError):
                load(contract.path)
                return True
        return False
