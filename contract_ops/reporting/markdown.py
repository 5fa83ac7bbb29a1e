"""Contracts and results as Markdown, for the Dagster UI."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping, Sequence

from contract_ops.common.formatting import clipped
from contract_ops.model.results import Result, urgency
from contract_ops.model.status import Standing, Summary
from contract_ops.reporting import board as cells
from contract_ops.reporting.charts import strip, strip_label
from contract_ops.reporting.dagster_names import asset_url, check_name, check_url, is_web
from contract_ops.reporting.escaping import grid, link, text
from contract_ops.reporting.explanation import Explanation
from contract_ops.reporting.terminal import sample_text

_SHOWN_RESULTS = 30


def contract_description(name: str, summary: Summary) -> str:
    """The catalog shows the first line as it is written, so that one has no markup of ours."""
    facts = [f"Version {text(summary.version)}", *([text(summary.status)] if summary.status != "active" else [])]
    facts += [f"owned by {text(summary.owner or 'no one')}", *([text(summary.channel)] if summary.channel else [])]
    facts += [link("Runbook", summary.runbook)] if summary.runbook else []
    parts = [text(summary.purpose or name), " · ".join(facts)]
    parts += [f"Promises: {text('; '.join(summary.promises))}"] if summary.promises else []
    users = [[text(cell or "") for cell in (u.name, u.team, u.criticality, u.uses)] for u in summary.consumers]
    return "\n\n".join([*parts, *([grid(["Consumer", "Team", "Criticality", "Uses"], users)] if users else [])])


def check_description(results: Sequence[Result], explained: Mapping[str, Explanation]) -> str:
    """Dagster shows about 250 pixels without a click, so the worst failure comes first, and compactly."""
    worst, *others = ordered = sorted(results, key=urgency)
    if worst.health == "pass":
        return _results(ordered)
    why = explained.get(worst.id) or Explanation(worst)
    runbook = link("Runbook", worst.runbook) if worst.runbook else ""
    parts = [f"**{text(clipped(why.headline, 400))}** {text(why.context)} {runbook}"]
    parts += [" ".join(f"![Chart]({_picture(chart)})" for chart in why.charts)]
    parts += ["  \n".join(text(sample_text(sample)) for sample in worst.samples)]
    if worst.rule == "drift":
        parts += ["If the change is meant, run the job `contract_accept`, or `contract-ops accept`."]
    return "\n\n".join(filter(None, [*parts, _results(others)]))


def board(standings: Sequence[Standing], days: int) -> str:
    pictures: dict[str, int] = {}  # most contracts have the same strip, which is then written once
    rows = []
    for name, each in zip(cells.names(standings), standings, strict=True):
        summary, problems = each.summary, each.report.problems if each.report else []
        fails = text(clipped(each.trouble or "" if each.report or each.trouble else "not evaluated yet", 60))
        if problems and not each.trouble:
            target = check_url("", summary.asset, check_name(problems[0], summary.several_objects))
            fails = f"[{text(clipped(cells.what_fails(problems[0]), 32))}]({target})"
            fails += f" +{len(problems) - 1}" if len(problems) > 1 else ""
        picture = pictures.setdefault(_picture(strip(each.days, days)), len(pictures))
        rows.append(
            (
                "pass" if each.status == "pass" else f"**{each.status.upper()}**",
                f"[{text(clipped(name, 40))}]({asset_url('', summary.asset)})",
                fails,
                f"![{strip_label(each.days)}][{picture}]",
                cells.budget_left(each).removesuffix(" left"),
                each.incident.state(each.mutes) if each.incident else "",
                text(clipped(summary.owner or "", 24)),
                link("Runbook", summary.runbook) if summary.runbook and is_web(summary.runbook) else "",
            )
        )
    table = grid(
        ["Status", "Contract", "What fails", f"Last {days} days", "Budget left", "Incident", "Owner", ""], rows
    )
    sources = "\n".join(f"[{number}]: {picture}" for picture, number in pictures.items())
    return f"**{cells.headline(standings)}.**\n\n{table}\n\n{sources}"


def _results(results: Sequence[Result]) -> str:
    rows = [
        ("skip" if r.status == "skip" else r.health, text(r.id), text(r.expected or ""), text(r.message))
        for r in results[:_SHOWN_RESULTS]
    ]
    more = f"\n\n{len(results) - len(rows):,} more rules are in the history." if len(results) > len(rows) else ""
    return grid(["Status", "Rule", "Expected", "Found"], rows) + more if rows else ""


def _picture(svg: str) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
