"""Render contracts, check results and the status board as Markdown, for the Dagster UI."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Mapping, Sequence

from contract_ops.common.formatting import truncate
from contract_ops.model.results import Result, urgency_key
from contract_ops.model.status import ConsumerSummary, ContractStatus, ContractSummary
from contract_ops.reporting.board import display_names, format_budget_left, format_failure, format_headline
from contract_ops.reporting.charts import status_strip, status_strip_label
from contract_ops.reporting.dagster_names import asset_url, check_name, check_url, is_web_url
from contract_ops.reporting.escaping import escape_markdown, markdown_link, markdown_table
from contract_ops.reporting.explanation import Explanation
from contract_ops.reporting.terminal import escape_control_chars, format_sample

# A check's description is stored with every run, so it is kept short.
_MAX_SHOWN_RESULTS = 30
_MAX_HEADLINE_CHARS = 400

# So that a row of the board fits on one line.
_MAX_NAME_CHARS = 40
_MAX_FAILURE_CHARS = 32
_MAX_MONITORING_ERROR_CHARS = 60
_MAX_OWNER_CHARS = 24


def contract_description(name: str, summary: ContractSummary) -> str:
    """Return the description of a contract's asset: its purpose, version, owner, SLAs and consumers.

    Dagster's catalog shows the first line as it is written, so that line has no markup of ours.
    """
    paragraphs = [escape_markdown(summary.purpose or name), _format_facts(summary)]
    if summary.promises:
        paragraphs.append(f"Promises: {escape_markdown('; '.join(summary.promises))}")
    if summary.consumers:
        paragraphs.append(_consumers_table(summary.consumers))
    return "\n\n".join(paragraphs)


def check_description(results: Sequence[Result], explanations: Mapping[str, Explanation], coverage: str) -> str:
    """Return the description of one evaluation of an asset check. `explanations` is by result id.

    A passing check adds `coverage`, which says for what rows it passed. Dagster shows about 250 pixels without a
    click, so the worst failure comes first, and compactly.
    """
    worst_first = sorted(results, key=urgency_key)
    worst, *others = worst_first
    if worst.health == "pass":
        return f"{_results_table(worst_first)}\n\n{escape_markdown(coverage)}"
    explanation = explanations.get(worst.id) or Explanation(worst)
    headline = escape_markdown(truncate(explanation.headline, _MAX_HEADLINE_CHARS))
    runbook = markdown_link("Runbook", worst.runbook) if worst.runbook else ""
    paragraphs = [
        f"**{headline}** {escape_markdown(explanation.context)} {runbook}",
        " ".join(f"![Chart]({_svg_data_url(chart)})" for chart in explanation.charts),
        "  \n".join(escape_markdown(format_sample(sample)) for sample in worst.samples),
    ]
    if explanation.rows_command:
        paragraphs.append(f"To get every failing row: {_inline_code(explanation.rows_command)}")
    if worst.rule == "drift" and worst.status == "fail":
        paragraphs.append(
            "If the change is meant, run the job `contract_accept`, or `contract-ops accept`. "
            f"If it is a false alarm, run `contract_dismiss` with the rule {escape_markdown(worst.id)}."
        )
    paragraphs.append(_results_table(others))
    return "\n\n".join(filter(None, paragraphs))


def render_board(contracts: Sequence[ContractStatus], days: int) -> str:
    """Return the status board: a headline, and a table with a row for each contract and its last `days` days."""
    image_numbers: dict[str, int] = {}  # most contracts have the same status strip, which is then written once
    rows = []
    for name, contract in zip(display_names(contracts), contracts, strict=True):
        image = _svg_data_url(status_strip(contract.days, days))
        image_number = image_numbers.setdefault(image, len(image_numbers))
        rows.append(_board_row(name, contract, image_number))
    headers = ["Status", "Contract", "What fails", f"Last {days} days", "Budget left", "Incident", "Owner", ""]
    image_definitions = "\n".join(f"[{number}]: {image}" for image, number in image_numbers.items())
    return f"**{format_headline(contracts)}.**\n\n{markdown_table(headers, rows)}\n\n{image_definitions}"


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


def _consumers_table(consumers: Sequence[ConsumerSummary]) -> str:
    """Return a table of a contract's consumers."""
    rows = [
        [escape_markdown(cell or "") for cell in (consumer.name, consumer.team, consumer.criticality, consumer.uses)]
        for consumer in consumers
    ]
    return markdown_table(["Consumer", "Team", "Criticality", "Uses"], rows)


def _inline_code(text: str) -> str:
    """Return text as a code span, whatever it holds. A code block would not wrap, and would widen Dagster's page."""
    fence = "`" * (text.count("`") + 1)
    return f"{fence} {escape_control_chars(text)} {fence}"


def _results_table(results: Sequence[Result]) -> str:
    """Return a table of the first results and a count of the rest, or an empty string if there are none."""
    if not results:
        return ""
    rows = [
        (
            "skip" if result.status == "skip" else result.health,
            escape_markdown(result.id),
            escape_markdown(result.expected or ""),
            escape_markdown(result.message),
        )
        for result in results[:_MAX_SHOWN_RESULTS]
    ]
    table = markdown_table(["Status", "Rule", "Expected", "Found"], rows)
    if left_out := len(results) - len(rows):
        table += f"\n\n{left_out:,} more rules are in the history."
    return table


def _board_row(name: str, contract: ContractStatus, image_number: int) -> list[str]:
    """Return the cells of one contract's row. Its status strip is a reference to an image defined after the table."""
    summary = contract.summary
    return [
        "pass" if contract.status == "pass" else f"**{contract.status.upper()}**",
        f"[{escape_markdown(truncate(name, _MAX_NAME_CHARS))}]({asset_url('', summary.asset)})",
        _failure_cell(contract),
        f"![{status_strip_label(contract.days)}][{image_number}]",
        format_budget_left(contract, suffix=""),
        contract.incident.state(contract.mutes) if contract.incident else "",
        escape_markdown(truncate(summary.owner or "", _MAX_OWNER_CHARS)),
        markdown_link("Runbook", summary.runbook) if summary.runbook and is_web_url(summary.runbook) else "",
    ]


def _failure_cell(contract: ContractStatus) -> str:
    """Say why a contract is not monitored, or else link to its worst problem and count the others."""
    if contract.monitoring_error:
        return escape_markdown(truncate(contract.monitoring_error, _MAX_MONITORING_ERROR_CHARS))
    if not contract.report:
        return "not evaluated yet"
    problems = contract.report.problems
    if not problems:
        return ""
    worst, *others = problems
    url = check_url("", contract.summary.asset, check_name(worst, contract.summary.several_objects))
    link = f"[{escape_markdown(truncate(format_failure(worst), _MAX_FAILURE_CHARS))}]({url})"
    return f"{link} +{len(others)}" if others else link


def _svg_data_url(svg: str) -> str:
    """Return a URL that holds an SVG image itself."""
    return f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
