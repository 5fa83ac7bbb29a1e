"""Profile every window of a table in one streamed scan."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow.compute as pc

from contract_ops import sql
from contract_ops.contracts.model import NESTED, NUMERIC, TEMPORAL, Chain, Contract, Field, chains
from contract_ops.engine.relation import WINDOW, Relation
from contract_ops.engine.tallies import Grouping, LabelTally, NullTally, NumberTally, TimeTally
from contract_ops.measurements import Slot
from contract_ops.profiles import FieldProfile, Kind, Profile
from contract_ops.rules.rule import Method, Rule

_BATCH_CELLS = 8_000_000
_TALLIES: dict[Kind, type[NumberTally | LabelTally | NullTally]] = {
    "number": NumberTally,
    "time": TimeTally,
    "label": LabelTally,
    "nested": NullTally,
}


def _kind(field: Field) -> Kind:
    return (
        "number"
        if field.type in NUMERIC
        else "time"
        if field.type in TEMPORAL
        else "nested"
        if field.type in NESTED
        else "label"
    )


@dataclass
class _WindowTally:
    fields: list[Field]
    hash_segments: bool
    hashes: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.tallies = [_TALLIES[_kind(each)]() for each in self.fields]
        self.sizes = np.zeros((len(self.fields), 2), dtype=np.int64)  # cells, and null cells

    def add(self, batch: Any) -> None:
        self.hashes.append(batch["hash"].to_numpy())
        groupings = {
            name: Grouping.of(batch[name], hashed=name == "segments" and self.hash_segments)
            for name in ("segments", "by_hour")
            if name in batch.schema.names
        }
        for index, tally in enumerate(self.tallies):
            values, nulls = batch[f"value{index}"], batch[f"null{index}"]
            in_array = hasattr(values, "flatten")
            if in_array:
                values, nulls = values.flatten(), nulls.flatten()
            self.sizes[index] += (len(nulls) - nulls.null_count, nulls.true_count)
            tally.add(values, {} if in_array else groupings)

    def finish(self, clock: Chain | None) -> Profile:
        hashes = np.concatenate([np.empty(0, np.uint64), *self.hashes])
        hashes.sort()
        profiles = {}
        for each, tally, (rows, nulls) in zip(self.fields, self.tallies, self.sizes.tolist(), strict=True):
            blank = FieldProfile(
                kind=_kind(each), rows=rows, nulls=nulls, count=0, unit=each.unit, blurred=each.classified
            )
            profiles[each.path] = tally.finish(blank)
        repeats = int(np.count_nonzero(hashes[1:] == hashes[:-1]))
        digest = hashlib.sha256(hashes.data).hexdigest()[:32]
        return Profile(
            rows=len(hashes), repeats=repeats, digest=digest, fields=profiles, clock=clock[0].path if clock else None
        )


def profile(relation: Relation, contract: Contract, rules: Sequence[Rule]) -> dict[Slot, Profile]:
    table, shape = relation.table, relation.shape
    tested = {rule.field for rule in rules if rule.method is Method.PROFILE}
    profiled = [
        chain
        for chain in chains(table.fields)
        if (chain[-1] in tested or (table.drift and chain[-1].drift))
        and not any(each.derived or shape.lacks(each) or shape.fields[each].ambiguity for each in chain)
    ]
    segment = table.find(table.drift.segment_by) if table.drift and table.drift.segment_by else None
    slots: Sequence[Slot] = relation.windows or [None]
    clock = next((chain for chain in profiled if len(chain) == 1 and chain[0].type == "timestamp"), None)
    tallies = [_WindowTally([chain[-1] for chain in profiled], bool(segment and segment[-1].secret)) for _ in slots]
    query = f"""SELECT {", ".join(_columns(relation, contract, profiled, segment, clock))}
                FROM {relation.sql} WHERE {WINDOW} BETWEEN 0 AND {len(slots) - 1}"""
    for batch in relation.connection.sql(query).to_arrow_reader(max(_BATCH_CELLS // (len(profiled) + 4), 2048)):
        for index, rows in _by_window(batch):
            tallies[index].add(rows)
    return {slot: tally.finish(clock) for slot, tally in zip(slots, tallies, strict=True)}


def _columns(
    relation: Relation, contract: Contract, profiled: list[Chain], segment: Chain | None, clock: Chain | None
) -> Iterator[str]:
    yield f'{WINDOW} AS "window"'
    cells = [relation.locate((each,)).cell for each in relation.table.fields]
    identity = ", ".join(f"{cell.value}, {cell.null}" for cell in cells) or "0"
    yield f"hash({identity}) AS hash"
    if segment and not (located := relation.locate(segment)).many:
        yield f"{located.cell.raw} AS segments"
    for index, chain in enumerate(profiled):
        located, each = relation.locate(chain), chain[-1]
        value = located.cell.value
        if _kind(each) == "time":
            zone = each.options.get("defaultTimezone") or (contract.window.timezone if contract.window else "UTC")
            local = each.type == "timestamp" and zone not in ("UTC", "Etc/UTC")
            value = f"epoch(timezone({sql.literal(zone)}, timezone('UTC', {value})))" if local else f"epoch({value})"
        elif _kind(each) == "label":
            value = f"CAST({value} AS VARCHAR)"
        else:
            value = (
                f"CAST({value} AS DOUBLE)"
                if _kind(each) == "number"
                else f"CASE WHEN {value} IS NOT NULL THEN TRUE END"
            )
        if chain is clock:
            yield f"CAST((floor({value} / 3600) % 24 + 24) % 24 AS INTEGER) AS by_hour"
        yield f"{located.each(value)} AS value{index}"
        yield f"{located.each(located.cell.null)} AS null{index}"


def _by_window(batch: Any) -> Iterator[tuple[int, Any]]:
    indexes, sizes = np.unique(batch["window"].to_numpy(), return_counts=True)
    if len(indexes) > 1:
        batch = batch.take(pc.sort_indices(batch["window"]))
    for index, end, size in zip(indexes.tolist(), np.cumsum(sizes).tolist(), sizes.tolist(), strict=True):
        yield index, batch.slice(end - size, size)
