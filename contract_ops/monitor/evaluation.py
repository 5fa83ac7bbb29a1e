"""Measure a contract once, and judge each of its windows."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from contract_ops.common.clock import as_time
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.contracts.model import Contract
from contract_ops.engines.data_location import Origin
from contract_ops.engines.duckdb.measure import Request, measure
from contract_ops.model.measurements import Count, Memory, Slot, TableMeasurements, Unmeasured
from contract_ops.model.results import Report, Result, Window
from contract_ops.monitor.kafka_state import with_gaps
from contract_ops.rules.evaluate import judge, obstacle
from contract_ops.rules.plan import plan
from contract_ops.rules.results import unmeasured
from contract_ops.rules.rule import Method, Rule
from contract_ops.rules.windows import newest_closed, windows_to_measure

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

    return checked(as_contract(contract), load_settings(server=server), data, as_of, object)


def checked(
    contract: Contract, settings: Settings, data: Any, as_of: datetime | str | None, only: str | None
) -> Report:
    now = datetime.now(UTC)
    evaluation = Evaluation(
        contract, Origin.of(contract, settings.server, data, only), settings, as_time(as_of, now), now
    )
    return evaluation.report(evaluation.newest, {})


class Evaluation:
    """With `judged`, the windows already in history, it also profiles the data, and measures older windows."""

    def __init__(
        self,
        contract: Contract,
        origin: Origin,
        settings: Settings,
        as_of: datetime,
        now: datetime,
        judged: Collection[Window] | None = None,
        memory: Memory | None = None,
    ) -> None:
        self.contract, self.origin = contract, origin
        windowing = contract.window if origin.batches is None and not origin.is_topic else None
        server = origin.server.name if origin.server else None
        self.rules = plan(contract, server, windowed=windowing is not None, drift=judged is not None)
        self.windows: list[Window] = []
        if windowing:
            self.windows = (
                [newest_closed(windowing, as_of)] if judged is None else windows_to_measure(windowing, as_of, judged)
            )
        self.newest: Slot = self.windows[-1] if self.windows else None
        request = Request(
            contract=contract,
            rules=self.rules,
            origin=origin,
            as_of=as_of,
            now=now,
            windows=self.windows,
            memory=None if judged is None else memory or {},
            memory_limit=settings.memory_limit,
            sql_timeout=settings.sql_timeout,
        )
        self.clock = request.clock
        # A batch is checked where it is, so that a producer's CI needs no cluster.
        if (settings.engine or (origin.batches is None and contract.engine)) == "spark" and not origin.in_memory:
            from contract_ops.engines.spark import driver

            self.tables = driver.measure(request, settings.spark_master)
        else:
            self.tables = measure(request)

    def report(self, slot: Slot, against_history: Mapping[str, Result], as_of: datetime | None = None) -> Report:
        return Report(
            contract=self.contract.id,
            version=self.contract.version,
            server=self.origin.server.name if self.origin.server else None,
            as_of=as_of or self.clock[slot],
            window=slot,
            results=tuple(self._result(rule, slot, against_history) for rule in self.rules),
        )

    def obstacle(self, rule: Rule, slot: Slot) -> Unmeasured | None:
        return obstacle(rule, self.tables[rule.table.name] if rule.table else None, slot, slot == self.newest)

    def _result(self, rule: Rule, slot: Slot, against_history: Mapping[str, Result]) -> Result:
        if why := self.obstacle(rule, slot):
            return unmeasured(rule, why)
        if rule.method in (Method.PROFILE, Method.BUDGET):
            return against_history.get(rule.id) or unmeasured(rule, _NO_HISTORY)
        measured = self.tables[rule.table.name] if rule.table else None
        assert isinstance(measured, TableMeasurements)
        return with_gaps(judge(rule, measured, slot, self.clock[slot], slot == self.newest), measured)

    def _windowed_tables(self, window: Window) -> list[TableMeasurements] | None:
        """None if any of them could not be cut into windows."""
        tables = (
            [self.tables[column.table.name] for column in self.contract.window.columns] if self.contract.window else []
        )
        cut = [table for table in tables if isinstance(table, TableMeasurements) and window in table.profiles]
        return cut if len(cut) == len(tables) else None

    def fingerprint(self, window: Window) -> str | None:
        """Changes with the window's rows, and when a late row elsewhere makes one of them a duplicate."""
        tables = self._windowed_tables(window)
        if tables is None:
            return None
        keys = [
            table.outcomes.get((rule.id, window))
            for table in tables
            for rule in self.rules
            if rule.method is Method.KEY
        ]
        state = [
            [table.profiles[window].digest for table in tables],
            [k.violations for k in keys if isinstance(k, Count) and k.violations],
        ]
        return hashlib.sha256(repr(state).encode()).hexdigest()[:32]

    def due(self, judged: Mapping[Window, str]) -> list[Slot]:
        """Oldest first: the windows that are new or have changed, and always the newest."""
        older = self.windows[:-1]
        tables = self._windowed_tables(older[0]) if older else None
        if tables is None:
            return [self.newest]
        if not any(table.rows_before for table in tables):  # history begins with the first row
            while (
                older and not any(known <= older[0] for known in judged) and not any(t.rows[older[0]] for t in tables)
            ):
                older = older[1:]
        return [*(window for window in older if self.fingerprint(window) != judged.get(window)), self.newest]
