"""The gate's verdicts for a terminal, for a pull request, and for a CI system."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from contract_ops.common.formatting import join_limited, pluralize
from contract_ops.governance.gate.change_types import Bump
from contract_ops.governance.gate.policy import AssessedChange, GateResult
from contract_ops.reporting.ci import CiCase
from contract_ops.reporting.escaping import escape_markdown, markdown_table
from contract_ops.reporting.terminal import safe_text

_STYLES = {"blocked": "bold red", "breaking": "yellow", "review": "yellow", "safe": "dim", "allowed": "green"}


def word(finding: AssessedChange, verdict: GateResult) -> str:
    if finding.breaking:
        return "blocked" if finding.blocks and verdict.blocked else "breaking"
    return "review" if finding.change.kind.review else "safe"


def format_heading(verdict: GateResult) -> str:
    old, new = verdict.old, verdict.new
    versions = " to ".join(dict.fromkeys(each.version for each in (old, new) if each))
    found = pluralize(len(verdict.changes), "change") if verdict.changes else "no change"
    return f"{verdict.contract.id} {versions}: {found}" + "; its maturity is ad-hoc, so nothing is blocked" * (
        verdict.report_only and bool(verdict.changes)
    )


def affected(finding: AssessedChange, verdict: GateResult) -> str:
    unknown = finding.breaking and verdict.old and not verdict.old.consumers
    return join_limited(finding.consumers, 20) or ("anyone, as no consumer is registered" if unknown else "")


def render_terminal(verdict: GateResult) -> RenderableType:
    state = "blocked" if verdict.blocked else "allowed"
    lines = Table.grid(padding=(0, 2))
    lines.add_column(justify="right", no_wrap=True)
    lines.add_column(overflow="fold")
    for finding in verdict.changes:
        kind, label = finding.change.kind.name, word(finding, verdict)
        sentence = safe_text(f"{finding.subject or verdict.contract.id}: {finding.change.message}") + Text(
            f"  {kind}", "dim"
        )
        lines.add_row(Text(label.upper(), _STYLES[label]), sentence)
        details = {"affects": affected(finding, verdict), "to go on" if finding.blocks else "": finding.remedy}
        for name, detail in details.items():
            if detail:
                lines.add_row(Text(name, "dim"), safe_text(detail))
    if verdict.version_error:
        lines.add_row(
            Text("VERSION", _STYLES["blocked" if verdict.blocked else "review"]), safe_text(verdict.version_error)
        )
    title = Text(f"{state.upper()}  ", _STYLES[state]) + safe_text(format_heading(verdict), "bold")
    return Group(title, Text(), lines, Text()) if lines.row_count else title


def render_markdown(verdicts: Sequence[GateResult], today: date) -> str:
    parts = []
    for verdict in (each for each in verdicts if each.changes or each.version_error):
        rows = [
            (
                f"**{word(f, verdict)}**" if f.breaking else word(f, verdict),
                escape_markdown(f.subject),
                escape_markdown(f.change.message),
                escape_markdown(affected(f, verdict)),
                escape_markdown(f.remedy or ""),
            )
            for f in verdict.changes
        ]
        parts += [f"### {'Blocked' if verdict.blocked else 'Allowed'}: {escape_markdown(format_heading(verdict))}"]
        parts += [f"**Version:** {escape_markdown(verdict.version_error)}."] if verdict.version_error else []
        parts += [markdown_table(["", "Where", "Change", "Affects", "Way forward"], rows), "#### Changelog entry"]
        parts += [f"**{escape_markdown(verdict.contract.id)} {escape_markdown(verdict.contract.version)}**, {today}"]
        entries = (
            (
                "Breaking: " * (f.bump is Bump.MAJOR),
                escape_markdown(f"{f.subject}: " * bool(f.subject) + f.change.message),
            )
            for f in verdict.changes
        )
        parts += ["\n".join(f"- {mark}{words}" for mark, words in entries)]
    return "\n\n".join(parts or ["No contract has changed."]) + "\n"


def to_ci_cases(verdict: GateResult) -> Iterator[CiCase]:
    name, file = verdict.contract.id, str(verdict.contract.path)
    for finding in verdict.changes:
        change, who = finding.change, affected(finding, verdict)
        sentences = [f"{finding.subject or name}: {change.message}", who and f"Affects: {who}", finding.remedy]
        outcome = {"blocked": "fail", "safe": "pass"}.get(word(finding, verdict), "warn")
        yield CiCase(
            name,
            f"{finding.subject} {change.kind.name}".strip(),
            outcome,
            "\n".join(filter(None, sentences)),
            file,
            change.line,
        )
    fault = verdict.version_error
    yield CiCase(
        name,
        "version",
        ("fail" if verdict.blocked else "warn") if fault else "pass",
        fault or format_heading(verdict),
        file,
        0,
    )
