"""Carry state from one run on a Kafka topic to the next, since each run reads only the topic's new messages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from contract_ops.common.formatting import join_limited
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.model.measurements import FreshnessMetric, Measurements, Offsets, TableMeasurements
from contract_ops.model.results import Result
from contract_ops.rules.rule import Rule

MAX_GAPS_SHOWN = 3


def end_offsets(measurements: Measurements) -> dict[str, Offsets]:
    """Return the offsets at which the next run starts, by object, for the topics that were read to the end."""
    return {
        object_name: measured.topic_progress.next_offsets
        for object_name, measured in measurements.items()
        if isinstance(measured, TableMeasurements) and measured.topic_progress
    }


def select_topic_freshness_rules(rules: Sequence[Rule], measurements: Measurements) -> list[Rule]:
    """Return the freshness rules of the objects that were read from a topic."""
    topic_objects = end_offsets(measurements).keys()
    return [
        rule for rule in rules if rule.kind is MeasureKind.FRESHNESS and rule.table and rule.table.name in topic_objects
    ]


def carry_over_freshness(measurements: Measurements, newest_row_times: Mapping[str, datetime | None]) -> None:
    """Update the freshness metrics in place with the newest row times that earlier runs saw, given by rule id.

    A quiet topic then grows stale from its newest row, whichever run read that row.
    """
    for measured in measurements.values():
        if not isinstance(measured, TableMeasurements):
            continue
        for rule_id, earlier_time in newest_row_times.items():
            metric = measured.measurements.get((rule_id, None))
            if earlier_time and isinstance(metric, FreshnessMetric):
                newest = max(earlier_time, metric.newest or earlier_time)
                measured.measurements[rule_id, None] = replace(metric, newest=newest)


def flag_offset_gaps(result: Result, measured: TableMeasurements) -> Result:
    """Return a `source` result as a warning if some of the topic's messages were missed, and any other unchanged."""
    if result.rule != "source" or not (measured.topic_progress and measured.topic_progress.gaps):
        return result
    message = f"{result.message}, but {join_limited(measured.topic_progress.gaps, MAX_GAPS_SHOWN)}"
    return replace(result, status="fail", severity="warning", message=message, expected="every message judged")
