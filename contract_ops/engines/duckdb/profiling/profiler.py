"""Profile the windows of a table in one streamed scan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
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
    iter_field_paths,
)
from contract_ops.engines.duckdb.arrow_numpy import to_numpy
from contract_ops.engines.duckdb.duplicate_hashes import MAX_HASHES_IN_MEMORY, DuplicateHashFinder
from contract_ops.engines.duckdb.profiling.accumulators import (
    Grouping,
    LabelAccumulator,
    NestedAccumulator,
    NumericAccumulator,
    TimeAccumulator,
)
from contract_ops.engines.duckdb.relation import WINDOW
from contract_ops.engines.duckdb.scan import Scanner
from contract_ops.model.measurements import WindowKey
from contract_ops.model.profiles import FieldProfile, Profile, ProfileKind
from contract_ops.rules.rule import MeasureKind
from contract_ops.sources.arrow_batches import group_batches

_BATCH_CELLS = 8_000_000
_TALLIES: dict[ProfileKind, type[NumericAccumulator | LabelAccumulator | NestedAccumulator]] = {
    "number": NumericAccumulator,
    "time": TimeAccumulator,
    "label": LabelAccumulator,
    "nested": NestedAccumulator,
}


def _kind(field: Field) -> ProfileKind:
    if field.type in NUMERIC_TYPES:
        return "number"
    return "time" if field.type in TEMPORAL_TYPES else "nested" if field.type in NESTED_TYPES else "label"


@dataclass
class WindowAccumulator:
    fields: list[Field]
    clock: str | None
    hash_segments: bool
    rows: int = 0
    repeats: int = 0  # which only all the rows together can show, so merging leaves it alone
    checksum: int = 0

    def __post_init__(self) -> None:
        self.tallies = [_TALLIES[_kind(each)]() for each in self.fields]
        self.sizes = np.zeros((len(self.fields), 2), dtype=np.int64)  # cells, and null cells

    def add(self, batch: Any) -> None:
        self.rows += len(batch)
        self.checksum += int(to_numpy(batch["hash"], np.uint64).sum())
        groupings = {}
        if "segments" in batch.schema.names:
            groupings["segments"] = Grouping.of(batch["segments"], hashed=self.hash_segments)
        if self.clock:
            position = next(index for index, each in enumerate(self.fields) if each.path == self.clock)
            groupings["by_hour"] = Grouping.of_hours(batch[f"value{position}"])
        for index, tally in enumerate(self.tallies):
            values, nulls = batch[f"value{index}"], batch[f"null{index}"]
            in_array = hasattr(values, "flatten")
            if in_array:
                values, nulls = values.flatten(), nulls.flatten()
            self.sizes[index] += (len(nulls) - nulls.null_count, nulls.true_count)
            tally.add(values, {} if in_array else groupings)

    def merge(self, other: WindowAccumulator) -> None:
        self.rows += other.rows
        self.checksum += other.checksum
        self.sizes += other.sizes
        for ours, theirs in zip(self.tallies, other.tallies, strict=True):
            ours.merge(theirs)  # type: ignore[arg-type]

    def finish(self) -> Profile:
        profiles = {}
        for each, tally, (rows, nulls) in zip(self.fields, self.tallies, self.sizes.tolist(), strict=True):
            blank = FieldProfile(
                kind=_kind(each), rows=rows, nulls=nulls, count=0, unit=each.unit, blurred=each.classified
            )
            profiles[each.path] = tally.finish(blank)
        digest = f"{self.rows:016x}{self.checksum % 2**64:016x}"
        return Profile(rows=self.rows, repeats=self.repeats, digest=digest, fields=profiles, clock=self.clock)


class Profiler:
    def __init__(self, scanner: Scanner, contract: Contract) -> None:
        self.relation, self.contract, agenda = scanner.relation, contract, scanner.plan
        table, shape, due = self.relation.table, agenda.schema, agenda.windows_to_scan(None)
        tested = {rule.field for rule in agenda.rules if rule.kind is MeasureKind.PROFILE}
        self.profiled = [
            chain
            for chain in iter_field_paths(table.fields)
            if (chain[-1] in tested or (table.drift and chain[-1].drift))
            and not any(each.derived or shape.is_missing(each) or shape.fields[each].ambiguity for each in chain)
        ]
        self.segment = table.find(table.drift.segment_by) if table.drift and table.drift.segment_by else None
        self.clock = next((chain for chain in self.profiled if len(chain) == 1 and chain[0].type == "timestamp"), None)
        self.slots: dict[int, WindowKey] = (
            {index: agenda.windows[index] for index in due} if agenda.windows else {0: None}
        )
        self.sizes = scanner.output.row_counts
        self.rows = scanner.rows_in_windows(due) if agenda.windows else self.relation.sql

    @property
    def row_hash(self) -> str:
        """A number is hashed as a double, as its exact type may depend on which files were read with it."""
        cells = [(each, self.relation.locate((each,)).cell) for each in self.relation.table.fields]
        values = (f"{f'CAST({c.value} AS DOUBLE)' if f.type == 'number' else c.value}, {c.null}" for f, c in cells)
        return f"hash(hash({', '.join(values) or '0'}))"

    def accumulate(self, count_repeats: bool = True) -> Iterator[tuple[WindowKey, WindowAccumulator]]:
        """Each window as soon as its last row is in, so that data in time order holds few in memory."""
        fields, clock = [chain[-1] for chain in self.profiled], self.clock[0].path if self.clock else None
        tallies = {
            i: WindowAccumulator(fields, clock, bool(self.segment and self.segment[-1].contains_classified))
            for i in self.slots
        }
        hashes = {index: DuplicateHashFinder(MAX_HASHES_IN_MEMORY // len(tallies)) for index in tallies}

        def complete(index: int) -> tuple[WindowKey, WindowAccumulator]:
            tallies[index].repeats = sum(map(len, hashes.pop(index).drain_duplicates()))
            return self.slots[index], tallies.pop(index)

        query = f"SELECT {', '.join(self._columns())} FROM {self.rows}"
        size = max(_BATCH_CELLS // (len(fields) + 4), 2048)
        for batch in _joined(self.relation.connection.sql(query).to_arrow_reader(size), size // 8) if tallies else ():
            for index, rows in _by_window(batch):
                if index not in tallies:  # the data has changed since its census, which the caller will find
                    continue
                tallies[index].add(rows)
                if count_repeats:
                    hashes[index].add(to_numpy(rows["hash"], np.uint64))
                if tallies[index].rows == self.sizes[self.slots[index]]:
                    yield complete(index)
        yield from map(complete, list(tallies))

    def _columns(self) -> Iterator[str]:
        yield f'CAST({WINDOW} AS INTEGER) AS "window"'
        yield f"{self.row_hash} AS hash"
        if self.segment and not (located := self.relation.locate(self.segment)).cell_list:
            yield f"{located.cell.raw} AS segments"
        for index, chain in enumerate(self.profiled):
            located = self.relation.locate(chain)
            value = self._value(chain, located.cell.value)
            yield f"{located.map_cells(value)} AS value{index}"
            yield f"{located.map_cells(located.cell.null)} AS null{index}"

    def _value(self, chain: FieldPath, value: str) -> str:
        field, windowing = chain[-1], self.contract.window
        match _kind(field):
            case "label":
                return f"CAST({value} AS VARCHAR)"
            case "number":
                return f"CAST({value} AS DOUBLE)"
            case "nested":
                return f"CASE WHEN {value} IS NOT NULL THEN TRUE END"
        zone = field.options.get("defaultTimezone") or (windowing.timezone if windowing else "UTC")
        local = field.type == "timestamp" and zone not in ("UTC", "Etc/UTC")
        return f"epoch(timezone({sql.literal(zone)}, timezone('UTC', {value})))" if local else f"epoch({value})"


def _joined(batches: Iterable[Any], rows: int) -> Iterator[Any]:
    """DuckDB ends a batch with each file, however small, and each batch has a fixed cost here."""
    return (group[0] if len(group) == 1 else pa.concat_batches(group) for group in group_batches(batches, rows))


def _by_window(batch: Any) -> Iterator[tuple[int, Any]]:
    windows = to_numpy(batch["window"], np.int32)
    sizes = np.bincount(windows)
    indexes, sizes = np.flatnonzero(sizes), sizes[sizes > 0]
    if (windows[1:] < windows[:-1]).any():
        batch = batch.take(pc.sort_indices(batch["window"]))
    for index, end, size in zip(indexes.tolist(), np.cumsum(sizes).tolist(), sizes.tolist(), strict=True):
        yield index, batch.slice(end - size, size)
