"""The gate's verdicts for a terminal, for a pull request, and for a CI system."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import date

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from contract_ops.common.formatting import counted, listed
from contract_ops.governance.gate.change_types import Bump
from contract_ops.governance.gate.policy import Finding, Verdict
from contract_ops.reporting.ci import Case
from contract_ops.reporting.escaping import grid, text
from contract_ops.reporting.terminal import plain

_STYLES = {"blocked": "bold red", "breaking": "yellow", "review": "yellow", "safe": "dim", "allowed": "green"}


def word(finding: Finding, verdict: Verdict) -> str:
    if finding.breaking:
        return "blocked" if finding.blocks and verdict.blocked else "breaking"
    return "review" if finding.change.kind.review else "safe"


def heading(verdict: Verdict) -> str:
    old, new = verdict.old, verdict.new
    versions = " to ".join(dict.fromkeys(each.version for each in (old, new) if each))
    found = counted(len(verdict.findings), "change") if verdict.findings else "no change"
    return f"{verdict.contract.id} {versions}: {found}" + "; its maturity is ad-hoc, so nothing is blocked" * (
        verdict.only_reports and bool(verdict.findings)
    )


def affected(finding: Finding, verdict: Verdict) -> str:
    unknown = finding.breaking and verdict.old and not verdict.old.consumers
    return listed(finding.consumers, 20) or ("anyone, as no consumer is registered" if unknown else "")


def terminal_view(verdict: Verdict) -> RenderableType:
    state = "blocked" if verdict.blocked else "allowed"
    lines = Table.grid(padding=(0, 2))
    lines.add_column(justify="right", no_wrap=True)
    lines.add_column(overflow="fold")
    for finding in verdict.findings:
        kind, label = finding.change.kind.name, word(finding, verdict)
        sentence = plain(f"{finding.subject or verdict.contract.id}: {finding.change.message}") + Text(
            f"  {kind}", "dim"
        )
        lines.add_row(Text(label.upper(), _STYLES[label]), sentence)
        details = {"affects": affected(finding, verdict), "to go on" if finding.blocks else "": finding.remedy}
        for name, detail in details.items():
            if detail:
                lines.add_row(Text(name, "dim"), plain(detail))
    if verdict.version_fault:
        lines.add_row(
            Text("VERSION", _STYLES["blocked" if verdict.blocked else "review"]), plain(verdict.version_fault)
        )
    title = Text(f"{state.upper()}  ", _STYLES[state]) + plain(heading(verdict), "bold")
    return Group(title, Text(), lines, Text()) if lines.row_count else title


def markdown_view(verdicts: Sequence[Verdict], today: date) -> str:
    parts = []
    for verdict in (each for each in verdicts if each.findings or each.version_fault):
        rows = [
            (
                f"**{word(f, verdict)}**" if f.breaking else word(f, verdict),
                text(f.subject),
                text(f.change.message),
                text(affected(f, verdict)),
                text(f.remedy or ""),
            )
            for f in verdict.findings
        ]
        parts += [f"### {'Blocked' if verdict.blocked else 'Allowed'}: {text(heading(verdict))}"]
        parts += [f"**Version:** {text(verdict.version_fault)}."] if verdict.version_fault else []
        parts += [grid(["", "Where", "Change", "Affects", "Way forward"], rows), "#### Changelog entry"]
        parts += [f"**{text(verdict.contract.id)} {text(verdict.contract.version)}**, {today}"]
        entries = (
            ("Breaking: " * (f.bump is Bump.MAJOR), text(f"{f.subject}: " * bool(f.subject) + f.change.message))
            for f in verdict.findings
        )
        parts += ["\n".join(f"- {mark}{words}" for mark, words in entries)]
    return "\n\n".join(parts or ["No contract has changed."]) + "\n"


def cases(verdict: Verdict) -> Iterator[Case]:
    name, file = verdict.contract.id, str(verdict.contract.path)
    for finding in verdict.findings:
        change, who = finding.change, affected(finding, verdict)
        sentences = [f"{finding.subject or name}: {change.message}", who and f"Affects: {who}", finding.remedy]
        outcome = {"blocked": "fail", "safe": "pass"}.get(word(finding, verdict), "warn")
        yield Case(
            name,
            f"{finding.subject} {change.kind.name}".strip(),
            outcome,
            "\n".join(filter(None, sentences)),
            file,
            change.line,
        )
    fault = verdict.version_fault
    yield Case(
        name,
        "version",
        ("fail" if verdict.blocked else "warn") if fault else "pass",
        fault or heading(verdict),
        file,
        0,
    )
