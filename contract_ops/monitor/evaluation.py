"""Have an engine measure a contract's rules once, and build a report for each measured window.

`monitor.check` is the one-off use of an `Evaluation`, with no history. `monitor.runner` drives it against a store.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from contract_ops.common.formatting import pluralize, quote_value
from contract_ops.common.privacy import withhold_error_text
from contract_ops.contracts.model import Contract, Table, WindowSpec
from contract_ops.contracts.rule_catalog import AGGREGATE_KINDS, MeasureKind
from contract_ops.engines.counterparts import add_counterparts
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.interface import MeasureRequest
from contract_ops.engines.registry import choose_engine
from contract_ops.engines.server_sql.dialects import find_dialect
from contract_ops.model.aggregates import Aggregates, Reconciliation
from contract_ops.model.breaches import ScopeResult
from contract_ops.model.measurements import (
    NO_WINDOW,
    CachedTable,
    Scope,
    TableMeasurements,
    Unmeasured,
    ViolationCount,
    WindowCache,
    WindowKey,
)
from contract_ops.model.results import Origin, Period, Report, Result, Window
from contract_ops.monitor.kafka_state import flag_offset_gaps
from contract_ops.rules.breaches import TRACKED_KINDS, BreachClock
from contract_ops.rules.evaluate import evaluate_rule, unmeasured_reason
from contract_ops.rules.results import make_unmeasured_result
from contract_ops.rules.row_level import ROW_LEVEL_KINDS
from contract_ops.rules.rule import Rule
from contract_ops.rules.scopes import evaluate_scope
from contract_ops.rules.windows import newest_closed_window, open_windows
from contract_ops.sources.databases.pool import shared_pool

if TYPE_CHECKING:
    from contract_ops.common.settings import Settings

_NO_HISTORY = Unmeasured("it is judged against history; use 'run', or 'check --store'", "skip")
_FINGERPRINT_CHARACTERS = 32
_MAY_HOLD_CREDENTIALS = re.compile(r"://.*[@?]")


@dataclass(frozen=True)
class RunInput:
    """What is to be evaluated, where its data is, and at what time."""

    contract: Contract
    location: DataLocation
    settings: Settings
    as_of: datetime
    now: datetime  # the real time

    @property
    def reads_server(self) -> bool:
        """Whether a later run can read the same data again, as it cannot a batch or a topic's messages."""
        return self.location.can_be_read_again

    @property
    def window_spec(self) -> WindowSpec | None:
        """How the data is divided into windows, or None if it is evaluated whole."""
        return self.contract.window if self.reads_server else None

    @property
    def origin(self) -> Origin:
        """How a command that is run in any folder names the contract and this data."""
        batches = self.location.batches or {}
        files = {name: batch for name, batch in batches.items() if isinstance(batch, str | os.PathLike)}
        locations = {name: _absolute_unless_url(os.fspath(file)) for name, file in files.items()}
        return Origin(
            contract_file=str(self.contract.path.absolute()),
            names_server=len(self.contract.servers) > 1,
            has_windows=self.contract.window is not None,
            reads_server=self.reads_server,
            batch_files={name: text for name, text in locations.items() if not _MAY_HOLD_CREDENTIALS.search(text)},
        )

    @property
    def breach_clock(self) -> BreachClock:
        """The time by which the contract's breaches age."""
        spec = self.contract.window
        return BreachClock(self.as_of, newest_closed_window(spec, self.as_of) if spec else None)


class Evaluation:
    """One contract's rules and measurements, from which a report can be built for each measured window."""

    def __init__(
        self,
        run: RunInput,
        rules: Sequence[Rule],
        windows: Sequence[Window],
        window_cache: WindowCache | None = None,
        aged_out: Mapping[str, Collection[Window]] | None = None,
        with_open_windows: bool = True,
        table_cache: Mapping[str, CachedTable] | None = None,
    ) -> None:
        """Measure the rules, which reads the data.

        `windows` are closed ones, oldest first and ending in the newest; without any, the data is measured whole. A
        `window_cache`, even an empty one, says that there is a history, and the data is then profiled too.
        `aged_out` has, by the id of a `reconcile` rule, the windows that its other side has deleted for their age.
        Without `with_open_windows`, nothing after the `windows` is measured, and they may be any periods.
        With a `table_cache`, unchanged objects are not read, and the others get what to cache of them.
        """
        self.run = run
        self.contract = run.contract
        self.rules = rules
        self.windows = windows
        self.newest_window: WindowKey = windows[-1] if windows else None
        spec = run.window_spec if windows and with_open_windows else None
        self.open_windows = open_windows(spec, run.as_of) if spec else []
        request = MeasureRequest(
            contract=run.contract,
            rules=rules,
            location=run.location,
            as_of=run.as_of,
            now=run.now,
            windows=windows,
            open_windows=self.open_windows,
            window_cache=window_cache,
            table_cache=table_cache,
            memory_limit=run.settings.memory_limit,
            sql_timeout=run.settings.sql_timeout,
            sql_dialect=find_dialect(run.contract, run.location.server, run.settings),
            source_timeout=run.settings.source_timeout,
        )
        self.as_of_by_window = request.as_of_by_window
        engine = choose_engine(run.contract, run.location, run.settings)
        with (
            withhold_error_text(any(table.has_private_values for table in run.contract.tables)),
            shared_pool(run.settings),
        ):
            self.measurements = engine.measure(request)
            add_counterparts(engine, request, self.measurements, aged_out or {})
        self._scope_failures: dict[Scope, list[ScopeResult]] = {}

    def build_report(
        self, window_key: WindowKey, history_results: Mapping[str, Result], as_of: datetime | None = None
    ) -> Report:
        """Evaluate every rule in one window, and return the report of that window alone.

        `history_results` gives, by rule id, the results of rules that need history. Those that it lacks are skipped.
        """
        return Report(
            contract=self.contract.id,
            version=self.contract.version,
            server=self.run.location.server_name,
            as_of=as_of or self.as_of_by_window[window_key],
            window=window_key,
            covers=Period(window_key.start, window_key.end) if window_key else Period(),
            results=tuple(self._evaluate(rule, window_key, history_results) for rule in self.rules),
            origin=self.run.origin,
        )

    def unmeasured_reason(self, rule: Rule, window_key: WindowKey) -> Unmeasured | None:
        """Return why a rule cannot be evaluated in a window, or None if it can."""
        measured = self.measurements[rule.table.name] if rule.table else None
        return unmeasured_reason(rule, measured, window_key, window_key == self.newest_window)

    def measurements_of(self, table: Table | None) -> TableMeasurements | None:
        """Return what was measured in an object, or None if it was not read."""
        measured = self.measurements[table.name] if table else None
        return measured if isinstance(measured, TableMeasurements) else None

    @property
    def cached_tables(self) -> dict[str, CachedTable]:
        """What a later evaluation may reuse of each object, by its name."""
        measured = {table.name: self.measurements_of(table) for table in self.contract.tables}
        return {name: each.cached_table for name, each in measured.items() if each and each.cached_table}

    @property
    def present_scopes(self) -> list[Scope]:
        """The scopes that every evaluation measures: the whole data, the newest windows, and the rows without one."""
        return [None, self.newest_window, *self.open_windows, NO_WINDOW] if self.newest_window else [None]

    def is_partial(self, scope: Scope) -> bool:
        """Return whether a scope is less than a whole window: an open one, or the rows that have none."""
        return scope is NO_WINDOW or scope in self.open_windows

    def scope_failures(self, scope: Scope) -> list[ScopeResult]:
        """Return the failures in one scope, of the rules whose breaches are tracked."""
        if scope not in self._scope_failures:
            results = self.evaluate_scope(scope, (rule for rule in self.rules if self._may_fail(rule, scope)))
            self._scope_failures[scope] = [found for found in results if found.result.status == "fail"]
        return self._scope_failures[scope]

    def evaluate_scope(self, scope: Scope, rules: Iterable[Rule]) -> Iterator[ScopeResult]:
        """Yield the pass or failure in one scope of each of these rules that is tracked, and was measured there."""
        is_partial = self.is_partial(scope)
        kinds = ROW_LEVEL_KINDS if is_partial else TRACKED_KINDS
        for rule in rules:
            measured = self.measurements_of(rule.table)
            if measured and rule.kind in kinds and rule.windowed == (scope is not None):
                usual_rows = measured.row_counts[self.newest_window] if is_partial else None
                if found := evaluate_scope(rule, measured, scope, usual_rows):
                    yield found

    def fingerprint(self, window: Window) -> str | None:
        """Return a hash that tells whether a window needs a new report, or None if it was not profiled.

        It changes with the window's rows, with the rules that they break, and with its declared aggregates.
        """
        tables = self.windowed_tables(window)
        if tables is None:
            return None
        key_rules = [rule for rule in self.rules if rule.kind is MeasureKind.KEY]
        counts = [table.measurements.get((rule.id, window)) for table in tables for rule in key_rules]
        duplicates = [count.violations for count in counts if isinstance(count, ViolationCount) and count.violations]
        state: list[object] = [[table.profiles[window].digest for table in tables], duplicates]
        state += sorted((found.result.id, found.result.severity, found.size) for found in self.scope_failures(window))
        state += self._list_aggregates(window)
        return hashlib.sha256(repr(state).encode()).hexdigest()[:_FINGERPRINT_CHARACTERS]

    def windowed_tables(self, window: Window) -> list[TableMeasurements] | None:
        """Return the measurements of every object with a time column, or None if one has no profile of the window."""
        time_columns = self.contract.window.columns if self.contract.window else ()
        tables = []
        for time_column in time_columns:
            measured = self.measurements_of(time_column.table)
            if measured is None or window not in measured.profiles:
                return None
            tables.append(measured)
        return tables

    def _list_aggregates(self, window: Window) -> Iterator[tuple[str, object]]:
        """Yield the id of each rule with an aggregate that was measured in a window, and its values unless private."""
        for rule in self.rules:
            measured = self.measurements_of(rule.table) if rule.kind in AGGREGATE_KINDS else None
            found = measured.measurements.get((rule.id, window)) if measured else None
            if isinstance(found, Aggregates | Reconciliation):
                yield rule.id, None if found.private else found

    def _evaluate(self, rule: Rule, window_key: WindowKey, history_results: Mapping[str, Result]) -> Result:
        """Return one rule's result in one window."""
        if reason := self.unmeasured_reason(rule, window_key):
            return make_unmeasured_result(rule, reason)
        if rule.kind in (MeasureKind.PROFILE, MeasureKind.FORECAST, MeasureKind.ERROR_BUDGET):
            return history_results.get(rule.id) or make_unmeasured_result(rule, _NO_HISTORY)
        measured = self.measurements_of(rule.table)
        assert measured
        is_newest = window_key == self.newest_window
        result = evaluate_rule(rule, measured, window_key, self.as_of_by_window[window_key], is_newest)
        if is_newest and result.status == "pass" and self._is_presence_of_time_column(rule):
            result = _require_some_time(result, rule, measured)
        return flag_offset_gaps(result, measured)

    def _is_presence_of_time_column(self, rule: Rule) -> bool:
        """Return whether this is the `present` rule of a column that divides the data into windows."""
        time_columns = self.contract.window.columns if self.contract.window and self.windows else ()
        return rule.name == "present" and any(column.field is rule.field for column in time_columns)

    def _may_fail(self, rule: Rule, scope: Scope) -> bool:
        """Return False for a rule that plainly passes in a scope, as most do. Its result is then never worded."""
        measured = self.measurements_of(rule.table)
        count = measured.measurements.get((rule.id, scope)) if measured else None
        return not (isinstance(count, ViolationCount) and not count.violations and rule.limit.is_met_by(0))


def _absolute_unless_url(location: str) -> str:
    """Return a file's absolute path, or a URL as it is."""
    return location if "://" in location else str(Path(location).absolute())


def _require_some_time(result: Result, rule: Rule, measured: TableMeasurements) -> Result:
    """Fail a time column's `present` result if no row has a time, since every window is then empty."""
    assert rule.field
    rows = measured.row_counts[None]
    if not rows or measured.timeless_rows < rows:
        return result
    column = quote_value(rule.field.column)
    message = f"the column {column} has no time in any of {pluralize(rows, 'row')}, so every window is empty"
    return replace(result, status="fail", message=message, expected=f"times in the column {column}")
