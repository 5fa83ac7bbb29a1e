"""Write the store's windows to Dagster, as the partitions of a contract's windows asset.

A window is a materialization, which carries its numbers, and one that failed is then marked as a failed partition.
Dagster's plots and colours both follow a partition's latest event, so writing a window again replaces both.

A bookmark in Dagster's storage says how far the store has been read, and how the asset was left. While both still hold,
only the windows of newer reports are compared. Otherwise all are, which also mends what a wipe, a crash or a cancelled
run has left behind.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import dagster as dg

from contract_ops.common.settings import Settings
from contract_ops.contracts.model import Contract, WindowSpec
from contract_ops.model.privacy import list_private_fields
from contract_ops.model.results import HistoryKey, Window
from contract_ops.orchestration import dagster_internals as internals
from contract_ops.orchestration.window_partitions import (
    EARLIEST_START,
    MAX_PARTITIONS,
    build_partitions,
    count_back,
    list_partition_keys,
)
from contract_ops.reporting.dagster_names import short_digest
from contract_ops.reporting.terminal import format_window
from contract_ops.reporting.window_facts import FieldPlot, choose_field_plots, describe_problems, list_plotted_numbers
from contract_ops.rules.windows import is_window_of
from contract_ops.store import window_outcomes
from contract_ops.store.database import Store
from contract_ops.store.lookup import history_key_for
from contract_ops.store.window_outcomes import WindowOutcome

FAILED_WINDOWS_JOB = "failed_contract_windows"  # of the run that failed partitions point to; it is never executed
MAX_WRITES_PER_RUN = 1_000  # the newest come first, and later runs write the rest

_FAILED_WINDOWS_NOTE = (
    "Nothing was executed in this run. Dagster colours a partition red only if a failed run had planned it, so this "
    "run stands for every window that broke its contract. The partition's metadata says what failed."
)
_FAILED_PARTITION_NOTE = "Dagster shows this as a failed run. When the rows are repaired, materialize the partition."
_MAX_KEYS_PER_QUERY = 500


@dataclass(frozen=True)
class _Bookmark:
    """What was last written for an asset. Dagster stores it as JSON."""

    layout: str = ""  # a digest of all that decides what the partitions are and what they may show
    failed_run_id: str | None = None
    position: str | None = None  # a digest of the last report read; None if some windows are still to be written
    report_id: int = 0  # of that report
    last_events: str | None = None  # identifies the asset's latest events


@dataclass(frozen=True)
class _Partition:
    """What one partition should show."""

    key: str
    outcome: WindowOutcome
    metadata: Mapping[str, Any]

    @cached_property
    def version(self) -> str:
        """A digest of what it shows."""
        return short_digest(self.metadata)


@dataclass(frozen=True)
class WindowWriter:
    """Writes one contract's windows to its windows asset."""

    contract: Contract
    spec: WindowSpec
    key: dg.AssetKey
    settings: Settings

    def write(
        self,
        context: internals.AnyContext,
        evaluated_since: datetime | None = None,
        keys: Sequence[str] = (),
        store: Store | None = None,
    ) -> list[str]:
        """Write the partitions that differ from the store. Raise `StoreError` if that cannot be read.

        Those of these `keys` whose windows were `evaluated_since` a time are written in any case, as the run's own
        materializations, and are returned. Pass the settings' `store` if it is open already.
        """
        instance = context.instance
        stored = self._read_bookmark(instance)
        store = store or Store(self.settings.store)
        bookmark, outcomes, is_whole = self._read_store(instance, store, stored, read_all=bool(keys))
        partitions = self._to_partitions(outcomes)
        if is_whole and self._must_start_again(instance, stored, partitions):
            instance.wipe_assets([self.key])
        requested = set(keys)
        own = {
            partition.key
            for partition in partitions
            if partition.key in requested and evaluated_since and partition.outcome.recorded_at >= evaluated_since
        }
        outdated, is_settled = self._find_outdated(instance, partitions, is_whole, context.run.run_id)
        outdated = [key for key in outdated if key not in own]
        due = own.union(outdated[-MAX_WRITES_PER_RUN:])
        for partition in partitions:
            if partition.key in due:
                bookmark = self._write_partition(context, partition, partition.key in own, bookmark)
        if not is_settled or len(outdated) > MAX_WRITES_PER_RUN:
            bookmark = replace(bookmark, position=None)
        if due or is_whole:
            bookmark = replace(bookmark, last_events=internals.identify_last_events(instance, self.key))
        internals.write_bookmark(instance, self._bookmark_name, json.dumps(asdict(bookmark)))
        return sorted(own)

    def is_complete(self, instance: dg.DagsterInstance) -> bool:
        """Return whether the last write has left no window to be written."""
        return self._read_bookmark(instance).position is not None

    def is_as_left(self, instance: dg.DagsterInstance) -> bool:
        """Return whether the asset has its layout and its events from the last write. A wipe changes that."""
        return self._is_as_left(instance, self._read_bookmark(instance))

    def _is_as_left(self, instance: dg.DagsterInstance, stored: _Bookmark) -> bool:
        """Return whether the asset is as this bookmark has it."""
        return stored.layout == self._layout and stored.last_events == internals.identify_last_events(
            instance, self.key
        )

    @cached_property
    def _history_key(self) -> HistoryKey:
        """The history that the windows come from."""
        return history_key_for(self.contract, self.settings)

    @cached_property
    def _field_plots(self) -> list[FieldPlot]:
        """The field metrics that each partition carries."""
        return choose_field_plots(self.contract)

    @cached_property
    def _layout(self) -> str:
        """A digest of what makes earlier events wrong, or unfit to be shown, when it changes."""
        private = sorted(list_private_fields(self.contract))
        return short_digest([self._history_key, self.spec.every, self.spec.timezone, private, self._field_plots])

    @property
    def _bookmark_name(self) -> str:
        """The name under which Dagster keeps the asset's bookmark."""
        return f"contract_ops/windows/{self.key.to_user_string()}"

    def _read_bookmark(self, instance: dg.DagsterInstance) -> _Bookmark:
        """Return the asset's bookmark, which is empty before the first write."""
        bookmarks = internals.read_bookmarks(instance, {self._bookmark_name})
        return _Bookmark(**json.loads(bookmarks.get(self._bookmark_name, "{}")))

    def _read_store(
        self, instance: dg.DagsterInstance, store: Store, stored: _Bookmark, read_all: bool
    ) -> tuple[_Bookmark, list[WindowOutcome], bool]:
        """Return the next bookmark, the windows that may have changed since this one, and whether those are all."""
        is_run_lost = stored.failed_run_id is not None and not instance.has_run(stored.failed_run_id)
        is_as_left = self._is_as_left(instance, stored)
        fields = {plot.series.field for plot in self._field_plots if plot.series.field}
        with store.reading() as db:
            last_read = window_outcomes.find_position(db, self._history_key, stored.report_id)
            has_position = stored.position == short_digest(last_read)
            is_whole = read_all or is_run_lost or not (is_as_left and has_position)
            after = 0 if is_whole else stored.report_id
            outcomes = window_outcomes.load(db, self._history_key, fields, after, 2 * MAX_PARTITIONS)
            last = window_outcomes.find_position(db, self._history_key)
        bookmark = _Bookmark(
            layout=self._layout,
            failed_run_id=None if is_run_lost else stored.failed_run_id,
            position=short_digest(last),
            report_id=last.report_id if last else 0,
            last_events=stored.last_events,
        )
        return bookmark, outcomes, is_whole

    def _to_partitions(self, outcomes: Sequence[WindowOutcome]) -> list[_Partition]:
        """Return what the partitions of these windows should show, oldest first.

        Windows from before the asset's first partition are included, as it starts earlier after a reload.
        """
        now = datetime.now(UTC)
        definition = build_partitions(self.spec, EARLIEST_START)
        reach = Window(count_back(self.spec, 2 * MAX_PARTITIONS, now), now)
        partitions = []
        for outcome in outcomes:
            window = outcome.window
            if reach.start <= window.start and window.end <= reach.end and is_window_of(self.spec, window):
                metadata = self._describe(outcome)
                partitions += [_Partition(key, outcome, metadata) for key in list_partition_keys(definition, window)]
        return partitions

    def _describe(self, outcome: WindowOutcome) -> dict[str, Any]:
        """Return the metadata of a window's partitions."""
        metadata: dict[str, Any] = {"Status": outcome.health}
        if outcome.problems or not outcome.is_measured:
            metadata["Problems"] = describe_problems(outcome.problems) or "its rows could not be divided into windows"
        if outcome.has_failed:
            metadata["Note"] = _FAILED_PARTITION_NOTE
        metadata["Window"] = format_window(outcome.window)
        return metadata | list_plotted_numbers(
            outcome.metrics, outcome.passed, len(outcome.problems), self._field_plots
        )

    def _must_start_again(
        self, instance: dg.DagsterInstance, stored: _Bookmark, partitions: Sequence[_Partition]
    ) -> bool:
        """Return whether the asset shows what it must not: another layout, or windows that the store has lost."""
        if not stored.layout:
            return False
        if stored.layout != self._layout:
            return True
        definition = build_partitions(self.spec, EARLIEST_START)
        oldest = count_back(self.spec, MAX_PARTITIONS, datetime.now(UTC))
        unknown = instance.get_materialized_partitions(self.key) - {partition.key for partition in partitions}
        return any(definition.time_window_for_partition_key(key).start >= oldest for key in unknown)

    def _find_outdated(
        self, instance: dg.DagsterInstance, partitions: Sequence[_Partition], check_colours: bool, run_id: str
    ) -> tuple[list[str], bool]:
        """Return the keys of the partitions that show something else, and whether no other run is at work on any."""
        keys = [partition.key for partition in partitions]
        if not keys:
            return [], True
        versions = internals.load_data_versions(instance, self.key, keys if len(keys) <= _MAX_KEYS_PER_QUERY else None)
        outdated = {partition.key for partition in partitions if versions.get(partition.key) != partition.version}
        miscoloured, pending = self._check_colours(instance, partitions, run_id) if check_colours else (set(), set())
        due = (outdated | miscoloured) - pending
        return [key for key in keys if key in due], not pending

    def _check_colours(
        self, instance: dg.DagsterInstance, partitions: Sequence[_Partition], run_id: str
    ) -> tuple[set[str], set[str]]:
        """Return the keys of the partitions whose colour may be wrong, and of those that another run is at work on."""
        runs = internals.load_unfulfilled_plans(instance, self.key)
        job_names = {key: run.job_name for key, run in runs.items()}
        miscoloured = {
            partition.key
            for partition in partitions
            if job_names.get(partition.key) != (FAILED_WINDOWS_JOB if partition.outcome.has_failed else None)
        }
        return miscoloured, {key for key, run in runs.items() if not run.is_finished and run.run_id != run_id}

    def _write_partition(
        self, context: internals.AnyContext, partition: _Partition, is_own: bool, bookmark: _Bookmark
    ) -> _Bookmark:
        """Write a partition's events, and return the bookmark with the run that it points to if it has failed."""
        event = dg.AssetMaterialization(
            self.key,
            partition=partition.key,
            metadata=partition.metadata,
            tags=internals.data_version_tags(partition.version),
        )
        if is_own:
            context.log_event(event)
        else:
            context.instance.report_runless_asset_event(event)
        if not partition.outcome.has_failed:
            return bookmark
        run_id = bookmark.failed_run_id or internals.find_or_add_failed_run(
            context.instance, FAILED_WINDOWS_JOB, _FAILED_WINDOWS_NOTE
        )
        message = f"{self.key.to_user_string()} {partition.key} broke its contract."
        internals.plan_partition(context.instance, run_id, FAILED_WINDOWS_JOB, self.key, partition.key, message)
        return replace(bookmark, failed_run_id=run_id)
