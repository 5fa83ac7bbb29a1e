"""Reuse the measurements of windows that have not changed since they were last measured.

Each window gets a cache key, from its rows and from all that affects how they are measured. `scan_plan` compares the
keys with those that the store kept, and leaves the matching windows out of the scan.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib.metadata import version

from contract_ops.contracts.model import Contract, Table
from contract_ops.contracts.rule_catalog import AGGREGATE_KINDS, MeasureKind
from contract_ops.engines.row_counts import WindowRowCounts
from contract_ops.engines.timeline import Timeline
from contract_ops.model.aggregates import Aggregates
from contract_ops.model.measurements import CachedWindow, ObservedSchema, SqlMetric, TableMeasurements, ViolationCount
from contract_ops.model.results import Window
from contract_ops.rules.row_level import ROW_LEVEL_KINDS
from contract_ops.rules.rule import Rule

# SQL that may give another answer for the same rows, as it reads the time, a random number or a variable.
_NONDETERMINISTIC_SQL = re.compile(
    r"now|today|current_|localtime|transaction_timestamp|\bag[eo]\b\W*\(|random|uuid|sample|\$\{"
    r"|curdate|sysdate|getdate|utc_|_timestamp\s*\(\s*\d?\s*\)|'(yesterday|tomorrow)"  # in the servers' dialects
    r"|(date|time|julianday|unixepoch)\s*\(\s*\)|strftime\s*\(\s*'[^']*'\s*\)",
    re.IGNORECASE,
)
_HALF_KEY_CHARACTERS = 24  # a key has one half for how the values were read, and one for the contract and the rows
# Of a reconciliation, an engine measures only the rule's own side.
_CACHEABLE_KINDS = (MeasureKind.ROWS, MeasureKind.CONDITION, MeasureKind.SQL, *AGGREGATE_KINDS)

_Share = tuple[str, str | None, int]  # a file's or a table's label, its version, and its rows in one window


def is_cacheable(rule: Rule, contract: Contract) -> bool:
    """Return whether a rule's measurement in a window follows from that window's rows alone."""
    if not rule.windowed or rule.kind not in _CACHEABLE_KINDS:
        return False
    return is_deterministic(rule) and not list_named_tables(rule, contract)


def is_deterministic(rule: Rule) -> bool:
    """Return whether a rule's SQL, if it has any, always gives the same answer for the same rows."""
    return not _NONDETERMINISTIC_SQL.search(_sql_of(rule))


def list_named_tables(rule: Rule, contract: Contract) -> list[Table]:
    """Return the objects other than its own whose names are in a rule's SQL, so that it may read them."""
    text = _sql_of(rule)
    other_tables = (table for table in contract.tables if table is not rule.table)
    return [table for table in other_tables if table.name.casefold() in text or table.physical_name.casefold() in text]


def compute_cache_keys(
    contract: Contract, table: Table, schema: ObservedSchema, row_counts: WindowRowCounts, timeline: Timeline
) -> dict[Window, str]:
    """Return a key for each window, which changes with its files, with the rules and with how values are read.

    A window gets no key if the source cannot tell whether one of its files has changed.
    """
    reading, definition = _hash_reading(schema), hash_definition(contract, table)
    windows = timeline.all_windows if row_counts.has_window_versions else timeline.windows
    files_by_window: list[list[_Share]] = [[] for _ in windows]
    for count in row_counts.by_file:
        if count.window < len(windows):
            files_by_window[count.window].append((count.label, count.version, count.rows))
    cache_keys = {}
    for window, files in zip(windows, files_by_window, strict=True):
        is_open = window in timeline.open_windows
        if all(file_version for _, file_version, _ in files) and (files or not is_open):
            cache_keys[window] = reading + hash_value((definition, sorted(files), is_open))
    return cache_keys


def may_be_reused(
    cached: CachedWindow, contract: Contract, table: Table, rules: Sequence[Rule], share: _Share, is_open: bool
) -> bool:
    """Return whether a cached window stands for all that the rules need of its rows, before any of them is read.

    It is then a hit, unless the rows that are read show the table's columns to be other than they were.
    """
    needing_rows = [rule for rule in rules if rule.windowed and rule.kind in _CACHEABLE_KINDS]
    is_of_these_rows = cached.cache_key.endswith(hash_value((hash_definition(contract, table), [share], is_open)))
    are_cacheable = all(is_cacheable(rule, contract) for rule in needing_rows)
    return is_of_these_rows and are_cacheable and _has_measurements(cached, needing_rows)


def find_hits(
    cache_keys: Mapping[Window, str], cached_windows: Mapping[Window, CachedWindow], cacheable_rules: Collection[Rule]
) -> dict[Window, CachedWindow]:
    """Return the cached windows whose key is unchanged, and which hold a measurement of every cacheable rule."""
    return {
        window: cached
        for window, cached in cached_windows.items()
        if cache_keys.get(window) == cached.cache_key and _has_measurements(cached, cacheable_rules)
    }


def restore(output: TableMeasurements, hits: Mapping[Window, CachedWindow]) -> None:
    """Copy the profiles and measurements of cached windows into a scan's output."""
    for window, cached in hits.items():
        if cached.profile:
            output.profiles[window] = cached.profile
        output.measurements |= {(rule_id, window): measured for rule_id, measured in cached.measurements.items()}


def build_entries(
    output: TableMeasurements,
    cache_keys: Mapping[Window, str],
    cacheable_rules: Collection[Rule],
    open_windows: Collection[Window],
) -> dict[Window, CachedWindow]:
    """Return what to cache of each profiled or open window, for the next run.

    A rule that could not be measured, or whose answer is private, is left out, so that its window is scanned again.
    """
    entries = {}
    for window, cache_key in cache_keys.items():
        if window not in output.profiles and window not in open_windows:
            continue
        measurements: dict[str, ViolationCount | SqlMetric | Aggregates] = {}
        for rule in cacheable_rules:
            measured = output.measurements.get((rule.id, window))
            if isinstance(measured, ViolationCount) or (
                isinstance(measured, SqlMetric | Aggregates) and not measured.private
            ):
                measurements[rule.id] = measured
        entries[window] = CachedWindow(cache_key, measurements, output.profiles.get(window))
    return entries


def _has_measurements(cached: CachedWindow, rules: Iterable[Rule]) -> bool:
    """Return whether a cached window holds a measurement of each of the rules that are measured in it."""
    return all(rule.id in cached.measurements for rule in rules if cached.profile or rule.kind in ROW_LEVEL_KINDS)


def _sql_of(rule: Rule) -> str:
    """Return a rule's query or expression, case-folded. It is empty for a rule that is not written in SQL."""
    if rule.kind is MeasureKind.ROWS or rule.kind not in _CACHEABLE_KINDS:
        return ""
    return str(rule.argument["query" if rule.kind is MeasureKind.SQL else "expression"]).casefold()


def hash_definition(contract: Contract, table: Table) -> str:
    """Hash everything but the data that affects a table's measurements, including this program's version."""
    reading = [(server.reader, server.type, server.settings.get("sqlDialect")) for server in contract.servers]
    return hash_value((version("contract-ops"), table, contract.window, reading))


def _hash_reading(schema: ObservedSchema) -> str:
    """Hash which columns a table has, and how their values were found to be written."""
    fields = [
        (schema.is_missing(field), observed.ambiguity, sorted(observed.reader_settings))
        for field, observed in schema.fields.items()
    ]
    return hash_value((fields, schema.undeclared_columns))


def hash_value(value: object) -> str:
    """Return the start of the SHA-256 of a value's `repr`, in hexadecimal."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:_HALF_KEY_CHARACTERS]
