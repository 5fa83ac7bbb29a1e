"""Contracts and results as Markdown, for the Dagster UI."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping, Sequence

from contract_ops.common.formatting import truncate
from contract_ops.model.results import Result, urgency_key
from contract_ops.model.status import ContractStatus, ContractSummary
from contract_ops.reporting import board as cells
from contract_ops.reporting.charts import status_strip, status_strip_label
from contract_ops.reporting.dagster_names import asset_url, check_name, check_url, is_web_url
from contract_ops.reporting.escaping import escape_markdown, markdown_link, markdown_table
from contract_ops.reporting.explanation import Explanation
from contract_ops.reporting.terminal import format_sample

_SHOWN_RESULTS = 30


def contract_description(name: str, summary: ContractSummary) -> str:
    """The catalog shows the first line as it is written, so that one has no markup of ours."""
    facts = [
        f"Version {escape_markdown(summary.version)}",
        *([escape_markdown(summary.status)] if summary.status != "active" else []),
    ]
    facts += [
        f"owned by {escape_markdown(summary.owner or 'no one')}",
        *([escape_markdown(summary.channel)] if summary.channel else []),
    ]
    facts += [markdown_link("Runbook", summary.runbook)] if summary.runbook else []
    parts = [escape_markdown(summary.purpose or name), " · ".join(facts)]
    parts += [f"Promises: {escape_markdown('; '.join(summary.promises))}"] if summary.promises else []
    users = [
        [escape_markdown(cell or "") for cell in (u.name, u.team, u.criticality, u.uses)] for u in summary.consumers
    ]
    return "\n\n".join(
        [*parts, *([markdown_table(["Consumer", "Team", "Criticality", "Uses"], users)] if users else [])]
    )


def check_description(results: Sequence[Result], explained: Mapping[str, Explanation]) -> str:
    """Dagster shows about 250 pixels without a click, so the worst failure comes first, and compactly."""
    worst, *others = ordered = sorted(results, key=urgency_key)
    if worst.health == "pass":
        return _results(ordered)
    why = explained.get(worst.id) or Explanation(worst)
    runbook = markdown_link("Runbook", worst.runbook) if worst.runbook else ""
    parts = [f"**{escape_markdown(truncate(why.headline, 400))}** {escape_markdown(why.context)} {runbook}"]
    parts += [" ".join(f"![Chart]({_picture(chart)})" for chart in why.charts)]
    parts += ["  \n".join(escape_markdown(format_sample(sample)) for sample in worst.samples)]
    if worst.rule == "drift":
        parts += ["If the change is meant, run the job `contract_accept`, or `contract-ops accept`."]
    return "\n\n".join(filter(None, [*parts, _results(others)]))


def render_board(standings: Sequence[ContractStatus], days: int) -> str:
    pictures: dict[str, int] = {}  # most contracts have the same strip, which is then written once
    rows = []
    for name, each in zip(cells.display_names(standings), standings, strict=True):
        summary, problems = each.summary, each.report.problems if each.report else []
        fails = escape_markdown(
            truncate(each.monitoring_error or "" if each.report or each.monitoring_error else "not evaluated yet", 60)
        )
        if problems and not each.monitoring_error:
            target = check_url("", summary.asset, check_name(problems[0], summary.several_objects))
            fails = f"[{escape_markdown(truncate(cells.format_failure(problems[0]), 32))}]({target})"
            fails += f" +{len(problems) - 1}" if len(problems) > 1 else ""
        picture = pictures.setdefault(_picture(status_strip(each.days, days)), len(pictures))
        rows.append(
            (
                "pass" if each.status == "pass" else f"**{each.status.upper()}**",
                f"[{escape_markdown(truncate(name, 40))}]({asset_url('', summary.asset)})",
                fails,
                f"![{status_strip_label(each.days)}][{picture}]",
                cells.format_budget_left(each).removesuffix(" left"),
                each.incident.state(each.mutes) if each.incident else "",
                escape_markdown(truncate(summary.owner or "", 24)),
                markdown_link("Runbook", summary.runbook) if summary.runbook and is_web_url(summary.runbook) else "",
            )
        )
    table = markdown_table(
        ["Status", "Contract", "What fails", f"Last {days} days", "Budget left", "Incident", "Owner", ""], rows
    )
    sources = "\n".join(f"[{number}]: {picture}" for picture, number in pictures.items())
    return f"**{cells.format_headline(standings)}.**\n\n{table}\n\n{sources}"


def _results(results: Sequence[Result]) -> str:
    rows = [
        (
            "skip" if r.status == "skip" else r.health,
            escape_markdown(r.id),
            escape_markdown(r.expected or ""),
            escape_markdown(r.message),
        )
        for r in results[:_SHOWN_RESULTS]
    ]
    more = f"\n\n{len(results) - len(rows):,} more rules are in the history." if len(results) > len(rows) else ""
    return markdown_table(["Status", "Rule", "Expected", "Found"], rows) + more if rows else ""


def _picture(svg: str) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
