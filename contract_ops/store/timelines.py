"""Read the whole history of many contracts at once, as arrays, in a fixed number of queries."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa

from contract_ops.model.metrics import BUILT_IN_METRICS, Series
from contract_ops.model.profiles import FloatArray
from contract_ops.model.results import HistoryKey, Segment
from contract_ops.model.timelines import ContractTimelines, Points
from contract_ops.store import drift_events, reports, result_series
from contract_ops.store.field_metrics import RANGE_COLUMNS
from contract_ops.store.key_columns import history_key_from_row
from contract_ops.store.metrics import KNOWN_AT
from contract_ops.store.transaction import Transaction, from_stored, in_stored_values

_Group = tuple[dict[str, Any], dict[str, FloatArray]]  # what its rows have in common, and their columns of numbers

_WINDOW_OR_RUN = "coalesce(window_start, as_of)"


def load(
    db: Transaction, rule_ids: Mapping[HistoryKey, Collection[str]], as_of: datetime | None
) -> dict[HistoryKey, ContractTimelines]:
    """Return each of these histories' metrics and drift events up to `as_of`, and the results of the named rules."""
    of_contracts = in_stored_values("contract", {history_key.contract for history_key in rule_ids})
    known, parameters = (f"{of_contracts} AND {KNOWN_AT}", (as_of, as_of)) if as_of else (of_contracts, ())
    metrics: defaultdict[tuple[HistoryKey, bool], dict[Series, Points]] = defaultdict(dict)
    for read in (_read_built_in_metrics, _read_declared_metrics):
        for group, series, points in read(db, known, parameters):
            metrics[history_key_from_row(group), group["windowed"]][series] = points
    rules = _load_rule_results(db, of_contracts, rule_ids, as_of or reports.END_OF_TIME)
    events = drift_events.load(db, of_contracts, as_of)
    return {
        history_key: ContractTimelines(
            window_metrics=metrics[history_key, True],
            batch_metrics=metrics[history_key, False],
            rules=rules[history_key],
            drift_events=events[history_key],
        )
        for history_key in rule_ids
    }


def _read_built_in_metrics(
    db: Transaction, condition: str, parameters: Sequence[object]
) -> Iterator[tuple[dict[str, Any], Series, Points]]:
    """Yield each built-in series that has a value. Its table has an eighth of the rows of the `metrics` view."""
    numbers = {name: f'"{name}"' for name in (*BUILT_IN_METRICS, *RANGE_COLUMNS)}
    source = f"(SELECT *, window_start IS NOT NULL AS windowed FROM field_metrics WHERE {condition})"
    for group, columns in _read_groups(
        db, source, parameters, ("object", "field", "windowed"), _WINDOW_OR_RUN, numbers
    ):
        for metric in BUILT_IN_METRICS:
            if metric in columns:
                low, high = columns.get(f"{metric}_low"), columns.get(f"{metric}_high")
                series = Series(group["object"], group["field"], metric, None)
                yield group, series, Points(columns["time"], columns[metric], low, high)


def _read_declared_metrics(
    db: Transaction, condition: str, parameters: Sequence[object]
) -> Iterator[tuple[dict[str, Any], Series, Points]]:
    """Yield the series of each declared metric, in each of its segments."""
    numbers = {"value": "value", "low": "value_low", "high": "value_high"}
    source = f"(SELECT *, window_start IS NOT NULL AS windowed FROM rule_metrics WHERE {condition})"
    keys = ("object", "metric", "segment_field", "segment_value", "windowed")
    for group, columns in _read_groups(db, source, parameters, keys, _WINDOW_OR_RUN, numbers):
        segment = Segment(group["segment_field"], group["segment_value"]) if group["segment_field"] else None
        points = Points(columns["time"], columns["value"], columns.get("low"), columns.get("high"))
        yield group, Series(group["object"], None, group["metric"], segment), points


def _load_rule_results(
    db: Transaction, of_contracts: str, rule_ids: Mapping[HistoryKey, Collection[str]], as_of: datetime
) -> defaultdict[HistoryKey, dict[str, Points]]:
    """Return the results of the named rules, by history and rule id."""
    series: defaultdict[HistoryKey, dict[str, Points]] = defaultdict(dict)
    pairs = sorted({(history_key.contract, rule_id) for history_key, ids in rule_ids.items() for rule_id in ids})
    if not pairs:
        return series
    # The list of ids alone lets the database drop most results before it joins them.
    source = f"""(SELECT * FROM ({result_series.select_own_results(f"{of_contracts} AND as_of <= ?")}) AS own
                  WHERE {in_stored_values("id", {rule_id for _, rule_id in pairs})}
                    AND (contract, id) IN (SELECT * FROM (VALUES {", ".join(["(?, ?)"] * len(pairs))}) AS wanted))"""
    parameters = [as_of, *(name for pair in pairs for name in pair)]
    time = "CASE WHEN windowed AND window_start IS NOT NULL THEN window_start ELSE as_of END"
    numbers = {"value": "value", "failed": "CASE WHEN status = 'pass' THEN 0 ELSE 1 END"}
    for group, columns in _read_groups(db, source, parameters, ("id",), time, numbers):
        values = columns.get("value", np.full_like(columns["time"], np.nan))
        series[history_key_from_row(group)][group["id"]] = Points(columns["time"], values, failed=columns["failed"])
    return series


def _read_groups(
    db: Transaction,
    source: str,
    parameters: Sequence[object],
    keys: Sequence[str],
    time: str,
    numbers: Mapping[str, str],
) -> Iterator[_Group]:
    """Yield the rows of a subquery in groups, by history and by the columns `keys`.

    A group has the array "time", in order, and one for each of the SQL expressions `numbers` that is not always null.
    Arrow groups the rows, which is several times quicker than to have the database sort them.
    """
    keys = ["contract", "major", "server", *keys]
    numbers = {"time": f"floor(extract(epoch FROM {time}))", **numbers}
    selected = [*keys, *(f'CAST({expression} AS DOUBLE PRECISION) AS "{name}"' for name, expression in numbers.items())]
    batches = db.query_batches(f"SELECT {', '.join(selected)} FROM {source} AS source", *parameters)
    table: pa.Table = batches.read_all()
    if not table.num_rows:
        return
    row_numbers = table.select(keys).append_column("row", pa.array(np.arange(table.num_rows)))
    groups = row_numbers.group_by(keys, use_threads=False).aggregate([("row", "list")])
    row_lists = groups["row_list"].combine_chunks()
    bounds = row_lists.offsets.to_numpy()
    times = table["time"].to_numpy()
    order = np.concatenate(
        [rows[np.argsort(times[rows], kind="stable")] for rows in np.split(row_lists.values.to_numpy(), bounds[1:-1])]
    )
    columns = {name: table[name].to_numpy().take(order) for name in numbers}
    is_empty = {name: np.logical_and.reduceat(np.isnan(column), bounds[:-1]) for name, column in columns.items()}
    for index, group in enumerate(groups.select(keys).to_pylist()):
        rows = slice(bounds[index], bounds[index + 1])
        common = {name: from_stored(value) for name, value in group.items()}
        yield common, {name: column[rows] for name, column in columns.items() if not is_empty[name][index]}
