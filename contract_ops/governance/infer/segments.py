"""Find the label fields whose values recur, and propose those by which drift detection should divide the rows."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from contract_ops.contracts.model import Field, FieldPath, iter_field_paths
from contract_ops.contracts.segments import AUTOMATIC_SEGMENT_TYPES, has_one_value_per_row
from contract_ops.contracts.yaml_writer import CommentedValue
from contract_ops.engines.duckdb.profiling.across_fields import MAX_AUTOMATIC_SEGMENTATIONS, MAX_SEGMENT_CANDIDATES
from contract_ops.engines.duckdb.relation import WINDOW
from contract_ops.governance.infer.observed_data import ObservedData
from contract_ops.model.segments import MAX_SEGMENTS

_MIN_RECURRENCE = 2  # the windows that an average label is in, or its rows if there are no windows


@dataclass(frozen=True)
class LabelField:
    """A text or boolean field with several values, which recur."""

    path: FieldPath
    label_count: int
    most_in_a_window: int


def find_label_fields(data: ObservedData, excluded: Collection[Field]) -> list[LabelField]:
    """Return the first fields whose labels recur, with those that have few enough for segments before the others."""
    narrow: list[LabelField] = []
    wide: list[LabelField] = []
    for path in iter_field_paths(data.relation.table.fields):
        if len(narrow) == MAX_SEGMENT_CANDIDATES:
            break
        if _may_hold_labels(path) and path[0] not in excluded and (found := _measure_labels(data, path)):
            (narrow if found.most_in_a_window <= MAX_SEGMENTS else wide).append(found)
    return [*narrow, *wide][:MAX_SEGMENT_CANDIDATES]


def propose_segments(data: ObservedData, label_fields: Sequence[LabelField]) -> CommentedValue | None:
    """Return the value of `segmentBy`, or None to leave the choice to drift detection."""
    narrow = [found for found in label_fields if found.most_in_a_window <= MAX_SEGMENTS]
    chosen = narrow[:MAX_AUTOMATIC_SEGMENTATIONS]
    # Without windows, a field with too many labels here may have few enough in one batch, and be chosen then.
    may_miss_one = not data.has_windows and len(chosen) < min(len(label_fields), MAX_AUTOMATIC_SEGMENTATIONS)
    if not chosen or may_miss_one:
        return None
    counts = ", ".join(f"{found.label_count:,}" for found in chosen)
    evidence = f"{counts} labels that recur in {data.description}; each is compared with its own past"
    return CommentedValue([found.path[-1].path for found in chosen], evidence)


def _may_hold_labels(path: FieldPath) -> bool:
    """Return whether a field has one text or boolean in each row."""
    field = path[-1]
    is_binary = field.physical and "BLOB" in field.physical.kinds
    return field.type in AUTOMATIC_SEGMENT_TYPES and not is_binary and has_one_value_per_row(path)


def _measure_labels(data: ObservedData, path: FieldPath) -> LabelField | None:
    """Count a field's labels. Return None if it has only one, or if they come and go as identifiers do."""
    value = data.relation.locate(path).cell.value
    position = WINDOW if data.has_windows else "0"
    appearances = f"""(SELECT label, n, count(*) OVER (PARTITION BY position) AS labels_in_window FROM (
        SELECT {value} AS label, {position} AS position, count(*) AS n FROM {data.recent_rows}
        WHERE {value} IS NOT NULL GROUP BY ALL))"""
    recurrences = "count(*)" if data.has_windows else "sum(n)"
    label_count, recurrence_count, most_in_a_window = data.aggregate(
        "count(DISTINCT label)", recurrences, "max(labels_in_window)", rows=appearances
    )
    if label_count <= 1 or recurrence_count < _MIN_RECURRENCE * label_count:
        return None
    return LabelField(path, label_count, most_in_a_window)
