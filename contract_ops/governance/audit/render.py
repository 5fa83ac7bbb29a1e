"""Render an audit for a terminal, as a proposal in Markdown, and as the lines of a digest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import date
from typing import get_args

from rich.console import Group, RenderableType
from rich.text import Text

from contract_ops.common.formatting import join_limited, pluralize
from contract_ops.governance.audit.findings import Audit, FieldUse
from contract_ops.reporting.escaping import escape_markdown, markdown_table
from contract_ops.reporting.terminal import new_table, safe_text

MAX_SHOWN_UNPARSED_QUERIES = 5
MAX_SHOWN_FIELDS_PER_USE = 15

_HEADINGS = ["Action", "Where", "Evidence", "Proposal"]
_Row = tuple[str, str, str, str]  # a cell for each of the headings


def render_terminal(audit: Audit) -> RenderableType:
    """Render an audit for a terminal: a table of recommendations, then the findings and the evidence."""
    title = f"{audit.contract.id} {audit.contract.version}: {pluralize(len(audit.recommendations), 'proposal')}"
    parts: list[RenderableType] = [safe_text(title, "bold")]
    if audit.recommendations:
        table = new_table("Phase", *_HEADINGS)
        for recommendation in audit.recommendations:
            texts = (recommendation.subject, recommendation.evidence, recommendation.change)
            table.add_row(str(recommendation.phase), recommendation.action, *map(safe_text, texts))
        parts += [Text(), table, Text()]
    parts += [safe_text(f"- {finding.message}") for finding in audit.findings]
    parts += [safe_text(line, "dim") for line in _evidence_lines(audit)]
    return Group(*parts, Text())


def render_markdown(audit: Audit, today: date) -> str:
    """Render an audit as a proposal in Markdown, with a table for each phase, to send to the contract's owner."""
    contract = audit.contract
    sunset = today + contract.change_policy.notice_period
    blocks = [
        f"# Proposal: {escape_markdown(contract.id)} {escape_markdown(contract.version)}",
        f"For {escape_markdown(contract.owner or 'its owner')}, {today}.",
    ]
    titles = {1: f"Phase 1, from {today}", 2: f"Phase 2, by {sunset} or as dated"}
    for phase, rows in _rows_by_phase(audit, sunset).items():
        if rows:
            escaped_rows = [list(map(escape_markdown, row)) for row in rows]
            blocks += [f"## {titles[phase]}", markdown_table(_HEADINGS, escaped_rows)]
    if not audit.recommendations:
        blocks.append("No promise needs to change.")
    if audit.findings:
        blocks += ["## Also found", _markdown_list(finding.message for finding in audit.findings)]
    blocks += ["## Evidence", _markdown_list(_evidence_lines(audit))]
    return "\n\n".join(blocks) + "\n"


def digest_lines(audit: Audit) -> dict[str, str]:
    """Return a line for each recommendation and finding, under a key that stays the same from audit to audit.

    A broken pipeline is left out, as its incident has told the owner already.
    """
    lines = {}
    for recommendation in audit.recommendations:
        action = recommendation.action
        target = recommendation.rule.id if recommendation.rule else recommendation.subject
        lines[f"{action} {target}"] = f"{action.capitalize()} {recommendation.subject}: {recommendation.evidence}"
    for finding in audit.findings:
        if finding.kind != "pipeline_broken":
            lines[f"{finding.kind} {finding.subject}"] = finding.message
    return lines


def _rows_by_phase(audit: Audit, sunset: date) -> dict[int, list[_Row]]:
    """Return the table rows of each phase. A field that is deprecated now is also removed in phase 2, on `sunset`."""
    rows: dict[int, list[_Row]] = {1: [], 2: []}
    for recommendation in audit.recommendations:
        subject = recommendation.subject
        rows[recommendation.phase].append(
            (recommendation.action, subject, recommendation.evidence, recommendation.change)
        )
        if recommendation.action == "demote" and not recommendation.rule:
            rows[2].append(("remove", subject, "its notice will have run out", f"remove it on {sunset}"))
    return rows


def _markdown_list(items: Iterable[str]) -> str:
    """Return the items as a bulleted list, escaped."""
    return "\n".join(f"- {escape_markdown(item)}" for item in items)


def _evidence_lines(audit: Audit) -> Iterator[str]:
    """Yield the lines that close an audit: the fields by use, the maturity, the remarks and the unparsed queries."""
    for use in get_args(FieldUse):
        if names := _field_names_with_use(audit, use):
            yield f"{use.capitalize()}: {join_limited(names, MAX_SHOWN_FIELDS_PER_USE)}."
    needs = f"; the next rung needs {audit.next_level_needs}" if audit.next_level_needs else ""
    yield f"Maturity: declared {audit.contract.change_policy.maturity}, earned {audit.earned_maturity}{needs}."
    for remark in audit.remarks:
        yield f"Note: {remark}."
    for shape, runs in list(audit.unparsed_runs.items())[:MAX_SHOWN_UNPARSED_QUERIES]:
        yield f"Not parsed ({pluralize(runs, 'run')}): {shape}"


def _field_names_with_use(audit: Audit, use: FieldUse) -> list[str]:
    """Return the paths of the fields that have this use, with their object's name if the contract has several."""
    keys = [key for key, field_use in audit.uses.items() if field_use == use]
    if len(audit.contract.tables) > 1:
        return [f"{object_name}.{path}" for object_name, path in keys]
    return [path for _, path in keys]
