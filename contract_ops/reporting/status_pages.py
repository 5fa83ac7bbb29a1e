"""Render the board, a contract's status and a consumer's status as Markdown, for the Dagster UI.

They are lines of text and not tables. Dagster sets a table in a wide font and does not wrap it, and on a screen of 1024
pixels it has only about 440 for a check's description.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import date
from typing import NamedTuple

from contract_ops.common.formatting import format_time, join_limited, pluralize, truncate
from contract_ops.model.incidents import LOADS
from contract_ops.model.results import WORST_FIRST, Health, Result
from contract_ops.model.status import ContractStatus
from contract_ops.reporting.action_links import ActionLinks
from contract_ops.reporting.answers import describe_answers
from contract_ops.reporting.board import display_names, format_budget_left, format_failure, format_headline
from contract_ops.reporting.charts import status_strip, status_strip_label
from contract_ops.reporting.dagster_names import STATUS_CHECK, check_name, check_url, is_slo, is_web_url
from contract_ops.reporting.escaping import escape_markdown, markdown_image_url, markdown_link

_MAX_NAME_CHARS = 40
_MAX_FAILURE_CHARS = 40
_MAX_MESSAGE_CHARS = 300
_MAX_FAILURES_LISTED = 20
_LINE_BREAK = "  \n"
_ROOM_FOR_BUTTON = "&nbsp;  \n&nbsp;"  # Dagster lays "Show less" over the last two lines
_CONSUMER_HEADLINES = {
    "error": "Some of the data that it uses could not be checked",
    "fail": "Some of the data that it uses breaks its contract",
    "warn": "Some of the data that it uses has warnings",
    "pass": "All the data that it uses keeps its contracts",
}


class UsedContract(NamedTuple):
    """A contract as one of its consumers sees it."""

    contract: ContractStatus
    failures: Sequence[Result] = ()  # those that affect the consumer, worst first
    waived: Sequence[Result] = ()  # likewise, those that pass only because their bad rows are waived

    @property
    def health(self) -> Health:
        """The health of the data that the consumer uses."""
        if self.contract.monitoring_error or not self.contract.report:
            return "error"
        return self.failures[0].health if self.failures else "pass"


def render_board(contracts: Sequence[ContractStatus], days: int, today: date) -> str:
    """Return the board: a headline, and a paragraph for each contract, with a strip of its last `days` days."""
    image_numbers: dict[str, int] = {}  # most contracts have the same strip, which is then written once
    paragraphs = [f"**{format_headline(contracts)}.**"]
    for name, contract in zip(display_names(contracts), contracts, strict=True):
        image = markdown_image_url(status_strip(contract.days, days, today))
        strip = f"![{status_strip_label(contract.days)}][{image_numbers.setdefault(image, len(image_numbers))}]"
        paragraphs.append(_render_board_entry(name, contract, strip))
    paragraphs.append(_ROOM_FOR_BUTTON)
    paragraphs.append("\n".join(f"[{number}]: {image}" for image, number in image_numbers.items()))
    return "\n\n".join(paragraphs)


def render_contract_status(contract: ContractStatus) -> str:
    """Return a contract's present status: what fails and whom it affects, the answers to it, and every SLO."""
    health = _format_health(contract.status)
    state = _join([health, _why_unmeasured(contract), _format_checked(contract), *_list_facts(contract)])
    problems = contract.report.problems if contract.report else []
    return _join_paragraphs(
        _join([state, _format_answers(contract), _format_actions(contract)], _LINE_BREAK),
        _list_failures(contract, [*problems, *contract.waived]),
        _list_slos(contract),
        _ROOM_FOR_BUTTON,
    )


def shows_answers(contract_status: str) -> bool:
    """Return whether a text from `render_contract_status` tells of an acknowledgement or a mute."""
    return f"{_LINE_BREAK}*" in contract_status


def render_consumer_status(used: Sequence[UsedContract]) -> str:
    """Return the status of the data that a consumer uses, and the SLOs of its contracts, which are worst first."""
    worst = min((use.health for use in used), key=WORST_FIRST.index)
    has_exception = worst == "pass" and any(use.waived for use in used)
    paragraphs = [f"**{_CONSUMER_HEADLINES[worst]}{', apart from waived rows' if has_exception else ''}.**"]
    for name, use in zip(display_names([use.contract for use in used]), used, strict=True):
        contract = use.contract
        title = f"{_format_health(use.health)} {_link_to_status(name, contract)}"
        other_failures = len(contract.report.problems) - len(use.failures) if contract.report else 0
        unused = f"{pluralize(other_failures, 'failure')} in what it does not use" if other_failures else ""
        state = _join([title, _why_unmeasured(contract), _format_checked(contract), unused, _format_owner(contract)])
        answers = _format_answers(contract) if use.failures else ""
        paragraphs += [_join([state, answers], _LINE_BREAK), _list_failures(contract, [*use.failures, *use.waived])]
        paragraphs.append(_list_slos(contract))
    return _join_paragraphs(*paragraphs, _ROOM_FOR_BUTTON)


def _render_board_entry(name: str, contract: ContractStatus, strip: str) -> str:
    """Return a contract's lines on the board. One that passes has one line, unless something of it is muted."""
    title = f"{strip} {_format_health(contract.status)} {_link_to_status(name, contract)}"
    if contract.status == "pass":
        waived = f"with waived rows in {pluralize(len(contract.waived), 'rule')}" if contract.waived else ""
        state = _join([title, waived, _format_checked(contract), _format_budget(contract), _format_owner(contract)])
        return _join([state, _format_answers(contract)], _LINE_BREAK)
    problems = contract.report.problems if contract.report and not contract.monitoring_error else []
    what = _link_to_worst(contract, problems) if problems else _why_unmeasured(contract)
    since = _format_since(contract, problems[0]) if problems else ""
    when_and_actions = _join([since, _format_checked(contract), _format_actions(contract)])
    lines = [_join([title, what, *_list_facts(contract)]), when_and_actions, _format_answers(contract)]
    return _join(lines, _LINE_BREAK)


def _format_health(health: Health) -> str:
    """Return a health as one word, in bold capitals unless it is a pass."""
    return "pass" if health == "pass" else f"**{health.upper()}**"


def _link_to_status(name: str, contract: ContractStatus) -> str:
    """Return a contract's name as a link to its status. A file that does not load has its one check instead."""
    check = STATUS_CHECK if contract.summary.version else LOADS
    return f"[{escape_markdown(truncate(name, _MAX_NAME_CHARS))}]({check_url('', contract.summary.asset, check)})"


def _link_to_check(label: str, contract: ContractStatus, result: Result) -> str:
    """Return a link to the asset check that shows a result."""
    check = check_name(result, contract.summary.several_objects)
    return f"[{escape_markdown(label)}]({check_url('', contract.summary.asset, check)})"


def _why_unmeasured(contract: ContractStatus) -> str:
    """Say why a contract's present health is not known. The text is empty if it is."""
    if contract.overdue_since:
        return f"overdue since {format_time(contract.overdue_since)}"
    if contract.monitoring_error:
        return escape_markdown(contract.monitoring_error)
    return "" if contract.report else "not evaluated yet"


def _link_to_worst(contract: ContractStatus, problems: Sequence[Result]) -> str:
    """Link to the first of a contract's problems, and count the others."""
    worst, *others = problems
    label = format_failure(worst, contract.summary.several_objects)
    link = _link_to_check(truncate(label, _MAX_FAILURE_CHARS), contract, worst)
    return f"{link} and {len(others):,} more" if others else link


def _format_since(contract: ContractStatus, result: Result) -> str:
    """Say since when a result has failed. The text is empty if that is not known."""
    since = None if result.has_waiver else contract.failing_since(result)
    return f"since {format_time(since)}" if since else ""


def _format_checked(contract: ContractStatus) -> str:
    """Say when a contract was last checked. The text is empty if it never was."""
    return f"checked {format_time(contract.report.as_of)}" if contract.report else ""


def _list_facts(contract: ContractStatus) -> list[str]:
    """Return the state of a contract's incident, its error budget, its owner and its runbook."""
    summary = contract.summary
    return [
        f"incident {contract.incident.state(contract.mutes)}" if contract.incident else "",
        f"{summary.status}, so it never alerts" if summary.status in ("draft", "retired") else "",
        _format_budget(contract),
        _format_owner(contract),
        markdown_link("Runbook", summary.runbook) if summary.runbook and is_web_url(summary.runbook) else "",
    ]


def _format_budget(contract: ContractStatus) -> str:
    """Say what is left of a contract's lowest error budget. The text is empty if it has none."""
    left = format_budget_left(contract)
    return f"error budget {left}" if left else ""


def _format_owner(contract: ContractStatus) -> str:
    """Name a contract's owner. The text is empty if it has none."""
    owner = contract.summary.owner
    return f"owner {escape_markdown(truncate(owner, _MAX_NAME_CHARS))}" if owner else ""


def _format_answers(contract: ContractStatus) -> str:
    """Say who acknowledged a contract's incident, and what is muted. The text is empty if there is neither."""
    answers = describe_answers(contract)
    return f"*{escape_markdown(' '.join(answers))}*" if answers else ""


def _format_actions(contract: ContractStatus) -> str:
    """Link to what can be done about a contract. No job mends a file that does not load."""
    if not contract.summary.version:
        return "Mend it, and press **Reload definitions**."
    problems = contract.report.problems if contract.report else []
    return ActionLinks(contract.history_key, contract.summary.asset).to_answer(contract.incident, problems)


def _list_failures(contract: ContractStatus, failures: Sequence[Result]) -> str:
    """List failures, waived or not, each with since when it has failed and the consumers that it affects."""
    items = []
    for result in failures[:_MAX_FAILURES_LISTED]:
        known = contract.incident.failures.get(result.rule_id) if contract.incident else None
        affected = f"Affects {escape_markdown(join_limited(known.consumers))}." if known and known.consumers else ""
        link = _link_to_check(format_failure(result, contract.summary.several_objects), contract, result)
        title = _join([link, _format_since(contract, result)], " ")
        health = "waived" if result.has_waiver else _format_health(result.health)
        items.append(f"- {health} {title}: {_format_message(result)} {affected}")
    if left_out := len(failures) - len(items):
        items.append(f"- and {left_out:,} more")
    return "\n".join(items)


def _list_slos(contract: ContractStatus) -> str:
    """List a contract's SLOs, each with its limit and what was last measured."""
    items = []
    for result in filter(is_slo, contract.report.results if contract.report else ()):
        health = "skip" if result.status == "skip" else _format_health(result.health)
        link = _link_to_check(f"{result.subject} {result.rule}".strip(), contract, result)
        expected = f" ({escape_markdown(truncate(result.expected, _MAX_MESSAGE_CHARS))})" if result.expected else ""
        items.append(f"- {health} {link}{expected}: {_format_message(result)}")
    heading = "**SLOs, which are out of date**" if contract.monitoring_error else "**SLOs**"
    return "\n".join([heading, "", *items]) if items else ""


def _format_message(result: Result) -> str:
    """Return a result's message, shortened, as the end of a sentence."""
    message = truncate(result.message, _MAX_MESSAGE_CHARS)
    return escape_markdown(message if message.endswith(("?", ".", "…")) else f"{message}.")


def _join(parts: Iterable[str], separator: str = " · ") -> str:
    """Join the parts that are not empty."""
    return separator.join(filter(None, parts))


def _join_paragraphs(*paragraphs: str) -> str:
    """Join the paragraphs that are not empty."""
    return _join(paragraphs, "\n\n")
