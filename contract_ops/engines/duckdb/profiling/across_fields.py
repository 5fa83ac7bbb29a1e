"""Count what concerns several fields of a row at once: segments, and the sample in which relations are looked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from contract_ops.contracts.model import NUMERIC_TYPES, TEMPORAL_TYPES, Field, FieldPath, Table
from contract_ops.contracts.segments import AUTOMATIC_SEGMENT_TYPES, explain_unfit_segment_field, is_declared_unique
from contract_ops.engines.duckdb.arrow_numpy import to_numpy
from contract_ops.engines.duckdb.profiling.columns import Column
from contract_ops.engines.duckdb.profiling.relation_search import find_relations
from contract_ops.engines.duckdb.profiling.row_sample import RowSample
from contract_ops.engines.duckdb.profiling.segment_counts import (
    MAX_SEGMENTED_FIELDS,
    SegmentAccumulator,
    build_grids,
    weigh_rows,
)
from contract_ops.model.relations import Relations
from contract_ops.model.segments import SegmentProfile

MAX_SEGMENT_CANDIDATES = 8  # label fields that are tried, of which identifiers and free text soon drop out
MAX_AUTOMATIC_SEGMENTATIONS = 4
MAX_SAMPLED_FIELDS = 64


def choose_segment_fields(table: Table, profiled: Sequence[FieldPath]) -> list[FieldPath]:
    """Return the fields whose labels may divide the rows into segments: those of `segmentBy`, or else likely ones.

    A classified field is never among them, as a segment is named by its label.
    """
    if not table.drift:
        return []
    if table.drift.segment_by is None:
        candidates = [path for path in profiled if _is_likely_segment_field(path[-1], table)]
        candidates.sort(key=lambda path: path[-1].enum is None)
        candidates = candidates[:MAX_SEGMENT_CANDIDATES]
    else:
        candidates = [path for name in table.drift.segment_by if (path := table.find(name))]
    return [path for path in candidates if not explain_unfit_segment_field(path)]


def _is_likely_segment_field(field: Field, table: Table) -> bool:
    """Return whether a field holds labels, and the contract does not say that each row has its own."""
    is_identifier = is_declared_unique(field, table) or field.options.get("format") in ("uuid", "email", "uri")
    return field.type in AUTOMATIC_SEGMENT_TYPES and not is_identifier and not field.classified


class SegmentColumn(NamedTuple):
    """The column of a batch that holds a segment field's labels."""

    name: str
    is_private: bool  # whether the contract shows no values, so that its labels are stored as hashes


class AcrossFieldsAccumulator:
    """The running segment counts and the row sample of one window."""

    def __init__(
        self, fields: Mapping[int, Field], segment_columns: Mapping[str, SegmentColumn], is_declared: bool
    ) -> None:
        """`fields` have one value in each row, and are given by their number among a batch's columns.

        `segment_columns` are by the path of their field.
        """
        self._segment_columns = segment_columns
        self._is_declared = is_declared
        self._segments = {path: SegmentAccumulator(is_declared) for path in segment_columns}
        amounts_first = sorted(fields.items(), key=lambda item: item[1].type not in NUMERIC_TYPES)
        self._segmented_fields = dict(amounts_first[:MAX_SEGMENTED_FIELDS])
        related = [item for item in fields.items() if _may_be_related(item[1])]
        self._sampled_fields = dict(related[:MAX_SAMPLED_FIELDS])
        self._sample = RowSample(len(self._sampled_fields))

    def add(self, batch: Mapping[str, Column]) -> None:
        """Count a batch of the window's rows."""
        self._add_to_segments(batch)
        if len(self._sampled_fields) > 1:
            hashes = to_numpy(batch["hash"].values, np.uint64)
            chosen = self._sample.choose(hashes)
            self._sample.add(hashes[chosen], [batch[f"value{index}"].numbers[chosen] for index in self._sampled_fields])

    def merge(self, other: AcrossFieldsAccumulator) -> None:
        """Add what another accumulator has counted of the same window."""
        for path, accumulator in self._segments.items():
            accumulator.merge(other._segments[path])
        self._sample.merge(other._sample)

    def finish_segments(self) -> dict[str, SegmentProfile]:
        """Return the profile of each segment field's segments. Of those that were not declared, a few are kept."""
        profiles: dict[str, SegmentProfile] = {}
        for path, accumulator in self._segments.items():
            other_fields = [field for field in self._segmented_fields.values() if field.path != path]
            profile = accumulator.finish(other_fields, self._segment_columns[path].is_private)
            if profile and (self._is_declared or len(profiles) < MAX_AUTOMATIC_SEGMENTATIONS):
                profiles[path] = profile
        return profiles

    def finish_relations(self) -> Relations:
        """Return the relations that hold in the sampled rows."""
        columns = list(zip(self._sampled_fields.values(), self._sample.values, strict=True))
        numbers = {field.path: values for field, values in columns if field.type in NUMERIC_TYPES}
        times = {field.path: values for field, values in columns if field.type in TEMPORAL_TYPES}
        return find_relations(numbers, times)

    def _add_to_segments(self, batch: Mapping[str, Column]) -> None:
        """Add a batch to the counts of each segment field that still has few enough labels."""
        grids = build_grids(
            (batch[column.name], self._segments[path]) for path, column in self._segment_columns.items()
        )
        for index, field in self._segmented_fields.items() if grids else ():
            numbers = batch[f"value{index}"] if field.type in NUMERIC_TYPES else None
            weights = weigh_rows(field.path, batch[f"null{index}"].flags, numbers)
            for grid in grids:
                grid.add(weights)


def _may_be_related(field: Field) -> bool:
    """Return whether a field is a number or a time, and no key, which is not computed from other columns."""
    return field.type in TEMPORAL_TYPES or (field.type in NUMERIC_TYPES and field.key_position is None)
