"""Measure a contract once, and judge each of its windows."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from contract_ops.common.clock import parse_time
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.contracts.model import Contract
from contract_ops.engines.data_location import DataLocation
from contract_ops.engines.duckdb.measure import MeasureRequest, measure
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
    now = datetime.now(UTC)
    evaluation = Evaluation(
        contract,
        DataLocation.for_contract(contract, settings.server, data, object_name),
        settings,
        parse_time(as_of, now),
        now,
    )
    return evaluation.build_report(evaluation.newest_window, {})


class Evaluation:
    """With `judged`, the windows already in history, it also profiles the data, and measures older windows."""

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
        self.contract, self.location = contract, location
        windowing = contract.window if location.batches is None and not location.is_topic else None
        server = location.server.name if location.server else None
        self.rules = plan_rules(contract, server, windowed=windowing is not None, drift=evaluated_windows is not None)
        self.windows: list[Window] = []
        if windowing:
            self.windows = (
                [newest_closed_window(windowing, as_of)]
                if evaluated_windows is None
                else windows_to_measure(windowing, as_of, evaluated_windows)
            )
        self.newest_window: WindowKey = self.windows[-1] if self.windows else None
        request = MeasureRequest(
            contract=contract,
            rules=self.rules,
            location=location,
            as_of=as_of,
            now=now,
            windows=self.windows,
            window_cache=None if evaluated_windows is None else window_cache or {},
            memory_limit=settings.memory_limit,
            sql_timeout=settings.sql_timeout,
        )
        self.as_of_by_window = request.as_of_by_window
        # A batch is checked where it is, so that a producer's CI needs no cluster.
        if (settings.engine or (location.batches is None and contract.engine)) == "spark" and not location.is_in_memory:
            from contract_ops.engines.spark import driver

            self.measurements = driver.measure(request, settings.spark_master)
        else:
            self.measurements = measure(request)

    def build_report(
        self, slot: WindowKey, against_history: Mapping[str, Result], as_of: datetime | None = None
    ) -> Report:
        return Report(
            contract=self.contract.id,
            version=self.contract.version,
            server=self.location.server.name if self.location.server else None,
            as_of=as_of or self.as_of_by_window[slot],
            window=slot,
            results=tuple(self._result(rule, slot, against_history) for rule in self.rules),
        )

    def unmeasured_reason(self, rule: Rule, slot: WindowKey) -> Unmeasured | None:
        return unmeasured_reason(
            rule, self.measurements[rule.table.name] if rule.table else None, slot, slot == self.newest_window
        )

    def _result(self, rule: Rule, slot: WindowKey, against_history: Mapping[str, Result]) -> Result:
        if why := self.unmeasured_reason(rule, slot):
            return make_unmeasured_result(rule, why)
        if rule.kind in (MeasureKind.PROFILE, MeasureKind.ERROR_BUDGET):
            return against_history.get(rule.id) or make_unmeasured_result(rule, _NO_HISTORY)
        measured = self.measurements[rule.table.name] if rule.table else None
        assert isinstance(measured, TableMeasurements)
        return flag_offset_gaps(
            evaluate_rule(rule, measured, slot, self.as_of_by_window[slot], slot == self.newest_window), measured
        )

    def _windowed_tables(self, window: Window) -> list[TableMeasurements] | None:
        """None if any of them could not be cut into windows."""
        tables = (
            [self.measurements[column.table.name] for column in self.contract.window.columns]
            if self.contract.window
            else []
        )
        cut = [table for table in tables if isinstance(table, TableMeasurements) and window in table.profiles]
        return cut if len(cut) == len(tables) else None

    def fingerprint(self, window: Window) -> str | None:
        """Changes with the window's rows, and when a late row elsewhere makes one of them a duplicate."""
        tables = self._windowed_tables(window)
        if tables is None:
            return None
        keys = [
            table.measurements.get((rule.id, window))
            for table in tables
            for rule in self.rules
            if rule.kind is MeasureKind.KEY
        ]
        state = [
            [table.profiles[window].digest for table in tables],
            [k.violations for k in keys if isinstance(k, ViolationCount) and k.violations],
        ]
        return hashlib.sha256(repr(state).encode()).hexdigest()[:32]

    def windows_to_evaluate(self, judged: Mapping[Window, str]) -> list[WindowKey]:
        """Oldest first: the windows that are new or have changed, and always the newest."""
        older = self.windows[:-1]
        tables = self._windowed_tables(older[0]) if older else None
        if tables is None:
            return [self.newest_window]
        if not any(table.rows_before for table in tables):  # history begins with the first row
            while (
                older
                and not any(known <= older[0] for known in judged)
                and not any(t.row_counts[older[0]] for t in tables)
            ):
                older = older[1:]
        return [*(window for window in older if self.fingerprint(window) != judged.get(window)), self.newest_window]
