"""Translate an asset's Dagster partitions into periods and labels, and refuse those that a server cannot tell apart."""

from __future__ import annotations

from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import dagster as dg

from contract_ops.contracts.model import Contract
from contract_ops.engines.data_location import DataLocation
from contract_ops.model.results import Window
from contract_ops.monitor.partitions.model import Partition, PartitionSet
from contract_ops.orchestration import dagster_internals
from contract_ops.orchestration.dagster_internals import Partitions, StepContext
from contract_ops.rules.windows import midnight_of

OTHER_WAYS = "pass read='value' to check the asset's value, or read='table' to check the whole table each time"


def explain_unmappable(
    contract: Contract, server_name: str | None, definition: Partitions, other_ways: str
) -> str | None:
    """Return why a partition's rows cannot be found on the contract's server, with the remedy, or None if they can."""
    by_time = _list_time_dimensions(definition)
    if len(by_time) != 1:
        problem = "have two time dimensions" if by_time else "are not by time"
        return f"its partitions {problem}, so their rows cannot be found on the server; {other_ways}"
    if DataLocation.for_contract(contract, server_name).is_topic:
        return f"a topic is read by offset, and not by time; {other_ways}"
    if not contract.window:
        return (
            "the contract has no window, so nothing says which rows are in a partition; "
            f"give it the custom property 'window' with the time column, or {other_ways}"
        )
    (times,) = by_time.values()
    dates = [column for column in contract.window.columns if column.field.type == "date"]
    if dates and not dagster_internals.begins_at_midnight(times):
        return (
            f"its partitions do not all begin at midnight, and '{dates[0]}' is a date; "
            f"partition by whole days, put the window on a timestamp, or {other_ways}"
        )
    if dates and len(dates) < len(contract.window.columns) and times.timezone != contract.window.timezone:
        return (
            f"its days begin in {times.timezone}, and those of '{dates[0]}' in {contract.window.timezone}; "
            "give the partitions and the contract's window the same timezone"
        )
    return None


def read_partitions(context: StepContext, contract: Contract, definition: Partitions) -> PartitionSet:
    """Return the partitions that a run is for, which are one or a range."""
    keys_by_partition = dagster_internals.list_run_partitions(context, definition)
    by_time = _list_time_dimensions(definition)
    time_name = next(iter(by_time)) if len(by_time) == 1 else None
    partitions = []
    for key, by_dimension in keys_by_partition.items():
        period = None if time_name is None else _to_period(contract, by_time[time_name], by_dimension[time_name])
        label = "|".join(part for name, part in by_dimension.items() if name != time_name)
        partitions.append(Partition(str(key), period, label or None))
    if time_name is None:
        return PartitionSet(partitions)
    other_labels = {}
    for name, dimension in dagster_internals.list_dimensions(definition).items():
        if name != time_name:
            written = {by_dimension[name] for by_dimension in keys_by_partition.values()}
            labels = dimension.get_partition_keys(dynamic_partitions_store=context.instance)
            other_labels[name] = [label for label in labels if label not in written]
    return PartitionSet(sorted(partitions, key=lambda partition: (partition.period, partition.key)), other_labels)


def _list_time_dimensions(definition: Partitions) -> dict[str, dg.TimeWindowPartitionsDefinition]:
    """Return the dimensions that are by time, by name."""
    dimensions = dagster_internals.list_dimensions(definition).items()
    return {name: found for name, found in dimensions if isinstance(found, dg.TimeWindowPartitionsDefinition)}


def _to_period(contract: Contract, times: dg.TimeWindowPartitionsDefinition, key: str) -> Window:
    """Return a time partition's period. A date has no zone, so whole days stand for the rows that have those dates."""
    edges = dagster_internals.time_edges_of(times, key)
    spec = contract.window
    has_only_dates = spec is not None and all(column.field.type == "date" for column in spec.columns)
    if spec and has_only_dates and all(edge.time() == time() for edge in edges):
        return Window(*(midnight_of(edge.date(), ZoneInfo(spec.timezone)) for edge in edges))
    return Window(*(datetime.fromtimestamp(edge.timestamp(), UTC) for edge in edges))
