"""An audit for a terminal, as a proposal in Markdown, and as a digest."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import date

from rich.console import Group, RenderableType
from rich.text import Text

from contract_ops.common.formatting import join_limited, pluralize
from contract_ops.governance.audit.findings import Audit
from contract_ops.reporting.escaping import escape_markdown, markdown_table
from contract_ops.reporting.terminal import new_table, safe_text

SHOWN_UNPARSED = 5
_USES = ("critical", "read", "unused", "unknown")


def maturity(audit: Audit) -> str:
    needs = f"; the next rung needs {audit.lacking}" if audit.lacking else ""
    return f"Maturity: declared {audit.contract.change_policy.maturity}, earned {audit.earned}{needs}."


def news(audit: Audit) -> dict[str, str]:
    """One line for each item, by a key that stays the same from week to week."""
    lines = {
        f"{p.action} {p.rule.id if p.rule else p.subject}": f"{p.action.capitalize()} {p.subject}: {p.evidence}"
        for p in audit.recommendations
    }
    return lines | {f"{f.kind} {f.subject}": f.message for f in audit.findings if f.kind != "pipeline_broken"}


def terminal_view(audit: Audit) -> RenderableType:
    parts: list[RenderableType] = [
        safe_text(
            f"{audit.contract.id} {audit.contract.version}: {pluralize(len(audit.recommendations), 'proposal')}", "bold"
        )
    ]
    if audit.recommendations:
        made = new_table("Phase", "Action", "Where", "Evidence", "Proposal")
        for each in audit.recommendations:
            made.add_row(str(each.phase), each.action, *map(safe_text, (each.subject, each.evidence, each.change)))
        parts += [Text(), made, Text()]
    parts += [safe_text(f"- {finding.message}") for finding in audit.findings]
    return Group(*parts, *(safe_text(line, "dim") for line in _context(audit)), Text())


def markdown_view(audit: Audit, today: date) -> str:
    contract = audit.contract
    parts = [
        f"# Proposal: {escape_markdown(contract.id)} {escape_markdown(contract.version)}",
        f"For {escape_markdown(contract.owner or 'its owner')}, {today}.",
    ]
    sunset = today + contract.change_policy.notice_period
    phases: dict[str, list[tuple[str, ...]]] = {f"Phase 1, from {today}": [], f"Phase 2, by {sunset} or as dated": []}
    for each in audit.recommendations:
        list(phases.values())[each.phase - 1].append((each.action, each.subject, each.evidence, each.change))
        if each.action == "demote" and not each.rule:
            list(phases.values())[1].append(
                ("remove", each.subject, "its notice will have run out", f"remove it on {sunset}")
            )
    for title, rows in phases.items():
        parts += (
            [
                f"## {title}",
                markdown_table(
                    ["Action", "Where", "Evidence", "Proposal"], [list(map(escape_markdown, row)) for row in rows]
                ),
            ]
            if rows
            else []
        )
    parts += [] if audit.recommendations else ["No promise needs to change."]
    parts += (
        ["## Also found", "\n".join(f"- {escape_markdown(each.message)}" for each in audit.findings)]
        if audit.findings
        else []
    )
    return (
        "\n\n".join([*parts, "## Evidence", "\n".join(f"- {escape_markdown(line)}" for line in _context(audit))]) + "\n"
    )


def _context(audit: Audit) -> Iterator[str]:
    several = len(audit.contract.tables) > 1
    for use in _USES:
        if names := [
            f"{table}.{path}" if several else path for (table, path), each in audit.uses.items() if each == use
        ]:
            yield f"{use.capitalize()}: {join_limited(names, 15)}."
    yield maturity(audit)
    yield from (f"Note: {remark}." for remark in audit.remarks)
    yield from (
        f"Not parsed ({pluralize(runs, 'run')}): {shape}"
        for shape, runs in list(audit.unparsed.items())[:SHOWN_UNPARSED]
    )
