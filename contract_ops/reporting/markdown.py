"""Render a contract's description and its checks' results as Markdown, for the Dagster UI."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from contract_ops.common.formatting import join_limited, truncate
from contract_ops.model.results import Result, urgency_key
from contract_ops.model.status import ConsumerSummary, ContractSummary
from contract_ops.reporting.dagster_names import STATUS_CHECK, check_name, check_url
from contract_ops.reporting.escaping import escape_markdown, markdown_image_url, markdown_link
from contract_ops.reporting.explanation import Explanation
from contract_ops.reporting.terminal import escape_control_chars, format_sample

# A check's description is stored with every run, so it is kept short.
_MAX_SHOWN_RESULTS = 30
_MAX_HEADLINE_CHARS = 400
_MAX_SHOWN_SLOS = 30
_ANSWERS_PARAGRAPH = re.compile(r"\A\*\w.*\n\n")  # the only one in italics; a user's own asterisk is escaped


@dataclass(frozen=True)
class CheckContext:
    """What a check's description says beside its results."""

    answers: Sequence[str] = ()  # sentences about its acknowledgement and its mutes
    consumers: Sequence[str] = ()  # those that its failures affect
    actions: str = ""  # a line of Markdown links; empty where the code location lacks the jobs


def contract_description(name: str, summary: ContractSummary, slos: Sequence[Result], history_links: str) -> str:
    """Return the description of a contract's asset: its purpose, a link to its status, its SLOs and its consumers.

    Dagster's catalog shows the first line as it is written, so that line has no markup of ours.
    """
    status_link = f"**[Present status, failures and SLOs]({check_url('', summary.asset, STATUS_CHECK)})**"
    paragraphs = [escape_markdown(summary.purpose or name), status_link, history_links, _format_facts(summary)]
    if summary.promises:
        paragraphs.append(f"Promises: {escape_markdown('; '.join(summary.promises))}")
    if slos:
        paragraphs.append(f"SLOs: {join_limited((_link_to_slo(slo, summary) for slo in slos), _MAX_SHOWN_SLOS)}")
    if summary.consumers:
        paragraphs.append("Consumers:\n\n" + "\n".join(map(_describe_consumer, summary.consumers)))
    return "\n\n".join(filter(None, paragraphs))


def check_description(
    results: Sequence[Result],
    explanations: Mapping[str, Explanation],
    coverage: str,
    context: CheckContext | None = None,
) -> str:
    """Return the description of one evaluation of an asset check. `explanations` is by result id.

    A passing check adds `coverage`, which says for what rows it passed. Dagster shows about 250 pixels without a
    click, so the worst failure comes first, and compactly.
    """
    context = context or CheckContext()
    worst, *others = worst_first = sorted(results, key=urgency_key)
    explanation = explanations.get(worst.id) or Explanation(worst)
    if worst.health == "pass":
        is_measured = any(result.status != "skip" for result in results)
        covered = escape_markdown(coverage) if is_measured else ""
        paragraphs = [_show_charts(explanation), _list_results(worst_first), covered]
    else:
        paragraphs = [*_describe_failure(explanation, context), _list_results(others)]
    return replace_answers("\n\n".join(filter(None, paragraphs)), context.answers)


def replace_answers(description: str, answers: Sequence[str]) -> str:
    """Return a check's description with these sentences on acknowledgement and mutes first, in place of any others."""
    paragraph = f"*{escape_markdown(' '.join(answers))}*\n\n" if answers else ""
    return paragraph + _ANSWERS_PARAGRAPH.sub("", description)


def _show_charts(explanation: Explanation) -> str:
    """Return a result's charts as images, side by side where there is room."""
    return " ".join(f"![Chart]({markdown_image_url(chart)})" for chart in explanation.charts)


def _describe_failure(explanation: Explanation, context: CheckContext) -> list[str]:
    """Return the paragraphs about a check's worst failure: what and whom, the actions, the charts and the rows."""
    failure = explanation.result
    headline = escape_markdown(truncate(explanation.headline, _MAX_HEADLINE_CHARS))
    affected = f"Affects {join_limited(context.consumers)}." if context.consumers else ""
    runbook = markdown_link("Runbook", failure.runbook) if failure.runbook else ""
    paragraphs = [
        f"**{headline}** {escape_markdown(f'{explanation.context} {affected}')}",
        " · ".join(filter(None, [runbook, context.actions])),
        _show_charts(explanation),
        "  \n".join(escape_markdown(format_sample(sample)) for sample in failure.samples),
    ]
    if explanation.rows_command:
        paragraphs.append(f"To get every failing row: {_inline_code(explanation.rows_command)}")
    if failure.is_drift_finding:
        paragraphs.append(
            f"If the change is meant, accept it. If it is a false alarm, dismiss {escape_markdown(failure.rule_id)}."
        )
    return paragraphs


def _format_facts(summary: ContractSummary) -> str:
    """Return one line with a contract's version, status, owner, channel and runbook."""
    facts = [f"Version {escape_markdown(summary.version)}"]
    if summary.status != "active":
        facts.append(escape_markdown(summary.status))
    facts.append(f"owned by {escape_markdown(summary.owner or 'no one')}")
    if summary.channel:
        facts.append(escape_markdown(summary.channel))
    if summary.runbook:
        facts.append(markdown_link("Runbook", summary.runbook))
    return " · ".join(facts)


def _link_to_slo(slo: Result, summary: ContractSummary) -> str:
    """Return a link to the check of an SLO."""
    url = check_url("", summary.asset, check_name(slo, summary.several_objects))
    return f"[{escape_markdown(f'{slo.subject} {slo.rule}')}]({url})"


def _describe_consumer(consumer: ConsumerSummary) -> str:
    """Return a list item that says who a consumer is and what it uses."""
    criticality = consumer.criticality and f"{consumer.criticality} criticality"
    facts = ", ".join(filter(None, [consumer.team, criticality]))
    who = f"{consumer.name} ({facts})" if facts else consumer.name
    return f"- {escape_markdown(f'{who} uses {consumer.uses}')}"


def _inline_code(text: str) -> str:
    """Return text as a code span, whatever it holds. A code block would not wrap, and would widen Dagster's page."""
    fence = "`" * (text.count("`") + 1)
    return f"{fence} {escape_control_chars(text)} {fence}"


def _list_results(results: Sequence[Result]) -> str:
    """List the first results and count the rest. A table would be wider than Dagster's panel on a small screen."""
    items = []
    for result in results[:_MAX_SHOWN_RESULTS]:
        health = "skip" if result.status == "skip" else result.health
        expected = f" (expected: {result.expected})" if result.expected else ""
        items.append(f"- **{health}** {escape_markdown(f'{result.id}: {result.message}{expected}')}")
    if left_out := len(results) - len(items):
        items.append(f"- and {left_out:,} more rules, which are in the history")
    return "\n".join(items)
