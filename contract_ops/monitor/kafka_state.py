"""A run reads only a topic's new messages. Add what its results need of those before them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime

from contract_ops.common.formatting import listed
from contract_ops.model.measurements import Arrival, Measurements, Offsets, TableMeasurements
from contract_ops.model.results import Result
from contract_ops.rules.rule import Method, Rule


def reached(tables: Measurements) -> dict[str, Offsets]:
    """By object, for those that were read to the end."""
    read = {name: each.progress for name, each in tables.items() if isinstance(each, TableMeasurements)}
    return {name: progress.reached for name, progress in read.items() if progress}


def promises_on_topics(rules: Sequence[Rule], tables: Measurements) -> list[Rule]:
    topics = reached(tables)
    return [rule for rule in rules if rule.method is Method.CLOCK and rule.table and rule.table.name in topics]


def carry_arrivals(tables: Measurements, earlier: Mapping[str, datetime | None]) -> None:
    """A quiet topic grows stale from its newest row, in whichever run that was read. `earlier` is by rule id."""
    for table in (each for each in tables.values() if isinstance(each, TableMeasurements)):
        for rule, newest in earlier.items():
            if newest and isinstance(arrival := table.outcomes.get((rule, None)), Arrival):
                table.outcomes[rule, None] = replace(arrival, newest=max(newest, arrival.newest or newest))


def with_gaps(result: Result, measured: TableMeasurements) -> Result:
    if result.rule != "source" or not (measured.progress and measured.progress.gaps):
        return result
    message = f"{result.message}, but {listed(measured.progress.gaps, 3)}"
    return replace(result, status="fail", severity="warning", message=message, expected="every message judged")
