"""Reuse the measurements of windows that have not changed since they were last measured.

Each window gets a cache key, from its files and from all that affects how they are measured. `scan_plan` compares the
keys with those that the store kept, and leaves the matching windows out of the scan.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version

from contract_ops.contracts.model import Contract, Table
from contract_ops.contracts.rule_catalog import AGGREGATE_KINDS, MeasureKind
from contract_ops.engines.row_counts import WindowRowCounts
from contract_ops.model.aggregates import Aggregates
from contract_ops.model.measurements import CachedWindow, ObservedSchema, SqlMetric, TableMeasurements, ViolationCount
from contract_ops.model.results import Window
from contract_ops.rules.rule import Rule

# SQL that may give another answer for the same rows, as it reads the time, a random number or a variable.
_NONDETERMINISTIC_SQL = re.compile(
    r"now|today|current_|localtime|transaction_timestamp|\bage\b\W*\(|random|uuid|sample|\$\{", re.IGNORECASE
)
_CACHE_KEY_CHARACTERS = 32
# Of a reconciliation, an engine measures only the rule's own side.
_CACHEABLE_KINDS = (MeasureKind.ROWS, MeasureKind.CONDITION, MeasureKind.SQL, *AGGREGATE_KINDS)


def is_cacheable(rule: Rule, contract: Contract) -> bool:
    """Return whether a rule's measurement in a window follows from that window's rows alone."""
    if not rule.windowed or rule.kind not in _CACHEABLE_KINDS:
        return False
    if rule.kind is MeasureKind.ROWS:
        return True
    text = rule.argument["query" if rule.kind is MeasureKind.SQL else "expression"].casefold()
    return not _NONDETERMINISTIC_SQL.search(text) and not _may_read_other_tables(text, rule, contract)


def compute_cache_keys(
    contract: Contract, table: Table, schema: ObservedSchema, row_counts: WindowRowCounts, windows: Sequence[Window]
) -> dict[Window, str]:
    """Return a key for each window, which changes with its files, with the rules and with how values are read.

    A window gets no key if the source cannot tell whether one of its files has changed.
    """
    definition = _hash_definition(contract, table, schema)
    files_by_window: list[list[tuple[str, str | None, int]]] = [[] for _ in windows]
    for count in row_counts.by_file:
        if count.window < len(windows):  # only closed windows are cached
            files_by_window[count.window].append((count.label, count.version, count.rows))
    cache_keys = {}
    for window, files in zip(windows, files_by_window, strict=True):
        if all(file_version for _, file_version, _ in files):
            cache_keys[window] = _hash((definition, sorted(files)))[:_CACHE_KEY_CHARACTERS]
    return cache_keys


def find_hits(
    cache_keys: Mapping[Window, str], cached_windows: Mapping[Window, CachedWindow], cacheable_rules: Collection[Rule]
) -> dict[Window, CachedWindow]:
    """Return the cached windows whose key is unchanged, and which hold a measurement of every cacheable rule."""
    return {
        window: cached
        for window, cached in cached_windows.items()
        if cache_keys.get(window) == cached.cache_key
        and all(rule.id in cached.measurements for rule in cacheable_rules)
    }


def restore(output: TableMeasurements, hits: Mapping[Window, CachedWindow]) -> None:
    """Copy the profiles and measurements of cached windows into a scan's output."""
    for window, cached in hits.items():
        output.profiles[window] = cached.profile
        output.measurements |= {(rule_id, window): measured for rule_id, measured in cached.measurements.items()}


def build_entries(
    output: TableMeasurements, cache_keys: Mapping[Window, str], cacheable_rules: Collection[Rule]
) -> dict[Window, CachedWindow]:
    """Return what to cache of each profiled window, for the next run.

    A rule that could not be measured, or whose answer is private, is left out, so that its window is scanned again.
    """
    entries = {}
    for window, cache_key in cache_keys.items():
        if window not in output.profiles:
            continue
        measurements: dict[str, ViolationCount | SqlMetric | Aggregates] = {}
        for rule in cacheable_rules:
            measured = output.measurements.get((rule.id, window))
            if isinstance(measured, ViolationCount) or (
                isinstance(measured, SqlMetric | Aggregates) and not measured.private
            ):
                measurements[rule.id] = measured
        entries[window] = CachedWindow(cache_key, measurements, output.profiles[window])
    return entries


def _may_read_other_tables(text: str, rule: Rule, contract: Contract) -> bool:
    """Return whether a rule's case-folded SQL contains the name of any object but its own."""
    other_tables = [table for table in contract.tables if table is not rule.table]
    return any(name.casefold() in text for table in other_tables for name in (table.name, table.physical_name))


def _hash_definition(contract: Contract, table: Table, schema: ObservedSchema) -> str:
    """Hash everything but the data that affects a table's measurements, including this program's version."""
    fields = [
        (schema.is_missing(field), observed.ambiguity, sorted(observed.reader_settings))
        for field, observed in schema.fields.items()
    ]
    readers = [server.reader for server in contract.servers]
    return _hash((version("contract-ops"), table, contract.window, readers, fields, schema.undeclared_columns))


def _hash(value: object) -> str:
    """Return the SHA-256 of a value's `repr`, in hexadecimal."""
    return hashlib.sha256(repr(value).encode()).hexdigest()
