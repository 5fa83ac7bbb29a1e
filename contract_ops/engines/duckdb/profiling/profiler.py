"""Profile the windows of a table in one streamed scan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from contract_ops.common import sql
from contract_ops.contracts.model import NESTED, NUMERIC, TEMPORAL, Chain, Contract, Field, chains
from contract_ops.engines.duckdb.arrow_numpy import values_of
from contract_ops.engines.duckdb.duplicate_hashes import HELD, Hashes
from contract_ops.engines.duckdb.profiling.accumulators import Grouping, LabelTally, NullTally, NumberTally, TimeTally
from contract_ops.engines.duckdb.relation import WINDOW
from contract_ops.engines.duckdb.scan import Scanner
from contract_ops.model.measurements import Slot
from contract_ops.model.profiles import FieldProfile, Kind, Profile
from contract_ops.rules.rule import Method
from contract_ops.sources.arrow_batches import grouped

_BATCH_CELLS = 8_000_000
_TALLIES: dict[Kind, type[NumberTally | LabelTally | NullTally]] = {
    "number": NumberTally,
    "time": TimeTally,
    "label": LabelTally,
    "nested": NullTally,
}


def _kind(field: Field) -> Kind:
    if field.type in NUMERIC:
        return "number"
    return "time" if field.type in TEMPORAL else "nested" if field.type in NESTED else "label"


@dataclass
class WindowTally:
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
        self.checksum += int(values_of(batch["hash"], np.uint64).sum())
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

    def merge(self, other: WindowTally) -> None:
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
        self.relation, self.contract, agenda = scanner.relation, contract, scanner.agenda
        table, shape, due = self.relation.table, agenda.shape, agenda.due(None)
        tested = {rule.field for rule in agenda.rules if rule.method is Method.PROFILE}
        self.profiled = [
            chain
            for chain in chains(table.fields)
            if (chain[-1] in tested or (table.drift and chain[-1].drift))
            and not any(each.derived or shape.lacks(each) or shape.fields[each].ambiguity for each in chain)
        ]
        self.segment = table.find(table.drift.segment_by) if table.drift and table.drift.segment_by else None
        self.clock = next((chain for chain in self.profiled if len(chain) == 1 and chain[0].type == "timestamp"), None)
        self.slots: dict[int, Slot] = {index: agenda.windows[index] for index in due} if agenda.windows else {0: None}
        self.sizes = scanner.into.rows
        self.rows = scanner.rows_in(due) if agenda.windows else self.relation.sql

    @property
    def row_hash(self) -> str:
        """A number is hashed as a double, as its exact type may depend on which files were read with it."""
        cells = [(each, self.relation.locate((each,)).cell) for each in self.relation.table.fields]
        values = (f"{f'CAST({c.value} AS DOUBLE)' if f.type == 'number' else c.value}, {c.null}" for f, c in cells)
        return f"hash(hash({', '.join(values) or '0'}))"

    def tally(self, count_repeats: bool = True) -> Iterator[tuple[Slot, WindowTally]]:
        """Each window as soon as its last row is in, so that data in time order holds few in memory."""
        fields, clock = [chain[-1] for chain in self.profiled], self.clock[0].path if self.clock else None
        tallies = {i: WindowTally(fields, clock, bool(self.segment and self.segment[-1].secret)) for i in self.slots}
        hashes = {index: Hashes(HELD // len(tallies)) for index in tallies}

        def complete(index: int) -> tuple[Slot, WindowTally]:
            tallies[index].repeats = sum(map(len, hashes.pop(index).surplus()))
            return self.slots[index], tallies.pop(index)

        query = f"SELECT {', '.join(self._columns())} FROM {self.rows}"
        size = max(_BATCH_CELLS // (len(fields) + 4), 2048)
        for batch in _joined(self.relation.connection.sql(query).to_arrow_reader(size), size // 8) if tallies else ():
            for index, rows in _by_window(batch):
                if index not in tallies:  # the data has changed since its census, which the caller will find
                    continue
                tallies[index].add(rows)
                if count_repeats:
                    hashes[index].add(values_of(rows["hash"], np.uint64))
                if tallies[index].rows == self.sizes[self.slots[index]]:
                    yield complete(index)
        yield from map(complete, list(tallies))

    def _columns(self) -> Iterator[str]:
        yield f'CAST({WINDOW} AS INTEGER) AS "window"'
        yield f"{self.row_hash} AS hash"
        if self.segment and not (located := self.relation.locate(self.segment)).many:
            yield f"{located.cell.raw} AS segments"
        for index, chain in enumerate(self.profiled):
            located = self.relation.locate(chain)
            value = self._value(chain, located.cell.value)
            yield f"{located.each(value)} AS value{index}"
            yield f"{located.each(located.cell.null)} AS null{index}"

    def _value(self, chain: Chain, value: str) -> str:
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
    return (group[0] if len(group) == 1 else pa.concat_batches(group) for group in grouped(batches, rows))


def _by_window(batch: Any) -> Iterator[tuple[int, Any]]:
    windows = values_of(batch["window"], np.int32)
    sizes = np.bincount(windows)
    indexes, sizes = np.flatnonzero(sizes), sizes[sizes > 0]
    if (windows[1:] < windows[:-1]).any():
        batch = batch.take(pc.sort_indices(batch["window"]))
    for index, end, size in zip(indexes.tolist(), np.cumsum(sizes).tolist(), sizes.tolist(), strict=True):
        yield index, batch.slice(end - size, size)
