"""Evaluate a contract against its history, record the results, and alert."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import TYPE_CHECKING, Any

from contract_ops.alerts.dispatcher import drain_outbox, print_alerts
from contract_ops.alerts.incident_manager import IncidentManager
from contract_ops.common import progress
from contract_ops.common.clock import Clock, parse_time
from contract_ops.common.settings import Settings, load_settings
from contract_ops.contracts.loader import ContractLike, as_contract
from contract_ops.contracts.model import Contract, iter_field_paths
from contract_ops.engines.data_location import DataLocation
from contract_ops.model.measurements import CachedWindow, TableMeasurements, WindowCache
from contract_ops.model.profiles import Observation
from contract_ops.model.results import Report, Result, Window
from contract_ops.model.status import ContractSummary
from contract_ops.monitor import kafka_state
from contract_ops.monitor.drift_checks import DriftEvaluator
from contract_ops.monitor.evaluation import Evaluation
from contract_ops.monitor.sla_history import add_sla_history
from contract_ops.reporting.dagster_names import asset_name
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.summary import summarise_contract
from contract_ops.rules.windows import RECHECKED_WINDOWS
from contract_ops.store import offsets, reports, status, window_cache
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Store, Transaction
from contract_ops.store.lookup import history_key_for

if TYPE_CHECKING:
    import pandas as pd


class Monitor:
    """One contract, with its history in `store`: a DuckDB file's path, a PostgreSQL URL, or ":memory:"."""

    def __init__(
        self, contract: ContractLike, store: str | os.PathLike[str] | None = None, *, server: str | None = None
    ) -> None:
        settings = load_settings(store=store and os.fspath(store), server=server)
        self._runner = Runner(as_contract(contract), Store(settings.store), settings)

    def run(
        self, data: Any = None, *, as_of: datetime | str | None = None, record: bool = True, object: str | None = None
    ) -> Report:
        """Evaluate, record and alert, and return the newest report. With `record=False` nothing is stored or sent."""
        report = self._runner.run(data, as_of, record, object)[-1]
        if record:
            self._runner.deliver_alerts()
        return report

    def history(self) -> list[Report]:
        """Every stored report, oldest first."""
        with self._runner.store.reading() as db:
            return reports.load_history(db, self._runner.history_key)

    def history_frame(self) -> pd.DataFrame:
        """Every stored result, oldest first, with the columns of the store's `results` view."""
        import pandas as pd

        with self._runner.store.reading() as db:
            names, rows = reports.load_result_rows(db, self._runner.history_key)
        return pd.DataFrame(rows, columns=names)


@dataclass(frozen=True)
class _Judged:
    report: Report
    fingerprint: str | None
    observed: dict[str, Observation]


class Runner:
    def __init__(
        self, contract: Contract, store: Store, settings: Settings, clock: Clock | None = None, asset: str | None = None
    ) -> None:
        """`asset` is the key in Dagster that links lead to, if it is not the contract's own."""
        self.contract, self.store, self.settings, self.clock = contract, store, settings, clock or Clock()
        self.history_key = history_key_for(contract, settings)
        self.asset = asset or asset_name(contract)
        self._baselines = BaselineRepository(self.history_key)
        self._described = False

    @cached_property
    def summary(self) -> ContractSummary:
        return summarise_contract(self.contract, plan_rules(self.contract, drift=True), self.asset)

    def run(
        self,
        data: Any = None,
        as_of: datetime | str | None = None,
        record: bool = True,
        object_name: str | None = None,
        extra_results: Sequence[Result] = (),
    ) -> list[Report]:
        """The report of each window that was judged, oldest first. Alerts are queued, and wait for `deliver`."""
        now = self.clock.now()
        time, origin = (
            parse_time(as_of, now),
            DataLocation.for_contract(self.contract, self.settings.server, data, object_name),
        )
        with self.store.reading() as db:
            known = reports.load_fingerprints(db, self.history_key) if self.contract.window else {}
            stored = self._baselines.load(db, self._horizon(time, known), time)
            memory = window_cache.load(db, self.history_key) if self.contract.window else {}
            if origin.is_topic:
                origin = replace(origin, offsets=offsets.load(db, self.history_key), until=now)
        evaluation = Evaluation(self.contract, origin, self.settings, time, now, known, memory)
        if promises := kafka_state.select_topic_freshness_rules(evaluation.rules, evaluation.measurements):
            with self.store.reading() as db:
                earlier = {
                    rule.id: offsets.find_newest_row_time(db, self.history_key, rule.id, time) for rule in promises
                }
            kafka_state.carry_over_freshness(evaluation.measurements, earlier)
        history, judged = DriftEvaluator(evaluation, stored), []
        for slot in progress.track(evaluation.windows_to_evaluate(known), lambda _: "judging against history"):
            results, observed = history.evaluate(slot)
            report = evaluation.build_report(slot, results, as_of=time if slot in known else None)
            if slot == evaluation.newest_window:
                report = add_sla_history(report, self.contract, evaluation.rules, self.store, self.history_key)
                report = replace(report, results=(*report.results, *extra_results))
            judged.append(_Judged(report, evaluation.fingerprint(slot) if slot else None, observed))
        if record:
            with progress.step("recording"), self.store.writing() as db:
                unsent = self._record(db, judged, first=not known, began=now)
                self._remember(db, evaluation, memory)
                offsets.advance(db, self.history_key, origin.offsets, kafka_state.end_offsets(evaluation.measurements))
            self._described = True
            print_alerts(unsent)
        return [each.report for each in judged]

    def deliver_alerts(self) -> None:
        drain_outbox(self.store, self.settings, self.clock)

    def _horizon(self, as_of: datetime, known: dict[Window, str]) -> datetime:
        """How far back the longest declared baseline reaches, from the oldest window that may be judged."""
        fields = (chain[-1] for table in self.contract.tables for chain in iter_field_paths(table.fields))
        longest = max(
            (rule.arguments.get("baseline", timedelta()) for f in fields for rule in f.quality), default=timedelta()
        )
        return (
            min(
                [
                    as_of,
                    *(window.start for window in sorted(w for w in known if w.end <= as_of)[-RECHECKED_WINDOWS - 1 :]),
                ]
            )
            - longest
        )

    def _remember(self, db: Transaction, evaluation: Evaluation, before: WindowCache) -> None:
        def state(windows: Mapping[Window, CachedWindow]) -> object:
            return {window: (each.cache_key, set(each.measurements)) for window, each in windows.items()}

        for name, table in evaluation.measurements.items():
            if isinstance(table, TableMeasurements) and evaluation.windows:
                kept = {
                    w: table.cached_windows[w]
                    for w in evaluation.windows[-RECHECKED_WINDOWS - 1 :]
                    if w in table.cached_windows
                }
                if state(kept) != state(before.get(name, {})):
                    window_cache.save(db, self.history_key, name, kept)

    def _record(self, db: Transaction, judged: list[_Judged], first: bool, began: datetime) -> list[str]:
        now = self.clock.now()  # read under the lock, so the times of a store's writes go back only if the clock does
        recorded = max(began, now)  # if it has done so since the run began, the reports are from before the step
        newest, tomorrow = judged[-1].report, now + timedelta(days=1)
        # A run with a mistyped year must not silence those that follow it.
        latest = reports.find_latest_as_of(
            db, self.history_key, tomorrow if newest.as_of <= tomorrow else reports.EVER[1], now
        )
        earlier = [] if first else self._new_in_older_windows(db, [each.report for each in judged[:-1]])
        ids = reports.add(db, self.history_key, [(each.report, each.fingerprint) for each in judged], recorded)
        self._baselines.save(
            db, [(i, name, o) for i, each in zip(ids, judged, strict=True) for name, o in each.observed.items()]
        )
        desk = IncidentManager(db, self.settings, now)
        if not latest or newest.as_of >= latest:
            desk.update_from_report(self.contract, self.history_key, newest, earlier, self.asset)
            if not self._described:
                status.save_summary(db, self.history_key, self.summary)
        return desk.alerts_to_print

    def _new_in_older_windows(self, db: Transaction, older: list[Report]) -> list[tuple[Window, Result]]:
        failed = [
            (report.window, result)
            for report in older
            for result in report.problems
            if report.window and result.windowed
        ]
        known = reports.load_window_failures(db, self.history_key, failed[0][0].start) if failed else set()
        return [(window, result) for window, result in failed if (window.start, result.id) not in known]
