"""A run reads only a topic's new messages. Add what its results need of those before them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from contract_ops.common.formatting import join_limited
from contract_ops.model.measurements import FreshnessMetric, Measurements, Offsets, TableMeasurements
from contract_ops.model.results import Result
from contract_ops.rules.rule import MeasureKind, Rule


def end_offsets(tables: Measurements) -> dict[str, Offsets]:
    """By object, for those that were read to the end."""
    read = {name: each.topic_progress for name, each in tables.items() if isinstance(each, TableMeasurements)}
    return {name: progress.next_offsets for name, progress in read.items() if progress}


def select_topic_freshness_rules(rules: Sequence[Rule], tables: Measurements) -> list[Rule]:
    topics = end_offsets(tables)
    return [rule for rule in rules if rule.kind is MeasureKind.FRESHNESS and rule.table and rule.table.name in topics]


def carry_over_freshness(tables: Measurements, earlier: Mapping[str, datetime | None]) -> None:
    """A quiet topic grows stale from its newest row, in whichever run that was read. `earlier` is by rule id."""
    for table in (each for each in tables.values() if isinstance(each, TableMeasurements)):
        for rule, newest in earlier.items():
            if newest and isinstance(arrival := table.measurements.get((rule, None)), FreshnessMetric):
                table.measurements[rule, None] = replace(arrival, newest=max(newest, arrival.newest or newest))


def flag_offset_gaps(result: Result, measured: TableMeasurements) -> Result:
    if result.rule != "source" or not (measured.topic_progress and measured.topic_progress.gaps):
        return result
    message = f"{result.message}, but {join_limited(measured.topic_progress.gaps, 3)}"
    return replace(result, status="fail", severity="warning", message=message, expected="every message judged")
