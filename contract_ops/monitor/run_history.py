"""What a run reads from the store before it measures."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from contract_ops.model.measurements import CachedTable, Offsets, WindowCache
from contract_ops.model.results import HistoryKey, Report, Window
from contract_ops.model.surveys import StoredSurvey
from contract_ops.monitor.evaluation import RunInput
from contract_ops.rules.breaches import Breaches
from contract_ops.store import breaches, offsets, reports, rule_ids, surveys, table_cache, window_cache
from contract_ops.store.database import Transaction


@dataclass(frozen=True)
class RunHistory:
    """The state that earlier runs have left. What is about windows is empty for data that is evaluated whole."""

    rule_ids: Mapping[str, str]  # by content id
    offsets: Mapping[str, Offsets] = field(default_factory=dict)  # by object; empty unless the source is a Kafka topic
    fingerprints: Mapping[Window, str] = field(default_factory=dict)  # of the windows that have been evaluated
    window_cache: WindowCache = field(default_factory=dict)
    table_cache: Mapping[str, CachedTable] | None = None  # by object; None if the data cannot be read again
    surveys: Mapping[str, StoredSurvey] = field(default_factory=dict)  # by object
    breaches: Breaches = field(default_factory=dict)
    last_report: Report | None = None  # the one that was recorded last
    last_fingerprint: str | None = None  # of that report's window


def load_run_history(db: Transaction, history_key: HistoryKey, run: RunInput) -> RunHistory:
    """Read what a run needs of earlier runs."""
    ids = rule_ids.load(db, history_key)
    cached_windows = window_cache.load(db, history_key) if run.window_spec else {}
    cached_tables = table_cache.load(db, history_key, cached_windows) if run.reads_server else None
    if run.window_spec is None:
        return RunHistory(
            ids, offsets.load(db, history_key) if run.location.is_topic else {}, table_cache=cached_tables
        )
    last_report, last_fingerprint = reports.load_last_recorded(db, history_key)
    return RunHistory(
        ids,
        last_report=last_report,
        last_fingerprint=last_fingerprint,
        fingerprints=reports.load_fingerprints(db, history_key),
        window_cache=cached_windows,
        table_cache=cached_tables,
        surveys=surveys.load(db, history_key),
        breaches=breaches.load(db, history_key),
    )
