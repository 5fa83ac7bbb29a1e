"""Convert a report and its results to and from rows of the tables `reports` and `verdicts`."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from contract_ops.model.results import (
    UNREPAIRED,
    WORST_FIRST,
    Health,
    Period,
    Report,
    Result,
    Sample,
    Segment,
    Unchecked,
    Window,
)

# The fields of `Result` that are stored as they are, in columns of the same names.
_VERBATIM_FIELDS = (
    "id object field rule status severity rows message expected cause runbook windowed planned_id".split()
)


def report_to_row(report: Report) -> dict[str, Any]:
    """Return the columns of `reports` that hold a report's own fields."""
    return {
        "version": report.version,
        "as_of": report.as_of,
        "status": report.status,
        "window_start": report.window.start if report.window else None,
        "window_end": report.window.end if report.window else None,
        "coverage": _encode_coverage(report),
        "window_status": _worst_own_health(report, windowed=True),
        "dataset_status": _worst_own_health(report, windowed=False),
    }


def report_from_row(row: dict[str, Any], results: Sequence[Result]) -> Report:
    """Return the report that a row of `reports` holds."""
    report = Report(
        contract=row["contract"],
        version=row["version"],
        server=row["server"] or None,
        as_of=row["as_of"],
        window=Window(row["window_start"], row["window_end"]) if row["window_start"] else None,
        covers=Period(row["window_start"], row["window_end"]),
        results=tuple(results),
    )
    if row["coverage"] is None:
        return report
    covers, unchecked = json.loads(row["coverage"])
    times = (time and datetime.fromisoformat(time) for time in (covers["start"], covers["end"]))
    return replace(report, covers=Period(*times), unchecked=tuple(Unchecked(**rows) for rows in unchecked))


def results_to_rows(report: Report) -> Iterator[dict[str, Any]]:
    """Yield the rows of `verdicts` for a report's results, without the report's id and their ordinals."""
    for result in report.results:
        if result.window_result:
            yield result_to_row(result.window_result) | {"combined": False}
        yield result_to_row(result) | {"combined": result.window_result is not None or result.rule == UNREPAIRED}


def result_to_row(result: Result) -> dict[str, Any]:
    """Return the columns of `verdicts` that hold a result's own fields."""
    return {
        **{name: getattr(result, name) for name in _VERBATIM_FIELDS},
        "value": None if result.value is None else float(result.value),
        "estimate": None if result.estimate is None else float(result.estimate),
        "samples": json.dumps([asdict(sample) for sample in result.samples]) if result.samples else None,
        "figures": json.dumps(result.figures) if result.figures else None,
        "segment_field": result.segment and result.segment.field,
        "segment_value": result.segment and result.segment.value,
        "segment_share": result.segment and result.segment.share,
    }


def result_from_row(row: dict[str, Any]) -> Result:
    """Return the result that a row of `verdicts` holds. A value that is a whole number comes back as an int."""
    value = row["value"]
    segment = Segment(row["segment_field"], row["segment_value"], share=row["segment_share"])
    return Result(
        **{name: row[name] for name in _VERBATIM_FIELDS},
        value=int(value) if value is not None and value.is_integer() else value,
        estimate=row["estimate"],
        segment=segment if segment.field else None,
        figures=json.loads(row["figures"]) if row["figures"] else {},
        samples=tuple(Sample(**sample) for sample in json.loads(row["samples"])) if row["samples"] else (),
    )


def _encode_coverage(report: Report) -> str | None:
    """Return what a report covers as JSON, or None if that is just its window, or the whole of data without one."""
    own_window = Period(report.window.start, report.window.end) if report.window else Period()
    if report.covers == own_window and not report.unchecked:
        return None
    return json.dumps([report.covers.to_dict(), [asdict(unchecked) for unchecked in report.unchecked]])


def _worst_own_health(report: Report, windowed: bool) -> Health | None:
    """Return the worst health among a report's own results on its window, or on the dataset. None is a pass."""
    own_results = (result.window_result or result for result in report.results if result.rule != UNREPAIRED)
    healths = {result.health for result in own_results if result.windowed == windowed} - {"pass"}
    return min(healths, key=WORST_FIRST.index, default=None)
