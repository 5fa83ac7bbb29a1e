"""Carry a batch's decimal mark and its order of day and month over to the replay of its dead letters.

Where the contract declares neither, they are inferred from the data. The few rows that are replayed may give no
evidence, or the opposite evidence, so each dead letter records what its whole batch showed.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from contract_ops.boundary.batch import Batch
from contract_ops.contracts.model import NUMERIC_TYPES, ReaderOptions
from contract_ops.engines.duckdb.relation import ROW
from contract_ops.sources.model import ColumnForm

# The first rows are examined as well as the rejected ones, as a corrected value will be written like the good ones.
_SAMPLED_ROWS = 1000
_FIRST_NUMBER_OF_DATE = r"^\s*([0-9]{1,2})[./-][0-9]{1,2}[./-]"


class _Evidence(NamedTuple):
    """A value of a reader setting, with SQL that is true for a cell that only this value explains."""

    setting: str
    value: object
    predicate: str


def detect(batch: Batch) -> str | None:
    """Return the reader settings that a batch shows, as JSON with the keys of a server's `reader`.

    A setting on which the columns disagree is left out. Returns None if no setting is left, if no row was rejected, or
    if every column has a type of its own and so nothing was parsed.
    """
    if not batch.rejected_count or not _has_parsed_columns(batch):
        return None
    candidates = list(_candidate_evidence(batch))
    if not candidates:
        return None
    values_by_setting = _observed_values(batch, candidates)
    settings = {setting: values.pop() for setting, values in values_by_setting.items() if len(values) == 1}
    return json.dumps(settings) if settings else None


def for_replay(declared: ReaderOptions, detected_json: str | None) -> ReaderOptions:
    """Return the options for reading dead letters back: the declared ones, completed by those from `detect`.

    The file that a replay reads is always UTF-8, with its header first. It is tab-separated, as a tab hints at no
    decimal mark.
    """
    detected = json.loads(detected_json or "{}")
    day_first = detected.get("dayFirst") if declared.day_first is None else declared.day_first
    decimal = declared.decimal or detected.get("decimal")
    return replace(declared, delimiter="\t", encoding="utf-8", header=1, decimal=decimal, day_first=day_first)


def _has_parsed_columns(batch: Batch) -> bool:
    """Return whether any column of the batch is parsed from text."""
    return any(column.form is not ColumnForm.NATIVE for part in batch.relation.source.parts for column in part.columns)


def _observed_values(batch: Batch, candidates: list[_Evidence]) -> dict[str, set[object]]:
    """Return, for each setting, the values for which a sampled or rejected row gives evidence."""
    aggregates = ", ".join(f"bool_or({evidence.predicate})" for evidence in candidates)
    is_examined = f"{ROW} <= {_SAMPLED_ROWS} OR {batch.row_filter.bad_row_predicate()}"
    flags = batch.connection.execute(f"SELECT {aggregates} FROM {batch.relation.sql} WHERE {is_examined}").fetchall()[0]
    values_by_setting: dict[str, set[object]] = {evidence.setting: set() for evidence in candidates}
    for evidence, was_seen in zip(candidates, flags, strict=True):
        if was_seen:
            values_by_setting[evidence.setting].add(evidence.value)
    return values_by_setting


def _candidate_evidence(batch: Batch) -> Iterator[_Evidence]:
    """Yield the evidence to look for in each number column, and in each date column with no declared format."""
    for field in batch.table.fields:
        cell = batch.relation.locate((field,)).cell
        if field.type in NUMERIC_TYPES:
            yield from _decimal_mark_evidence(cell.raw, cell.value)
        elif field.type in ("date", "timestamp") and "format" not in field.options:
            yield from _date_order_evidence(cell.raw, cell.value)


def _decimal_mark_evidence(text_sql: str, value_sql: str) -> Iterator[_Evidence]:
    """Yield the evidence for a decimal point and for a decimal comma: only that mark gives the parsed number."""

    def matches_value(decimal_mark: str, group_mark: str) -> str:
        number = f"try_cast(translate({text_sql}, '{decimal_mark}{group_mark}', '.') AS DOUBLE)"
        return f"coalesce(CAST({value_sql} AS DOUBLE) = {number}, FALSE)"

    with_point = matches_value(".", ",")
    with_comma = matches_value(",", ".")
    yield _Evidence("decimal", ".", f"{with_point} AND NOT {with_comma}")
    yield _Evidence("decimal", ",", f"{with_comma} AND NOT {with_point}")


def _date_order_evidence(text_sql: str, value_sql: str) -> Iterator[_Evidence]:
    """Yield the evidence for day first and for month first: the text starts with that part of the parsed date."""
    first_number = f"try_cast(regexp_extract({text_sql}, '{_FIRST_NUMBER_OF_DATE}', 1) AS INTEGER)"
    is_day = f"{first_number} = day({value_sql})"
    is_month = f"{first_number} = month({value_sql})"
    yield _Evidence("dayFirst", True, f"{is_day} AND NOT {is_month}")
    yield _Evidence("dayFirst", False, f"{is_month} AND NOT {is_day}")
