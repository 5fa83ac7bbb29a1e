"""Turn a run's results into the failures of an incident.

A `Failure` holds all that an alert says of one rule: what was found, since when, its trend, whom it affects, and
whether it is only a symptom of another failure.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from contract_ops.alerts.faults import FaultFinder
from contract_ops.common.errors import ContractError
from contract_ops.common.formatting import format_time, quote_value, truncate
from contract_ops.contracts.model import Consumer, Contract
from contract_ops.contracts.usage import consumer_uses, is_within
from contract_ops.model.incidents import LOADS, Failure, FailureDrift
from contract_ops.model.results import AGE_RULES, UNREPAIRED, Report, Result, ResultPoint, urgency_key
from contract_ops.reporting.commands import failed_rows_command
from contract_ops.reporting.dagster_names import check_name, check_url
from contract_ops.reporting.sparklines import draw_bars
from contract_ops.rules.error_budgets import BUDGET_SPENT

MAX_MESSAGE_CHARS = 600
_MAX_ROWS_COMMAND_CHARS = 320  # with its label, it must fit into one of an alert's lines of commands
MAX_TREND_POINTS = 20
MAX_SAMPLES_SHOWN = 3

_AFFECT_ALL_FIELDS = (*AGE_RULES, "errorBudget", "primaryKey")
# For a cause of drift, the declared rules whose failure already says the same.
_RULES_BY_DRIFT_CAUSE = {
    "volume_drop": ("rowCount", *AGE_RULES),
    "volume_jump": ("rowCount",),
    "duplicates": ("primaryKey", "unique", "duplicateValues"),
    "null_jump": ("required", "nullValues", "missingValues"),
    "new_category": ("enum", "invalidValues"),
    "unexplained": ("type", *AGE_RULES),
}


def select_alerting_results(report: Report) -> list[Result]:
    """Return the results that belong in an incident, worst first, and one for each rule.

    An `unrepaired` warning counts only if its rule's own result does not fail. An error budget that is spent but no
    longer burning is left out, as there is nothing to act on.
    """
    problems = [result for result in report.problems if result.cause != BUDGET_SPENT]
    failing_ids = {result.id for result in problems}
    selected = (result for result in problems if result.rule != UNREPAIRED or result.rule_id not in failing_ids)
    return sorted(selected, key=urgency_key)


def build_failures(
    contract: Contract,
    report: Report,
    series: Mapping[str, Sequence[ResultPoint]],
    starts: Mapping[str, datetime],
    ui_url: str,
    asset: str,
    history_arguments: tuple[str, ...],
) -> list[Failure]:
    """Return a failure for each alerting result.

    By id, `series` holds each rule's latest results, and `starts` since when each result has failed.
    `history_arguments` name the contract in a command.
    """
    results = select_alerting_results(report)
    faults = FaultFinder(contract, report.server)
    failures = []
    for reported in results:
        result = _as_result_of_broken_rule(reported)
        points = series.get(result.id, ())
        consumers = affected_consumers(contract, report, result)
        failures.append(
            Failure(
                id=result.id,
                health=result.health,
                subject=result.subject or contract.id,
                rule=result.rule,
                found=truncate(result.message, MAX_MESSAGE_CHARS),
                expected=result.expected and truncate(result.expected, MAX_MESSAGE_CHARS),
                segment=str(result.segment) if result.segment and result.segment.share is None else None,
                rows_command=failed_rows_command(report, reported, _MAX_ROWS_COMMAND_CHARS),
                started_at=starts.get(reported.id),
                since=_describe_since(reported, starts.get(reported.id)),
                trend=_draw_sparkline(points) if _shows_a_problem(points) else None,
                samples=_sample_values(result) if contract.alerting.samples else (),
                runbook=result.runbook,
                link=check_url(ui_url, asset, check_name(result, len(contract.tables) > 1)),
                consumers=tuple(consumer.name for consumer in consumers),
                channels=_other_channels(contract, consumers),
                symptom=_is_symptom(reported, results),
                unrepaired=reported.rule == UNREPAIRED,
                drift=_summarise_drift(result, history_arguments),
                fault=faults.find_fault(result),
                suspects=faults.list_suspects(result),
            )
        )
    return failures


def build_load_failure(error: ContractError) -> Failure:
    """Return the failure of a contract's file to load, which names the file and the line of its first problem."""
    found = f"the contract does not load, so its data is not monitored: {error.problems[0]}"
    return Failure(
        id=LOADS, health="error", subject=Path(error.file).name, rule=LOADS, found=truncate(found, MAX_MESSAGE_CHARS)
    )


def _as_result_of_broken_rule(result: Result) -> Result:
    """Return an `unrepaired` warning under the broken rule's id and name, and any other result as it is."""
    if result.rule != UNREPAIRED:
        return result
    return replace(result, id=result.rule_id, rule=result.rule_name, cause=None)


def _summarise_drift(result: Result, history_arguments: tuple[str, ...]) -> FailureDrift | None:
    """Return the findings and the event of a result, or None if it is no failure for drift."""
    if result.status != "fail" or not (result.rule == "drift" or result.finding_ids):
        return None
    return FailureDrift(
        findings={found: "error" if found in result.error_finding_ids else "warning" for found in result.finding_ids},
        cause=result.cause,
        event=tuple(replace(result, field=path).subject for path in result.same_event),
        history_arguments=history_arguments,
    )


def affected_consumers(contract: Contract, report: Report, result: Result) -> list[Consumer]:
    """Return the consumers that a failure affects. Swapped columns affect the users of either."""
    related = [result]
    if result.cause == "swap":
        related += [other for other in report.results if other.cause == "swap"]
    return [
        consumer for consumer in contract.consumers if any(_is_affected(contract, consumer, other) for other in related)
    ]


def _is_affected(contract: Contract, consumer: Consumer, result: Result) -> bool:
    """Return whether the consumer uses what the result is about."""
    if result.rule == "undeclared":  # nobody relies on a column that the contract lacks
        return False
    field = None if result.rule in _AFFECT_ALL_FIELDS else result.field
    return consumer_uses(contract, consumer, result.object, field)


def _other_channels(contract: Contract, consumers: Sequence[Consumer]) -> tuple[str, ...]:
    """Return the consumers' Slack channels, apart from the owner's."""
    return tuple(
        consumer.channel for consumer in consumers if consumer.channel and consumer.channel != contract.channel
    )


def _sample_values(result: Result) -> tuple[str, ...]:
    """Return the first few distinct values that broke a field's rule, in quotes."""
    if not result.field:
        return ()
    values = (value for sample in result.samples for value in sample.values.values() if value is not None)
    return tuple(map(quote_value, dict.fromkeys(values)))[:MAX_SAMPLES_SHOWN]


def _draw_sparkline(points: Sequence[ResultPoint]) -> str | None:
    """Draw a rule's latest values as a line of block characters. Return None if there are fewer than two."""
    values = [point.value for point in points if point.value is not None][-MAX_TREND_POINTS:]
    return draw_bars(values, from_zero=True) if len(values) > 1 else None


def _shows_a_problem(points: Sequence[ResultPoint]) -> bool:
    """Return whether a series is worth drawing. It shows nothing of bad rows in an old window, or in none."""
    return any(point.status in ("fail", "error") for point in points[-MAX_TREND_POINTS:])


def _is_symptom(result: Result, results: Sequence[Result]) -> bool:
    """Return whether another failure of the same object explains this one. A warning never explains an error."""
    others = [other for other in results if other is not result and other.object == result.object]
    return any(_explains(other, result) for other in others if other.health != "warn" or result.health == "warn")


def _explains(cause: Result, result: Result) -> bool:
    """Return whether one failure accounts for another, as an unreadable source does for every rule on it."""
    if cause.rule == "source":
        return result.rule != "errorBudget"
    if cause.rule == "present":
        is_its_new_name = result.rule == "undeclared" and result.value == 1 and cause.renamed_to is not None
        is_same_absence = result.rule == "present" and result.field == cause.field
        return is_its_new_name or (is_within(result.field, cause.field) and not is_same_absence)
    says_the_same = cause.rule in _RULES_BY_DRIFT_CAUSE.get(result.cause or "", ())
    return result.rule == "drift" and says_the_same and result.field in (None, cause.field)


def _describe_since(result: Result, since: datetime | None) -> str | None:
    """Return since when the rule has failed, or None if that is unknown or its message already says so."""
    return None if since is None or result.message_states_start else f"since {format_time(since)}"
