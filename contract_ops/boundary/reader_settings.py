"""How a batch wrote its numbers and dates. A few of its rows, judged again alone, may show nothing or the opposite."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace

from contract_ops.boundary.batch import Batch
from contract_ops.contracts.model import NUMERIC_TYPES, ReaderOptions
from contract_ops.engines.duckdb.relation import ROW
from contract_ops.sources.model import ColumnForm

_SAMPLE = 1000  # good rows that are asked too, for the sake of values that will be mended
_LEADING = r"^\s*([0-9]{1,2})[./-][0-9]{1,2}[./-]"


def shown_by(batch: Batch) -> str | None:
    """As JSON, by the names of a server's `reader`. A setting on which the columns disagree is left out."""
    written = any(
        column.form is not ColumnForm.NATIVE for part in batch.relation.source.parts for column in part.columns
    )
    if not (batch.rejected and written and (signs := list(_signs(batch)))):
        return None
    tests = ", ".join(f"bool_or({test})" for _, _, test in signs)
    rows = f"FROM {batch.relation.sql} WHERE {ROW} <= {_SAMPLE} OR {batch.division.bad_row_predicate()}"
    seen: dict[str, set[object]] = {}
    for (setting, value, _), found in zip(
        signs, batch.connection.execute(f"SELECT {tests} {rows}").fetchall()[0], strict=True
    ):
        seen.setdefault(setting, set()).update([value] if found else [])
    settled = {setting: values.pop() for setting, values in seen.items() if len(values) == 1}
    return json.dumps(settled) if settled else None


def for_replay(declared: ReaderOptions, shown: str | None) -> ReaderOptions:
    """What the contract declares wins. The letters' own file is always UTF-8, and a tab hints at no decimal mark."""
    settled = json.loads(shown or "{}")
    day_first = settled.get("dayFirst") if declared.day_first is None else declared.day_first
    decimal = declared.decimal or settled.get("decimal")
    return replace(declared, delimiter="\t", encoding="utf-8", decimal=decimal, day_first=day_first)


def _signs(batch: Batch) -> Iterator[tuple[str, object, str]]:
    """A setting, a value of it, and SQL for a cell that only that value explains."""
    for field in batch.table.fields:
        cell = batch.relation.locate((field,)).cell
        if field.type in NUMERIC_TYPES:
            readings = (f"try_cast(translate({cell.raw}, '{marks}', '.') AS DOUBLE)" for marks in (".,", ",."))
            point, comma = (f"coalesce(CAST({cell.value} AS DOUBLE) = {each}, FALSE)" for each in readings)
            yield from (("decimal", ".", f"{point} AND NOT {comma}"), ("decimal", ",", f"{comma} AND NOT {point}"))
        elif field.type in ("date", "timestamp") and "format" not in field.options:
            first = f"try_cast(regexp_extract({cell.raw}, '{_LEADING}', 1) AS INTEGER)"
            day, month = (f"{first} = {part}({cell.value})" for part in ("day", "month"))
            yield from (("dayFirst", True, f"{day} AND NOT {month}"), ("dayFirst", False, f"{month} AND NOT {day}"))
