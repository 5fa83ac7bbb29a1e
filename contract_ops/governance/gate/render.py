"""Show the gate's results in a terminal, in a pull request, and to a CI system."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from contract_ops.common.formatting import join_limited, pluralize
from contract_ops.governance.gate.change_types import Bump
from contract_ops.governance.gate.policy import MAX_CONSUMERS_SHOWN, AssessedChange, GateResult
from contract_ops.reporting.ci import CiCase
from contract_ops.reporting.escaping import escape_markdown, markdown_table
from contract_ops.reporting.terminal import safe_text

_STYLES = {"blocked": "bold red", "breaking": "yellow", "review": "yellow", "safe": "dim", "allowed": "green"}
_CI_OUTCOMES = {"blocked": "fail", "breaking": "warn", "review": "warn", "safe": "pass"}


def format_heading(result: GateResult) -> str:
    """Return one line with the contract's id, its old and new versions, and the number of changes."""
    versions = " to ".join(dict.fromkeys(contract.version for contract in (result.old, result.new) if contract))
    count = pluralize(len(result.changes), "change") if result.changes else "no change"
    heading = f"{result.contract.id} {versions}: {count}"
    if result.report_only and result.changes:
        heading += "; its maturity is ad-hoc, so nothing is blocked"
    return heading


def render_terminal(result: GateResult) -> RenderableType:
    """Render one contract's result for a terminal: a heading, then each change with its consumers and its remedy."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(justify="right", no_wrap=True)
    grid.add_column(overflow="fold")
    for assessed in result.changes:
        label = _label_of(assessed, result)
        summary = safe_text(_summarize(assessed, result)) + Text(f"  {assessed.change.type.name}", "dim")
        grid.add_row(Text(label.upper(), _STYLES[label]), summary)
        if affected := _describe_affected(assessed, result):
            grid.add_row(Text("affects", "dim"), safe_text(affected))
        if assessed.remedy:
            grid.add_row(Text("to go on" if assessed.blocks else "", "dim"), safe_text(assessed.remedy))
    if result.version_error:
        style = _STYLES["blocked" if result.blocked else "review"]
        grid.add_row(Text("VERSION", style), safe_text(result.version_error))
    state = "blocked" if result.blocked else "allowed"
    title = Text(f"{state.upper()}  ", _STYLES[state]) + safe_text(format_heading(result), "bold")
    return Group(title, Text(), grid, Text()) if grid.row_count else title


def render_markdown(results: Sequence[GateResult], today: date) -> str:
    """Render a pull request's comment, with a table of changes and a changelog entry for each changed contract."""
    blocks: list[str] = []
    for result in results:
        if result.changes or result.version_error:
            blocks += _markdown_blocks(result, today)
    return "\n\n".join(blocks or ["No contract has changed."]) + "\n"


def to_ci_cases(result: GateResult) -> Iterator[CiCase]:
    """Yield a CI test case for each change to a contract, and one for its version number."""
    suite = result.contract.id
    file = str(result.contract.path)
    for assessed in result.changes:
        lines = [_summarize(assessed, result)]
        if affected := _describe_affected(assessed, result):
            lines.append(f"Affects: {affected}")
        if assessed.remedy:
            lines.append(assessed.remedy)
        name = f"{assessed.subject} {assessed.change.type.name}".strip()
        outcome = _CI_OUTCOMES[_label_of(assessed, result)]
        yield CiCase(suite, name, outcome, "\n".join(lines), file, assessed.change.line)
    if result.version_error:
        yield CiCase(suite, "version", "fail" if result.blocked else "warn", result.version_error, file, 0)
    else:
        yield CiCase(suite, "version", "pass", format_heading(result), file, 0)


def _markdown_blocks(result: GateResult, today: date) -> Iterator[str]:
    """Yield the headings, paragraphs and table of one contract's section."""
    yield f"### {'Blocked' if result.blocked else 'Allowed'}: {escape_markdown(format_heading(result))}"
    if result.version_error:
        yield f"**Version:** {escape_markdown(result.version_error)}."
    rows = [_markdown_row(assessed, result) for assessed in result.changes]
    yield markdown_table(["", "Where", "Change", "Affects", "Way forward"], rows)
    yield "#### Changelog entry"
    yield f"**{escape_markdown(result.contract.id)} {escape_markdown(result.contract.version)}**, {today}"
    yield "\n".join(map(_changelog_line, result.changes))


def _markdown_row(assessed: AssessedChange, result: GateResult) -> tuple[str, ...]:
    """Return the cells of one change's row in the table."""
    label = _label_of(assessed, result)
    return (
        f"**{label}**" if assessed.breaking else label,
        escape_markdown(assessed.subject),
        escape_markdown(assessed.change.message),
        escape_markdown(_describe_affected(assessed, result)),
        escape_markdown(assessed.remedy or ""),
    )


def _changelog_line(assessed: AssessedChange) -> str:
    """Return one change as an item of a Markdown list."""
    prefix = "Breaking: " if assessed.bump is Bump.MAJOR else ""
    subject = f"{assessed.subject}: " if assessed.subject else ""
    return f"- {prefix}{escape_markdown(subject + assessed.change.message)}"


def _label_of(assessed: AssessedChange, result: GateResult) -> str:
    """Return the word that rates a change: blocked, breaking, review or safe."""
    if assessed.breaking:
        return "blocked" if assessed.blocks and result.blocked else "breaking"
    return "review" if assessed.change.type.needs_review else "safe"


def _summarize(assessed: AssessedChange, result: GateResult) -> str:
    """Return a change's message, after the name of what changed."""
    return f"{assessed.subject or result.contract.id}: {assessed.change.message}"


def _describe_affected(assessed: AssessedChange, result: GateResult) -> str:
    """Return whom a change affects, or an empty string if it affects nobody."""
    if names := join_limited(assessed.consumers, MAX_CONSUMERS_SHOWN):
        return names
    if assessed.breaking and result.old and not result.old.consumers:
        return "anyone, as no consumer is registered"
    return ""
