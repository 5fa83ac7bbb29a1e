"""Turn a run's results into an incident's failures: which are symptoms, whom each affects, and its words."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from contract_ops.common.formatting import format_time, join_limited, quote_value, truncate
from contract_ops.contracts.model import Consumer, Contract
from contract_ops.contracts.usage import consumer_uses, is_within
from contract_ops.model.incidents import Failure
from contract_ops.model.results import AGE_RULES, Report, Result, ResultPoint, Window, failing_since, urgency_key
from contract_ops.reporting.dagster_names import check_name, check_url
from contract_ops.rules.error_budgets import BUDGET_SPENT

MAX_MESSAGE_CHARS = 600
MAX_TREND_POINTS = 20
MAX_SAMPLES_SHOWN = 3

_BARS = "▁▂▃▄▅▆▇█"
_ABOUT_ALL_ROWS = (*AGE_RULES, "errorBudget", "primaryKey")
# The declared rules whose failure already says what a drift finding of this cause would.
_SAID_BY = {
    "volume_drop": ("rowCount", *AGE_RULES),
    "volume_jump": ("rowCount",),
    "duplicates": ("primaryKey", "unique", "duplicateValues"),
    "null_jump": ("required", "nullValues", "missingValues"),
    "new_category": ("enum", "invalidValues"),
    "unexplained": ("type",),
}

EarlierFailures = Sequence[tuple[Window, Result]]


def select_alerting_results(report: Report, earlier: EarlierFailures) -> list[Result]:
    """Worst first. A budget that is spent but no longer burning needs no one's answer."""
    found = {result.id: result for _, result in earlier} | {result.id: result for result in report.problems}
    return sorted((r for r in found.values() if r.cause != BUDGET_SPENT), key=urgency_key)


def build_failures(
    contract: Contract,
    report: Report,
    earlier: EarlierFailures,
    series: Mapping[str, Sequence[ResultPoint]],
    ui_url: str,
    asset: str,
) -> list[Failure]:
    results, present = select_alerting_results(report, earlier), {result.id for result in report.problems}
    with_values, failures = contract.alerting.samples, []
    for result in results:
        points = series.get(result.id, ())
        windows = [window for window, each in earlier if each.id == result.id]
        exchanged = [each for each in report.results if each.cause == result.cause == "swap"]
        consumers = [
            c for c in contract.consumers if any(is_affected(contract, c, each) for each in (result, *exchanged))
        ]
        values = (value for sample in result.samples for value in sample.values.values() if value is not None)
        failures.append(
            Failure(
                id=result.id,
                health=result.health,
                subject=result.subject or contract.id,
                rule=result.rule,
                found=truncate(result.message if with_values else _without_values(result), MAX_MESSAGE_CHARS),
                expected=result.expected and truncate(result.expected, MAX_MESSAGE_CHARS),
                since=_since(result, points, windows, result.id in present),
                trend=draw_sparkline(points),
                samples=tuple(map(quote_value, dict.fromkeys(values)))[:MAX_SAMPLES_SHOWN]
                if with_values and result.field
                else (),
                runbook=result.runbook,
                link=check_url(ui_url, asset, check_name(result, len(contract.tables) > 1)),
                consumers=tuple(consumer.name for consumer in consumers),
                channels=tuple(c.channel for c in consumers if c.channel and c.channel != contract.channel),
                symptom=any(_hides(cause, result) for cause in results if cause is not result),
            )
        )
    return failures


def is_affected(contract: Contract, consumer: Consumer, result: Result) -> bool:
    if result.rule == "undeclared":  # a column that nobody has been promised
        return False
    return consumer_uses(contract, consumer, result.object, None if result.rule in _ABOUT_ALL_ROWS else result.field)


def draw_sparkline(points: Sequence[ResultPoint]) -> str | None:
    values = [point.value for point in points if point.value is not None][-MAX_TREND_POINTS:]
    if len(values) < 2:
        return None
    low, high = min(0, *values) / 2, max(values) / 2  # halved, so that their difference is finite
    return "".join(_BARS[round((value / 2 - low) / (high - low or 1) * (len(_BARS) - 1))] for value in values)


def _hides(cause: Result, result: Result) -> bool:
    if cause.object != result.object or (cause.health == "warn" and result.health != "warn"):
        return False
    if cause.rule == "source":
        return result.rule != "errorBudget"
    if cause.rule == "present":
        renamed = result.rule == "undeclared" and result.value == 1 and "renamed to" in cause.message
        return renamed or (
            is_within(result.field, cause.field) and (result.rule, result.field) != ("present", cause.field)
        )
    return (
        result.rule == "drift"
        and cause.rule in _SAID_BY.get(result.cause or "", ())
        and result.field in (None, cause.field)
    )


def _since(result: Result, points: Sequence[ResultPoint], windows: Sequence[Window], now: bool) -> str | None:
    starts, since = join_limited(format_time(window.start) for window in windows), failing_since(points)
    if not now:
        return f"in the earlier {'windows' if len(windows) > 1 else 'window'} from {starts}"
    if windows and since and windows[0].start < since:
        return f"since {format_time(since)}, and in the windows from {starts}"
    return f"since {format_time(since)}" if since and " since " not in result.message else None


def _without_values(result: Result) -> str:
    if result.rule == "drift":
        return f"it has drifted: {(result.cause or 'unexplained').replace('_', ' ')}"
    if result.rule == "sql" and result.status == "fail":
        return "the query's answer is outside its limit"
    return result.message if result.rule in ("present", "undeclared") else re.sub("(?s)'.*'", "'…'", result.message)
