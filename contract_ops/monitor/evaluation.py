"""Evaluate a contract: plan its rules, have an engine measure them once, and build a report for each window.

`check` is the one-off form, with no history. `monitor.runner` drives the same `Evaluation` against a store.
"""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from itertools import dropwhile
from typing import TYPE_CHECKING, Any

from contract_ops.common.clock import parse_time
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.contracts.model import Contract, WindowSpec
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.interface import MeasureRequest
from contract_ops.engines.registry import choose_engine
from contract_ops.model.measurements import TableMeasurements, Unmeasured, ViolationCount, WindowCache, WindowKey
from contract_ops.model.results import Report, Result, Window
from contract_ops.monitor.kafka_state import flag_offset_gaps
from contract_ops.rules.evaluate import evaluate_rule, unmeasured_reason
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.results import make_unmeasured_result
from contract_ops.rules.rule import MeasureKind, Rule
from contract_ops.rules.windows import newest_closed_window, windows_to_measure

if TYPE_CHECKING:
    from contract_ops.common.settings import Settings

_NO_HISTORY = Unmeasured("it is judged against history; use 'run', or 'check --store'", "skip")
_FINGERPRINT_CHARACTERS = 32


def check(
    contract: ContractLike,
    data: Any = None,
    *,
    server: str | None = None,
    as_of: datetime | str | None = None,
    object: str | None = None,
) -> Report:
    """Evaluate a contract, with no store and no alerts.

    `data` is one whole batch that replaces the server: a path, a pandas, Polars or Arrow table, or a dict of those by
    object name.
    """
    from contract_ops.common.settings import load_settings

    return run_check(as_contract(contract), load_settings(server=server), data, as_of, object)


def run_check(
    contract: Contract, settings: Settings, data: Any, as_of: datetime | str | None, object_name: str | None
) -> Report:
    """Evaluate a loaded contract without history, and return the report of its newest window or its whole data."""
    now = datetime.now(UTC)
    location = DataLocation.for_contract(contract, settings.server, data, object_name)
    evaluation = Evaluation(contract, location, settings, parse_time(as_of, now), now)
    return evaluation.build_report(evaluation.newest_window, {})


class Evaluation:
    """One contract's rules and measurements, from which a report can be built for each measured window."""

    def __init__(
        self,
        contract: Contract,
        location: DataLocation,
        settings: Settings,
        as_of: datetime,
        now: datetime,
        evaluated_windows: Collection[Window] | None = None,
        window_cache: WindowCache | None = None,
    ) -> None:
        """Plan the rules and measure them, which reads the data.

        `evaluated_windows` holds the windows that are already in history, or is None if there is no history. With a
        history, the data is also profiled for drift, and older windows are measured as well as the newest.
        """
        self.contract = contract
        self.location = location
        has_history = evaluated_windows is not None
        # A batch, or what a topic has received since the last run, is evaluated whole.
        window_spec = contract.window if location.batches is None and not location.is_topic else None
        self.rules = plan_rules(contract, location.server_name, windowed=window_spec is not None, drift=has_history)
        self.windows = _choose_windows(window_spec, as_of, evaluated_windows)
        self.newest_window: WindowKey = self.windows[-1] if self.windows else None
        request = MeasureRequest(
            contract=contract,
            rules=self.rules,
            location=location,
            as_of=as_of,
            now=now,
            windows=self.windows,
            window_cache=(window_cache or {}) if has_history else None,
            memory_limit=settings.memory_limit,
            sql_timeout=settings.sql_timeout,
            source_timeout=settings.source_timeout,
        )
        self.as_of_by_window = request.as_of_by_window
        self.measurements = choose_engine(contract, location, settings).measure(request)

    def build_report(
        self, window_key: WindowKey, history_results: Mapping[str, Result], as_of: datetime | None = None
    ) -> Report:
        """Evaluate every rule in one window, and return the report.

        `history_results` gives, by rule id, the results of rules that need history. Those that it lacks are skipped.
        """
        return Report(
            contract=self.contract.id,
            version=self.contract.version,
            server=self.location.server_name,
            as_of=as_of or self.as_of_by_window[window_key],
            window=window_key,
            results=tuple(self._evaluate(rule, window_key, history_results) for rule in self.rules),
        )

    def unmeasured_reason(self, rule: Rule, window_key: WindowKey) -> Unmeasured | None:
        """Return why a rule cannot be evaluated in a window, or None if it can."""
        return unmeasured_reason(rule, self._measurements_for(rule), window_key, window_key == self.newest_window)

    def fingerprint(self, window: Window) -> str | None:
        """Return a hash that tells whether a window needs evaluating again, or None if it was not profiled.

        It changes with the window's rows, and when a late row elsewhere makes one of them a duplicate.
        """
        tables = self._windowed_tables(window)
        if tables is None:
            return None
        key_rules = [rule for rule in self.rules if rule.kind is MeasureKind.KEY]
        counts = [table.measurements.get((rule.id, window)) for table in tables for rule in key_rules]
        duplicates = [count.violations for count in counts if isinstance(count, ViolationCount) and count.violations]
        digests = [table.profiles[window].digest for table in tables]
        return hashlib.sha256(repr([digests, duplicates]).encode()).hexdigest()[:_FINGERPRINT_CHARACTERS]

    def windows_to_evaluate(self, stored_fingerprints: Mapping[Window, str]) -> list[WindowKey]:
        """Return the windows that are new or have changed, oldest first, and always the newest."""
        older = self.windows[:-1]
        tables = self._windowed_tables(older[0]) if older else None
        if tables is None:
            return [self.newest_window]
        older = _drop_windows_before_first_row(older, tables, stored_fingerprints)
        changed = [window for window in older if self.fingerprint(window) != stored_fingerprints.get(window)]
        return [*changed, self.newest_window]

    def _measurements_for(self, rule: Rule) -> TableMeasurements | Unmeasured | None:
        """Return what was measured in a rule's object, or None if the rule belongs to no object."""
        return self.measurements[rule.table.name] if rule.table else None

    def _evaluate(self, rule: Rule, window_key: WindowKey, history_results: Mapping[str, Result]) -> Result:
        """Return one rule's result in one window."""
        if reason := self.unmeasured_reason(rule, window_key):
            return make_unmeasured_result(rule, reason)
        if rule.kind in (MeasureKind.PROFILE, MeasureKind.ERROR_BUDGET):
            return history_results.get(rule.id) or make_unmeasured_result(rule, _NO_HISTORY)
        measured = self._measurements_for(rule)
        assert isinstance(measured, TableMeasurements)
        is_newest = window_key == self.newest_window
        result = evaluate_rule(rule, measured, window_key, self.as_of_by_window[window_key], is_newest)
        return flag_offset_gaps(result, measured)

    def _windowed_tables(self, window: Window) -> list[TableMeasurements] | None:
        """Return the measurements of every object with a time column, or None if one has no profile of the window."""
        time_columns = self.contract.window.columns if self.contract.window else ()
        tables = []
        for time_column in time_columns:
            measured = self.measurements[time_column.table.name]
            if not isinstance(measured, TableMeasurements) or window not in measured.profiles:
                return None
            tables.append(measured)
        return tables


def _choose_windows(
    window_spec: WindowSpec | None, as_of: datetime, evaluated_windows: Collection[Window] | None
) -> list[Window]:
    """Return the windows to measure, oldest first. Without history, that is only the newest closed one."""
    if window_spec is None:
        return []
    if evaluated_windows is None:
        return [newest_closed_window(window_spec, as_of)]
    return windows_to_measure(window_spec, as_of, evaluated_windows)


def _drop_windows_before_first_row(
    windows: list[Window], tables: Sequence[TableMeasurements], evaluated_windows: Collection[Window]
) -> list[Window]:
    """Drop the leading empty windows of a new dataset, so that its history begins with its first row."""
    if any(table.rows_before for table in tables):
        return windows

    def is_before_history(window: Window) -> bool:
        if any(evaluated <= window for evaluated in evaluated_windows):
            return False
        return not any(table.row_counts[window] for table in tables)

    return list(dropwhile(is_before_history, windows))
