"""Render reports and contract health for a terminal.

Text from contracts and data goes through `safe_text`, so that neither Rich nor the terminal interprets it.
"""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from contract_ops.common.formatting import format_duration, format_time, join_limited, pluralize, quote_value
from contract_ops.model.results import (
    WORST_FIRST,
    Health,
    HistoryKey,
    Period,
    Report,
    Result,
    Sample,
    Unchecked,
    Window,
)

_STATUS_STYLES = {"pass": "green", "warn": "yellow", "fail": "bold red", "error": "bold magenta", "skip": "dim"}
_STATUS_WORDS = {"error": "not measured", "fail": "failed", "warn": "warned", "pass": "passed", "skip": "skipped"}
_CONTROL_CATEGORIES = ("Cc", "Cf", "Cs")  # Unicode's control characters, format characters and surrogates
_MAX_SHOWN_PROBLEMS = 3  # in one row of a table
_MAX_SHOWN_SKIPPED_IDS = 2  # for each reason, unless the report is verbose


def escape_control_chars(text: str) -> str:
    """Spell out the control characters in a text, which a terminal would otherwise obey."""
    if text.isprintable():
        return text
    return "".join(
        character.encode("unicode_escape").decode()
        if unicodedata.category(character) in _CONTROL_CATEGORIES
        else character
        for character in text
    )


def join_safe_lines(texts: Iterable[str]) -> str:
    """Join texts into lines, with the control characters in each spelled out."""
    return "\n".join(map(escape_control_chars, texts))


def safe_text(text: str, style: str = "") -> Text:
    """Return text that Rich prints literally, with its control characters spelled out."""
    return Text(escape_control_chars(text), style)


def status_badge(status: str) -> Text:
    """Return a status in capitals and in its colour."""
    return Text(status.upper(), _STATUS_STYLES[status])


def new_table(*headers: str) -> Table:
    """Return an empty table in the project's style, whose cells wrap and are never cut off."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def format_window(window: Window | None) -> str:
    """Return a window's start and end in UTC, or "all rows" for None."""
    if not window:
        return "all rows"
    return f"{format_time(window.start).removesuffix(' UTC')} to {format_time(window.end)}"


def format_period(period: Period) -> str:
    """Return the times of the rows that a report covers, in UTC."""
    if period.end is None:
        return "all rows"
    if period.start is None:
        return f"all rows up to {format_time(period.end)}"
    return format_window(Window(period.start, period.end))


def format_unchecked(unchecked: Unchecked) -> str:
    """Say which rows a report leaves unchecked, and why."""
    rows = "" if unchecked.rows is None else f"{pluralize(unchecked.rows, 'row')} of "
    return f"{rows}{unchecked.object}: {unchecked.reason}"


def describe_coverage(report: Report) -> str:
    """Say in sentences which rows a report covers, and which it does not."""
    sentences = [f"Covers {format_period(report.covers)}."]
    sentences += [f"Not checked: {format_unchecked(unchecked)}." for unchecked in report.unchecked]
    return " ".join(sentences)


def format_sample(sample: Sample) -> str:
    """Describe a failing row: its place, its key in brackets, and the values that break the rule."""
    text = sample.place
    if sample.key:
        text += f" ({_format_fields(sample.key)})"
    if sample.values:
        text += f": {_format_fields(sample.values)}"
    return text


def format_result_counts(report: Report) -> str:
    """Count a report's results, worst first: "1 failed, 20 passed, 2 skipped"."""
    counts = Counter("skip" if result.status == "skip" else result.health for result in report.results)
    return ", ".join(f"{counts[status]:,} {word}" for status, word in _STATUS_WORDS.items() if counts[status])


def render_report(report: Report, verbose: bool = False) -> RenderableType:
    """Render one report: its problems, its waivers, its passes if verbose, what it did not check, and the counts."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(justify="right", no_wrap=True)
    grid.add_column(overflow="fold")
    for result in report.problems:
        grid.add_row(status_badge(result.health), safe_text(result.id, "bold"))
        for label, text in _problem_details(result):
            grid.add_row(Text(label, "dim"), safe_text(text))
        grid.add_row()
    for result in report.results:
        if result.has_waiver:
            grid.add_row(Text("WAIVED", "dim"), safe_text(f"{result.id}: {result.message}", "dim"))
        elif verbose and result.status == "pass":
            grid.add_row(status_badge("pass"), safe_text(f"{result.id}: {result.message}"))
    for line in _describe_skips(report, verbose):
        grid.add_row(status_badge("skip"), safe_text(line, "dim"))
    for unchecked in report.unchecked:
        grid.add_row(Text("UNCHECKED", "dim"), safe_text(format_unchecked(unchecked), "dim"))

    title = Text.assemble(status_badge(report.status), "  ", safe_text(f"{report.contract} {report.version}", "bold"))
    heading = title + safe_text(f"  {format_period(report.covers)}")
    blank_line = Text()
    body: list[RenderableType] = [blank_line, grid] if grid.row_count else []
    return Group(heading, *body, Text(format_result_counts(report)), blank_line)


def render_status(
    latest_reports: Mapping[HistoryKey, Report], now: datetime, overdue: Collection[HistoryKey] = ()
) -> RenderableType:
    """Render a table of each contract's latest report, worst first. An overdue contract counts as not measured."""
    table = new_table("Status", "Contract", "Checked", "Findings")
    id_counts = Counter(history_key.contract for history_key in latest_reports)
    health: dict[HistoryKey, Health] = {
        key: "error" if key in overdue else report.status for key, report in latest_reports.items()
    }
    for history_key, report in sorted(latest_reports.items(), key=lambda item: WORST_FIRST.index(health[item[0]])):
        name = report.contract
        if id_counts[history_key.contract] > 1:
            name += f" {report.version} {history_key.server}"
        age = now - report.as_of
        checked = "just now" if age < timedelta(minutes=1) else f"{format_duration(age)} ago"
        findings = _summarise_problems(report)
        if history_key in overdue:
            findings = Text(f"overdue; at its last check, {format_time(report.as_of)}:\n") + findings
        table.add_row(status_badge(health[history_key]), safe_text(name), checked, findings)
    return table


def render_history(reports: Sequence[Report]) -> RenderableType:
    """Render a table of one contract's reports, in the order given."""
    table = new_table("As of", "Window from", "Status", "Findings")
    for report in reports:
        start = format_time(report.window.start) if report.window else ""
        table.add_row(format_time(report.as_of), start, status_badge(report.status), _summarise_problems(report))
    return table


def _format_fields(values: Mapping[str, object]) -> str:
    """List fields with their values: "id = '7', name = null"."""
    return ", ".join(f"{name} = {quote_value(value)}" for name, value in values.items())


def _problem_details(result: Result) -> Iterator[tuple[str, str]]:
    """Yield the label and the text of each line under a problem's id."""
    if result.expected:
        yield "expected", result.expected
    yield "found" if result.status == "fail" else "because", result.message
    for index, sample in enumerate(result.samples):
        yield "rows" if index == 0 else "", format_sample(sample)
    if result.runbook:
        yield "runbook", result.runbook


def _describe_skips(report: Report, verbose: bool) -> Iterator[str]:
    """Yield a line for each reason for which rules were skipped, with the ids of those rules."""
    ids_by_reason: dict[str, list[str]] = {}
    for result in report.results:
        if result.status == "skip":
            ids_by_reason.setdefault(result.message, []).append(result.id)
    for reason, ids in ids_by_reason.items():
        limit = len(ids) if verbose else _MAX_SHOWN_SKIPPED_IDS
        yield f"{join_limited(ids, limit)}: {reason}"


def _summarise_problems(report: Report) -> Text:
    """Return a table's cell with a report's first problems, or with a count of its results if it has none."""
    problems = report.problems
    if not problems:
        return Text(format_result_counts(report), "dim")
    lines = [f"{result.subject}: {result.message}" for result in problems[:_MAX_SHOWN_PROBLEMS]]
    if len(problems) > _MAX_SHOWN_PROBLEMS:
        lines.append(f"and {len(problems) - _MAX_SHOWN_PROBLEMS:,} more")
    return Text("\n").join(map(safe_text, lines))
