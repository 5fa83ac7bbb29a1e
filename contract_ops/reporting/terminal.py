"""Reports and health for a terminal."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from contract_ops.common.formatting import format_duration, format_time, join_limited, quote_value
from contract_ops.model.results import WORST_FIRST, HistoryKey, Report, Result, Sample, Window

_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "error": "bold magenta", "skip": "dim"}
_SHOWN_PROBLEMS = 3


def escape_control_chars(text: str) -> str:
    """Control characters from data or contracts, which a terminal would obey, are spelled out."""
    return "".join(
        character.encode("unicode_escape").decode()
        if unicodedata.category(character) in ("Cc", "Cf", "Cs")
        else character
        for character in text
    )


def safe_text(text: str, style: str = "") -> Text:
    return Text(escape_control_chars(text), style)


def status_badge(status: str) -> Text:
    return Text(status.upper(), _STYLES[status])


def new_table(*headers: str) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        made.add_column(header, overflow="fold")
    return made


def format_window(window: Window | None) -> str:
    return f"{format_time(window.start).removesuffix(' UTC')} to {format_time(window.end)}" if window else "all rows"


def format_sample(sample: Sample) -> str:
    values, key = (
        ", ".join(f"{name} = {quote_value(v)}" for name, v in side.items()) for side in (sample.values, sample.key)
    )
    return sample.place + (f" ({key})" if key else "") + (f": {values}" if values else "")


def render_report(report: Report, verbose: bool = False) -> RenderableType:
    """Failures first, then why anything was skipped, then a count of the rest."""
    heading = Text.assemble(status_badge(report.status), "  ", safe_text(f"{report.contract} {report.version}", "bold"))
    grid = Table.grid(padding=(0, 2))
    grid.add_column(justify="right", no_wrap=True)
    grid.add_column(overflow="fold")
    for result in report.problems:
        grid.add_row(status_badge(result.health), safe_text(result.id, "bold"))
        for label, text in _details(result):
            grid.add_row(Text(label, "dim"), safe_text(text))
        grid.add_row()
    skipped: dict[str, list[str]] = {}
    for result in report.results:
        if result.status == "skip":
            skipped.setdefault(result.message, []).append(result.id)
        elif verbose and result.status == "pass":
            grid.add_row(status_badge("pass"), safe_text(f"{result.id}: {result.message}"))
    for reason, ids in skipped.items():
        grid.add_row(
            status_badge("skip"), safe_text(f"{join_limited(ids, len(ids) if verbose else 2)}: {reason}", "dim")
        )
    body: list[RenderableType] = [Text(), grid] if grid.row_count else []
    return Group(
        heading + safe_text(f"  {format_window(report.window)}"), *body, Text(format_result_counts(report)), Text()
    )


def _details(result: Result) -> Iterator[tuple[str, str]]:
    if result.expected:
        yield "expected", result.expected
    yield "found" if result.status == "fail" else "because", result.message
    for index, sample in enumerate(result.samples):
        yield "" if index else "rows", format_sample(sample)
    if result.runbook:
        yield "runbook", result.runbook


def format_result_counts(report: Report) -> str:
    counts = Counter("skip" if result.status == "skip" else result.health for result in report.results)
    words = {"error": "not measured", "fail": "failed", "warn": "warned", "pass": "passed", "skip": "skipped"}
    return ", ".join(f"{counts[key]:,} {word}" for key, word in words.items() if counts[key])


def _problems(report: Report) -> Text:
    lines = [f"{result.subject}: {result.message}" for result in report.problems[:_SHOWN_PROBLEMS]]
    if len(report.problems) > _SHOWN_PROBLEMS:
        lines.append(f"and {len(report.problems) - _SHOWN_PROBLEMS:,} more")
    return Text("\n").join(map(safe_text, lines)) if lines else Text(format_result_counts(report), "dim")


def render_status(newest: Mapping[HistoryKey, Report], now: datetime) -> RenderableType:
    made = new_table("Status", "Contract", "Checked", "Findings")
    several = Counter(stream.contract for stream in newest)
    for stream, report in sorted(newest.items(), key=lambda pair: WORST_FIRST.index(pair[1].status)):
        name = report.contract + (f" {report.version} {stream.server}" if several[stream.contract] > 1 else "")
        age = now - report.as_of
        made.add_row(
            status_badge(report.status),
            safe_text(name),
            "just now" if age.total_seconds() < 60 else f"{format_duration(age)} ago",
            _problems(report),
        )
    return made


def render_history(reports: Sequence[Report]) -> RenderableType:
    made = new_table("As of", "Window from", "Status", "Findings")
    for report in reports:
        start = format_time(report.window.start) if report.window else ""
        made.add_row(format_time(report.as_of), start, status_badge(report.status), _problems(report))
    return made


def join_safe_lines(texts: Iterable[str]) -> str:
    return "\n".join(map(escape_control_chars, texts))
