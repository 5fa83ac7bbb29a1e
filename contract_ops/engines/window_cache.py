"""Tell which windows are as they were when they were last measured, and reuse what was found then."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version

from contract_ops.contracts.model import Contract, Table
from contract_ops.engines.duckdb.row_counts import WindowRowCounts
from contract_ops.model.measurements import CachedWindow, ObservedSchema, SqlMetric, TableMeasurements, ViolationCount
from contract_ops.model.results import Window
from contract_ops.rules.rule import MeasureKind, Rule

# SQL that may give another answer for the same rows: it reads a clock, chance or a variable.
_UNSTEADY = re.compile(r"now|today|current_|localtime|transaction_timestamp|\bage\b\W*\(|random|uuid|sample|\$\{", re.I)


def is_cacheable(rule: Rule, contract: Contract) -> bool:
    """Whether its outcome in a window follows from that window's rows alone."""
    if not rule.windowed or rule.kind not in (MeasureKind.ROWS, MeasureKind.CONDITION, MeasureKind.SQL):
        return False
    if rule.kind is MeasureKind.ROWS:
        return True
    text = rule.argument["query" if rule.kind is MeasureKind.SQL else "expression"].casefold()
    others = (
        name for table in contract.tables if table is not rule.table for name in (table.name, table.physical_name)
    )
    return not _UNSTEADY.search(text) and not any(name.casefold() in text for name in others)


def compute_cache_keys(
    contract: Contract, table: Table, shape: ObservedSchema, census: WindowRowCounts, windows: Sequence[Window]
) -> dict[Window, str]:
    """Each changes with a window's files, with the rules and with how values are read. Some sources give none."""
    fields = [
        (shape.is_missing(field), found.ambiguity, sorted(found.reader_settings))
        for field, found in shape.fields.items()
    ]
    readers = [server.reader for server in contract.servers]
    terms = repr((version("contract-ops"), table, contract.window, readers, fields, shape.undeclared_columns))
    files: list[list[tuple[str, str | None, int]]] = [[] for _ in windows]
    for each in census.by_file:
        files[each.window].append((each.label, each.version, each.rows))
    common = hashlib.sha256(terms.encode()).hexdigest()
    return {
        window: hashlib.sha256(repr((common, sorted(own))).encode()).hexdigest()[:32]
        for window, own in zip(windows, files, strict=True)
        if all(stamp for _, stamp, _ in own)
    }


def find_hits(
    now: Mapping[Window, str], earlier: Mapping[Window, CachedWindow], rules: Sequence[Rule]
) -> dict[Window, CachedWindow]:
    """`rules` are those that would be measured and are self-contained."""
    same = {window: each for window, each in earlier.items() if now.get(window) == each.cache_key}
    return {window: each for window, each in same.items() if all(rule.id in each.measurements for rule in rules)}


def restore(into: TableMeasurements, known: Mapping[Window, CachedWindow]) -> None:
    for window, each in known.items():
        into.profiles[window] = each.profile
        into.measurements |= {(rule, window): outcome for rule, outcome in each.measurements.items()}


def build_entries(
    into: TableMeasurements, now: Mapping[Window, str], rules: Sequence[Rule]
) -> dict[Window, CachedWindow]:
    """A rule that could not be measured is left out, so its window is measured again."""
    return {
        window: CachedWindow(
            stamp,
            {
                r.id: found
                for r in rules
                if isinstance(found := into.measurements.get((r.id, window)), ViolationCount | SqlMetric)
            },
            into.profiles[window],
        )
        for window, stamp in now.items()
        if window in into.profiles
    }
