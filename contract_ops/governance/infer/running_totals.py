"""Find the numbers that rise without end: counters, and running totals of the whole table or of each label."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from contract_ops.contracts.model import NUMERIC_TYPES, Field, FieldPath
from contract_ops.engines.duckdb.relation import WINDOW
from contract_ops.governance.infer.keys import is_named_like_identifier
from contract_ops.governance.infer.names import has_word
from contract_ops.governance.infer.observed_data import ObservedData

_RUNNING_TOTAL_WORDS = "cum|cumul.*|cumsum|accumulated|running|lifetime|[ymq]td|odometer|counter|seq|sequence"
_MIN_RISES = 6
_MIN_RISING_SHARE = 0.9  # of the changes from window to window, which leaves room for corrections and resets
_MAX_IDENTIFIER_GROUPINGS = 3  # each costs a query


def find_running_totals(data: ObservedData, labels: Sequence[FieldPath]) -> dict[Field, str]:
    """Return the evidence for each number that is a running total or a counter. `labels` may each have their own."""
    numbers = [field for field in data.relation.table.fields if field.type in NUMERIC_TYPES]
    evidence: dict[Field, str] = {}
    for grouping in _groupings(data, labels) if data.has_windows else ():
        remaining = [field for field in numbers if field not in evidence and (field,) not in grouping]
        within = f" within each {' and '.join(path[-1].path for path in grouping)}" if grouping else ""
        for field, (rises, changes) in _count_rises(data, remaining, grouping).items():
            if rises >= max(_MIN_RISES, _MIN_RISING_SHARE * changes):
                evidence[field] = f"it rose in {rises:,} of its {changes:,} changes between windows{within}"
    named = {field: "it is named like a running total" for field in numbers if has_word(field, _RUNNING_TOTAL_WORDS)}
    return named | evidence


def _groupings(data: ObservedData, labels: Sequence[FieldPath]) -> Iterator[Sequence[FieldPath]]:
    """Yield the sets of fields within which a total may run: none, each label or identifier, and all the labels."""
    identifiers = [
        (field,)
        for field in data.relation.table.fields
        if field.type in ("string", "integer") and is_named_like_identifier(field) and (field,) not in labels
    ]
    yield ()
    for path in (*labels, *identifiers[:_MAX_IDENTIFIER_GROUPINGS]):
        yield (path,)
    if len(labels) > 1:
        yield labels


def _count_rises(
    data: ObservedData, numbers: Sequence[Field], grouping: Sequence[FieldPath]
) -> dict[Field, tuple[int, int]]:
    """Return how often each number's largest value in a group rose from one window to the next, and changed at all."""
    if not numbers:
        return {}
    group = f"hash({', '.join(data.relation.locate(path).cell.value for path in grouping) or 0})"
    indexes = range(len(numbers))
    peaks = ", ".join(f"max(CAST({data.value_sql(numbers[i])} AS DOUBLE)) AS peak{i}" for i in indexes)
    by_window = f"SELECT {group} AS label, {WINDOW} AS position, {peaks} FROM {data.recent_rows} GROUP BY 1, 2"
    steps = ", ".join(f"peak{i} - lag(peak{i}) OVER history AS step{i}" for i in indexes)
    rows = f"(SELECT {steps} FROM ({by_window}) WINDOW history AS (PARTITION BY label ORDER BY position))"
    counts = (f"[count(*) FILTER (step{i} > 0), count(*) FILTER (step{i} <> 0)]" for i in indexes)
    return dict(zip(numbers, map(tuple, data.aggregate(*counts, rows=rows)), strict=True))
