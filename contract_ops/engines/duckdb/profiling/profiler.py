"""Profile the windows of a table in one streamed scan."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contract_ops.common import sql
from contract_ops.contracts.model import (
    NESTED_TYPES,
    NUMERIC_TYPES,
    TEMPORAL_TYPES,
    Contract,
    Field,
    FieldPath,
    Table,
    iter_field_paths,
)
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.contracts.segments import has_one_value_per_row
from contract_ops.engines.duckdb.arrow_numpy import to_numpy
from contract_ops.engines.duckdb.duplicate_hashes import MAX_HASHES_IN_MEMORY, DuplicateHashFinder
from contract_ops.engines.duckdb.profiling.accumulators import (
    Hours,
    LabelAccumulator,
    NestedAccumulator,
    NumericAccumulator,
    TimeAccumulator,
    hours_of,
)
from contract_ops.engines.duckdb.profiling.across_fields import (
    AcrossFieldsAccumulator,
    SegmentColumn,
    choose_segment_fields,
)
from contract_ops.engines.duckdb.profiling.columns import Column
from contract_ops.engines.duckdb.relation import WINDOW
from contract_ops.engines.duckdb.scan import Scanner
from contract_ops.engines.scan_plan import ScanPlan, unreadable_field_reason
from contract_ops.model.measurements import WindowKey
from contract_ops.model.profiles import FieldProfile, Profile, ProfileKind
from contract_ops.sources.arrow_batches import group_batches

_BATCH_CELLS = 8_000_000  # rows times columns, which bounds a batch's memory
_EXTRA_COLUMNS = 4  # an allowance for the window, the row's hash and its segments
_MIN_BATCH_ROWS = 2048
_SMALL_BATCH_DIVISOR = 8  # batches are joined until they have this fraction of the full size
_LARGEST_REUSED_BYTES = 31 << 20  # glibc takes no notice of a block above 32 MiB

_ACCUMULATORS: dict[ProfileKind, type[NumericAccumulator | LabelAccumulator | NestedAccumulator]] = {
    "number": NumericAccumulator,
    "time": TimeAccumulator,
    "label": LabelAccumulator,
    "nested": NestedAccumulator,
}


@dataclass
class WindowAccumulator:
    """The running counts of one window: an accumulator for each field, and the window's own totals."""

    fields: list[Field]
    watched_paths: frozenset[str]  # of the fields that get a profile; the others only get metrics
    hour_field_path: str | None  # the timestamp by whose hour numbers are summed
    across_fields: AcrossFieldsAccumulator
    rows: int = 0
    duplicate_rows: int = 0  # which only all the rows together can show, so merging leaves it alone
    checksum: int = 0  # the sum of the rows' hashes, which does not depend on their order

    def __post_init__(self) -> None:
        self._accumulators = [_ACCUMULATORS[_profile_kind(field)]() for field in self.fields]
        self._cell_counts = np.zeros((len(self.fields), 2), dtype=np.int64)  # each field's cells, and its null cells

    def add(self, batch: Any) -> None:
        """Count a batch of this window's rows, which has the columns that `Profiler` selects."""
        self.rows += len(batch)
        self.checksum += int(to_numpy(batch["hash"], np.uint64).sum())
        columns = {name: Column(values) for name, values in zip(batch.schema.names, batch.columns, strict=True)}
        self.across_fields.add(columns)
        hours = self._find_hours(columns)
        for index, accumulator in enumerate(self._accumulators):
            column = columns.pop(f"value{index}")
            nulls = columns.pop(f"null{index}")
            in_array = hasattr(column.values, "flatten")
            if in_array:
                column = Column(column.values.flatten())
                nulls = Column(nulls.values.flatten())
            self._cell_counts[index] += (nulls.count, np.count_nonzero(nulls.flags))
            accumulator.add(column, None if in_array else hours)

    def merge(self, other: WindowAccumulator) -> None:
        """Add what another accumulator has counted of the same window."""
        self.rows += other.rows
        self.checksum += other.checksum
        self._cell_counts += other._cell_counts
        self.across_fields.merge(other.across_fields)
        for ours, theirs in zip(self._accumulators, other._accumulators, strict=True):
            ours.merge(theirs)  # type: ignore[arg-type]

    def finish(self) -> Profile:
        """Return the window's profile."""
        profiles = {}
        metrics = {}
        cell_counts = self._cell_counts.tolist()
        for field, accumulator, (cells, nulls) in zip(self.fields, self._accumulators, cell_counts, strict=True):
            base = FieldProfile(
                kind=_profile_kind(field), rows=cells, nulls=nulls, count=0, unit=field.unit, blurred=field.private
            )
            if field.path in self.watched_paths:
                profiles[field.path] = accumulator.finish(base)
            measured = accumulator.measure(cells, nulls)
            metrics[field.path] = measured.counts_only() if field.private else measured
        digest = f"{self.rows:016x}{self.checksum % 2**64:016x}"
        return Profile(
            rows=self.rows,
            repeats=self.duplicate_rows,
            digest=digest,
            fields=profiles,
            clock=self.hour_field_path,
            segments=self.across_fields.finish_segments(),
            relations=self.across_fields.finish_relations(),
            field_metrics=metrics,
        )

    def _find_hours(self, batch: Mapping[str, Column]) -> Hours | None:
        """Return the hour of the day of each of a batch's rows, if the table has a timestamp."""
        if not self.hour_field_path:
            return None
        return hours_of(batch[f"value{[field.path for field in self.fields].index(self.hour_field_path)}"])


class Profiler:
    """Streams the windows of one table that are not cached, and feeds each window's rows to its accumulator.

    `window_keys` holds those windows by their index, and `rows_sql` is a subquery for their rows.
    """

    def __init__(self, scanner: Scanner, contract: Contract) -> None:
        plan = scanner.plan
        table = scanner.relation.table
        self._relation = scanner.relation
        self._contract = contract
        self._row_counts = scanner.output.row_counts
        self._field_paths = [path for path in iter_field_paths(table.fields) if _is_readable(path, plan)]
        self._watched = _select_watched(self._field_paths, table, plan)
        watched_paths = list(self._watched.values())
        readable = (path for path in choose_segment_fields(table, watched_paths) if _is_readable(path, plan))
        self._segment_columns = {path: self._label_column_of(path) for path in readable}
        self.window_keys: dict[int, WindowKey] = {0: None}
        self.rows_sql = self._relation.sql
        if plan.windows:
            indexes = plan.scopes_to_scan(None)
            self.window_keys = {index: plan.windows[index] for index in indexes}
            self.rows_sql = scanner.rows_in_scopes(indexes)

    @property
    def row_hash_sql(self) -> str:
        """SQL for a hash of a row's declared columns.

        A number is hashed as a double, as its exact type may depend on which files were read with it.
        """
        hashed = []
        for field in self._relation.table.fields:
            cell = self._relation.locate((field,)).cell
            hashed += [f"CAST({cell.value} AS DOUBLE)" if field.type == "number" else cell.value, cell.null]
            if separate_columns := self._relation.separate_columns:  # then the value lacks its members
                hashed += [separate_columns[member] for member in field.members]
        return f"hash(hash({', '.join(hashed) or '0'}))"

    def accumulate(self, count_duplicates: bool = True) -> Iterator[tuple[WindowKey, WindowAccumulator]]:
        """Scan the table, and yield each window with its filled accumulator.

        A window is yielded as soon as its last row is in, so that data in time order holds few in memory.
        """
        if not self.window_keys:
            return
        accumulators = {index: self._new_accumulator() for index in self.window_keys}
        finders = {
            index: DuplicateHashFinder(MAX_HASHES_IN_MEMORY // len(self.window_keys)) for index in self.window_keys
        }

        def close_window(index: int) -> tuple[WindowKey, WindowAccumulator]:
            accumulators[index].duplicate_rows = sum(map(len, finders.pop(index).drain_duplicates()))
            return self.window_keys[index], accumulators.pop(index)

        for batch in self._read_batches():
            for index, rows in _split_by_window(batch):
                if index not in accumulators:  # the data has changed since it was counted, which the caller will find
                    continue
                accumulators[index].add(rows)
                if count_duplicates:
                    finders[index].add(to_numpy(rows["hash"], np.uint64))
                if accumulators[index].rows == self._row_counts[self.window_keys[index]]:
                    yield close_window(index)
        yield from map(close_window, list(accumulators))

    def _new_accumulator(self) -> WindowAccumulator:
        """Return an empty accumulator for one window. Numbers are summed by the hour of the first timestamp column."""
        columns = [field_path[0] for field_path in self._watched.values() if len(field_path) == 1]
        drift = self._relation.table.drift
        per_row = {index: path[-1] for index, path in self._watched.items() if has_one_value_per_row(path)}
        across_fields = AcrossFieldsAccumulator(
            fields=per_row if drift else {},
            segment_columns={
                path[-1].path: SegmentColumn(column, path[-1].private) for path, column in self._segment_columns.items()
            },
            is_declared=bool(drift and drift.segment_by),
        )
        return WindowAccumulator(
            fields=[field_path[-1] for field_path in self._field_paths],
            watched_paths=frozenset(field_path[-1].path for field_path in self._watched.values()),
            hour_field_path=next((column.path for column in columns if column.type == "timestamp"), None),
            across_fields=across_fields,
        )

    def _label_column_of(self, segment_path: FieldPath) -> str:
        """Return the name of the scan's column that holds a segment field as text, which may be its profiled one."""
        if segment_path in self._watched.values() and _profile_kind(segment_path[-1]) == "label":
            return f"value{self._field_paths.index(segment_path)}"
        return f"segment{list(iter_field_paths(self._relation.table.fields)).index(segment_path)}"

    def _read_batches(self) -> Iterator[Any]:
        """Yield the rows to profile as Arrow batches of a bounded size."""
        query = f"SELECT {', '.join(self._select_list())} FROM {self.rows_sql}"
        batch_rows = max(_BATCH_CELLS // (len(self._field_paths) + _EXTRA_COLUMNS), _MIN_BATCH_ROWS)
        _keep_freed_memory()
        batches = self._relation.connection.sql(query).to_arrow_reader(batch_rows)
        # DuckDB ends a batch with each file, however small, and each batch has a fixed cost here.
        for group in group_batches(batches, batch_rows // _SMALL_BATCH_DIVISOR):
            yield group[0] if len(group) == 1 else pa.concat_batches(group)

    def _select_list(self) -> Iterator[str]:
        """Yield the scan's columns: the window, the row's hash, its segments, and each field's value and null flag."""
        yield f'CAST({WINDOW} AS INTEGER) AS "window"'
        yield f"{self.row_hash_sql} AS hash"
        for field_path, column in self._segment_columns.items():
            if column.startswith("segment"):
                yield f"{self._relation.locate(field_path).cell.raw} AS {sql.identifier(column)}"
        for index, field_path in enumerate(self._field_paths):
            location = self._relation.locate(field_path)
            yield f"{location.map_cells(self._value_sql(field_path[-1], location.cell.value))} AS value{index}"
            null_flag = f"CAST({location.cell.null} AS UTINYINT)"  # DuckDB is slow to pack booleans for Arrow
            yield f"{location.map_cells(null_flag)} AS null{index}"

    def _value_sql(self, field: Field, value: str) -> str:
        """Return SQL for a field's value in the type that its accumulator takes."""
        match _profile_kind(field):
            case "label":
                return f"CAST({value} AS {'BOOLEAN' if field.type == 'boolean' else 'VARCHAR'})"
            case "number":
                return f"CAST({value} AS DOUBLE)"
            case "nested":
                return f"CASE WHEN {value} IS NOT NULL THEN TRUE END"
        window_spec = self._contract.window
        zone = field.options.get("defaultTimezone") or (window_spec.timezone if window_spec else "UTC")
        if field.type == "timestamp" and zone not in ("UTC", "Etc/UTC"):
            return f"epoch(timezone({sql.literal(zone)}, timezone('UTC', {value})))"
        return f"epoch({value})"


def _keep_freed_memory() -> None:
    """Have glibc reuse one batch's memory for the next, as fetching it anew takes a tenth of a profile's time.

    It keeps free up to twice the size of the largest block that it has seen freed. This one is never touched.
    """
    np.empty(_LARGEST_REUSED_BYTES, np.uint8)


def _profile_kind(field: Field) -> ProfileKind:
    """Return the kind of profile that a field gets. Strings, booleans and untyped fields are labels."""
    if field.type in NUMERIC_TYPES:
        return "number"
    if field.type in TEMPORAL_TYPES:
        return "time"
    return "nested" if field.type in NESTED_TYPES else "label"


def _select_watched(field_paths: Sequence[FieldPath], table: Table, plan: ScanPlan) -> dict[int, FieldPath]:
    """Return the fields that drift detection or a rule looks at, by their index in `field_paths`."""
    with_rules = {rule.field for rule in plan.rules if rule.kind is MeasureKind.PROFILE}
    return {
        index: field_path
        for index, field_path in enumerate(field_paths)
        if field_path[-1] in with_rules or (table.drift and field_path[-1].drift)
    }


def _is_readable(field_path: FieldPath, plan: ScanPlan) -> bool:
    """Return whether the data stores a field, and its values can be read."""
    return not any(field.derived for field in field_path) and not unreadable_field_reason(plan.schema, [field_path])


def _split_by_window(batch: Any) -> Iterator[tuple[int, Any]]:
    """Yield the index and the rows of each window that a batch has rows in."""
    windows = to_numpy(batch["window"], np.int32)
    if len(windows) and windows.min() == windows.max():
        yield int(windows[0]), batch
        return
    is_sorted = not (windows[1:] < windows[:-1]).any()
    if not is_sorted:
        batch = batch.take(pc.sort_indices(batch["window"]))
    start = 0
    for index, size in enumerate(np.bincount(windows).tolist()):
        if size:
            yield index, batch.slice(start, size)
            start += size
