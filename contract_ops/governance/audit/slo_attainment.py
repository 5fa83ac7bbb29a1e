"""Compare one rule's stored results with its limit, and recommend relaxing, demoting or tightening it.

A rule that has never been met is a matter for renegotiation. One that was met until recently points to a broken
pipeline, and gets a finding in place of a recommendation.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import cached_property
from itertools import takewhile
from statistics import median

from contract_ops.common.formatting import format_duration, format_number, pluralize
from contract_ops.contracts.rule_catalog import MeasureKind
from contract_ops.governance.audit.findings import Action, AuditFinding, Recommendation
from contract_ops.model.results import ResultPoint
from contract_ops.rules.row_level import ROW_LEVEL_KINDS
from contract_ops.rules.rule import Rule

MIN_HISTORY_DAYS = 7  # so that every weekday has been seen

MIN_PASSING_SHARE_BEFORE_BREAK = 0.9  # of the results up to its last pass, for a rule to count as having been met
MAX_SHORTFALL_POINTS = 5  # percentage points by which delivery may fall short of a limit or an objective
MAX_FAILING_SHARE = 0.5  # a rule that fails more of its checks is a "zombie", which nobody acts on
ZOMBIE_MUTED_SHARE = 0.8  # and so is one that was muted for this share of its results
PAIN_PER_INCIDENT = 10  # where a day with a failure counts 1

RELAXED_PASSING_SHARE = 0.95  # of past results, which a relaxed limit would have passed
RELAXED_HEADROOM_FACTOR = 1.1
RELAXED_FRESHNESS_STEP_SECONDS = 900  # limits are rounded up to a time that a person would write

MIN_SLACK_FACTOR = 4  # a percentage limit is tightened only if it is this many times the worst value
MIN_LIMIT_PERCENT_TO_TIGHTEN = 1  # a lower limit is tight enough
TIGHTENED_HEADROOM_FACTOR = 2  # over the worst value
MIN_TIGHTENED_PERCENT = 0.1  # so that a rule with a tolerance keeps one
MIN_FRESHNESS_GAIN_FACTOR = 2  # a freshness limit is tightened only if that halves it
TIGHTENED_FRESHNESS_STEP_SECONDS = 3600

_UPPER_LIMIT_OPERATORS = ("mustBe", "mustBeLessThan", "mustBeLessOrEqualTo")
_RULES_WITH_SEVERITY = ("condition", "sql", "rowCount", "metric", "reconcile")
_KINDS_WITHOUT_NEGOTIABLE_LIMIT = (
    MeasureKind.SCHEMA,
    MeasureKind.PROFILE,
    MeasureKind.FORECAST,
    MeasureKind.ERROR_BUDGET,
    MeasureKind.NONE,
)


def count_days(points: Sequence[ResultPoint]) -> int:
    """Count the calendar days on which there is a point."""
    return len({point.at.date() for point in points})


def covers_full_week(points: Sequence[ResultPoint]) -> bool:
    """Return whether there is a point on each of the seven days that end with the newest point."""
    days = {point.at.date() for point in points}
    return bool(days) and all(max(days) - timedelta(days=back) in days for back in range(MIN_HISTORY_DAYS))


@dataclass(frozen=True)
class SlaHistory:
    """The stored results of one rule or SLA, with the mutes and incidents that it caused."""

    rule: Rule
    points: Sequence[ResultPoint]  # oldest first, without skips
    muted_share: float  # of the points
    incident_count: int

    def assess(self) -> Recommendation | AuditFinding | None:
        """Return a finding if the pipeline broke, a recommendation if the rule should change, and otherwise None."""
        if not self.points or self.rule.name == "undeclared":
            return None
        if self._is_pipeline_broken():
            return self._broken_pipeline_finding()
        if self.rule.kind in _KINDS_WITHOUT_NEGOTIABLE_LIMIT or count_days(self.points) < MIN_HISTORY_DAYS:
            return None
        if evidence := self._row_shortfall() or self._freshness_shortfall() or self._zombie_evidence():
            recommendation = self._relax(evidence) or self._demote(evidence)
            return replace(recommendation, pain=self._pain())
        if not self._failures and covers_full_week(self.points):
            return self._tighten_percent() or self._tighten_freshness()
        return None

    @cached_property
    def _failures(self) -> list[ResultPoint]:
        """The points that did not pass."""
        return [point for point in self.points if point.status != "pass"]

    @property
    def _failing_share(self) -> float:
        """The share of the points that did not pass."""
        return len(self._failures) / len(self.points)

    @property
    def _has_row_count_values(self) -> bool:
        """Whether the points' values are numbers of bad rows, and not percentages or anything else."""
        return self.rule.kind in ROW_LEVEL_KINDS and not self.rule.limit.percent

    @property
    def _has_bad_row_limit(self) -> bool:
        """Whether the rule sets an upper limit on bad rows."""
        return self.rule.kind in ROW_LEVEL_KINDS and self.rule.limit.operator in _UPPER_LIMIT_OPERATORS

    @cached_property
    def _values(self) -> list[float]:
        """The measured values in ascending order. Bad rows are given as a percentage of all rows."""
        measured = [point for point in self.points if point.value is not None]
        if self._has_row_count_values:
            return sorted(100 * (point.value or 0) / point.rows for point in measured if point.rows)
        return sorted(point.value or 0 for point in measured)

    @property
    def _period(self) -> str:
        """The length of the history in words, such as `9 days`."""
        return pluralize(count_days(self.points), "day")

    def _is_pipeline_broken(self) -> bool:
        """Return whether the rule fails now, and either used to be met or has no limit that could be relaxed."""
        status = self.points[-1].status
        if status == "pass" or self.rule.name == "distance" or self.rule.kind is MeasureKind.FORECAST:
            return False
        return self._was_met() or status == "error" or self.rule.kind in (MeasureKind.SCHEMA, MeasureKind.PROFILE)

    def _was_met(self) -> bool:
        """Return whether the rule passed on enough days, and nearly always up to its last pass."""
        passes = [point for point in self.points if point.status == "pass"]
        if count_days(passes) < MIN_HISTORY_DAYS:
            return False
        points_until_last_pass = sum(point.at <= passes[-1].at for point in self.points)
        return len(passes) >= MIN_PASSING_SHARE_BEFORE_BREAK * points_until_last_pass

    def _failing_since(self) -> datetime:
        """Return the time of the first failure after the last pass. The newest point must be a failure."""
        newest_failures = list(takewhile(lambda point: point.status != "pass", reversed(self.points)))
        return newest_failures[-1].at

    def _broken_pipeline_finding(self) -> AuditFinding:
        """Return the finding that asks for the pipeline to be fixed."""
        message = (
            f"{self.rule.id} has failed since {self._failing_since():%Y-%m-%d}, which is a fault in the pipeline; "
            "renegotiation is not the cure, so mend that"
        )
        return AuditFinding("pipeline_broken", self.rule.id, message)

    def _row_shortfall(self) -> str | None:
        """Return evidence that the share of good rows is usually well below the rule's limit, if it is."""
        if not (self._has_bad_row_limit and self._values):
            return None
        limit = self.rule.limit
        required = 100 - (float(limit.bounds[0]) if limit.percent else 0)
        delivered = 100 - median(self._values)
        if required - delivered > MAX_SHORTFALL_POINTS and self._failing_share > MAX_FAILING_SHARE:
            return (
                f"{self.rule.name} promises {format_number(required)}% of rows, "
                f"and {format_number(round(delivered, 1))}% are delivered, over {self._period}"
            )
        return None

    def _freshness_shortfall(self) -> str | None:
        """Return evidence that the data is on time much less often than its SLA's objective says, if it is."""
        if self.rule.kind is not MeasureKind.FRESHNESS:
            return None
        objective = self.rule.argument.objective
        target = float(objective.target_percent) if objective else 100
        attained = 100 * (1 - self._failing_share)
        if target - attained > MAX_SHORTFALL_POINTS:
            return (
                f"{self.rule.name} is promised {format_number(target)}% of the time, "
                f"and kept {attained:.0f}%, over {self._period}"
            )
        return None

    def _zombie_evidence(self) -> str | None:
        """Return evidence that nobody acts on the rule, because it mostly fails or is mostly muted, if so."""
        name = self.rule.name
        if self._failing_share > MAX_FAILING_SHARE:
            return f"{name} is a zombie: it failed {100 * self._failing_share:.0f}% of its checks over {self._period}"
        if self.muted_share >= ZOMBIE_MUTED_SHARE:
            return f"{name} is a zombie: it was muted for {100 * self.muted_share:.0f}% of {self._period}"
        return None

    def _pain(self) -> float:
        """Return a score of what the rule's failures cost: incidents, failing days and, least, bad rows."""
        bad_rows = sum(point.value or 0 for point in self._failures) if self._has_row_count_values else 0
        return PAIN_PER_INCIDENT * self.incident_count + count_days(self._failures) + math.log10(1 + bad_rows)

    def _relax(self, evidence: str) -> Recommendation | None:
        """Recommend a limit that nearly all past results would have passed, or return None if there is none."""
        values = self._values
        if not (values and self._failures):
            return None
        low = values[int((1 - RELAXED_PASSING_SHARE) * len(values))] / RELAXED_HEADROOM_FACTOR
        high = values[math.ceil(RELAXED_PASSING_SHARE * len(values)) - 1] * RELAXED_HEADROOM_FACTOR
        if self.rule.kind is MeasureKind.ROW_COUNT:
            min_rows = max(math.floor(low), 0)
            max_rows = _round_up_to_two_digits(high)
            change = f"expect {min_rows:,} to {format_number(max_rows)} rows"
            return self._recommend("relax", evidence, change, (min_rows, max_rows))
        if self.rule.kind is MeasureKind.FRESHNESS and self.rule.argument.within:
            seconds = math.ceil(high / RELAXED_FRESHNESS_STEP_SECONDS) * RELAXED_FRESHNESS_STEP_SECONDS
            return self._recommend("relax", evidence, f"promise {_format_seconds(seconds)}", (seconds,))
        if self.rule.kind in ROW_LEVEL_KINDS and (percent := _round_up_to_two_digits(high)) < 100:
            change = f"allow {format_number(percent)}% of rows"
            if _can_take_tolerance(self.rule):
                return self._recommend("relax", evidence, change, (percent,))
            return self._recommend("relax", evidence, f"{change}, or widen the rule", (percent,), automatic=False)
        return None

    def _demote(self, evidence: str) -> Recommendation:
        """Recommend making the rule a warning or, if that cannot be done, dropping it."""
        has_own_severity = self.rule.name.endswith("Values") or self.rule.name in _RULES_WITH_SEVERITY
        if has_own_severity and self.rule.severity == "error":
            return self._recommend("demote", evidence, "make it a warning")
        return self._recommend("demote", evidence, "drop the rule", automatic=False)

    def _tighten_percent(self) -> Recommendation | None:
        """Recommend a lower percentage of bad rows, if the rule allows far more than there have ever been."""
        if not (self._has_bad_row_limit and self.rule.limit.percent and self._values):
            return None
        allowed = float(self.rule.limit.bounds[0])
        worst = max(self._values)
        if not (allowed >= MIN_LIMIT_PERCENT_TO_TIGHTEN and worst * MIN_SLACK_FACTOR <= allowed):
            return None
        percent = _round_up_to_two_digits(max(TIGHTENED_HEADROOM_FACTOR * worst, MIN_TIGHTENED_PERCENT))
        evidence = (
            f"{self.rule.name} allows {format_number(allowed)}% of rows, "
            f"and the worst in {self._period} was {format_number(worst)}%"
        )
        return self._recommend("tighten", evidence, f"allow {format_number(percent)}% of rows", (percent,))

    def _tighten_freshness(self) -> Recommendation | None:
        """Recommend a shorter freshness limit, if the data has always been far fresher than the SLA requires."""
        if self.rule.kind is not MeasureKind.FRESHNESS or not self.rule.argument.within:
            return None
        allowed = self.rule.argument.within
        worst_seconds = max(self._values, default=math.inf)
        if not math.isfinite(worst_seconds):
            return None
        steps = math.ceil(TIGHTENED_HEADROOM_FACTOR * worst_seconds / TIGHTENED_FRESHNESS_STEP_SECONDS)
        seconds = max(steps, 1) * TIGHTENED_FRESHNESS_STEP_SECONDS
        if MIN_FRESHNESS_GAIN_FACTOR * seconds > allowed.total_seconds():
            return None
        evidence = (
            f"{self.rule.name} allows {format_duration(allowed)}, "
            f"and the worst in {self._period} was {_format_seconds(worst_seconds)}"
        )
        return self._recommend("tighten", evidence, f"promise {_format_seconds(seconds)}", (seconds,))

    def _recommend(
        self, action: Action, evidence: str, change: str, limit: tuple[float, ...] = (), automatic: bool = True
    ) -> Recommendation:
        """Return a recommendation about this rule."""
        return Recommendation(
            action=action,
            object=self.rule.table.name if self.rule.table else None,
            field=self.rule.field.path if self.rule.field else None,
            evidence=evidence,
            change=change,
            rule=self.rule,
            limit=limit,
            automatic=automatic,
        )


def _can_take_tolerance(rule: Rule) -> bool:
    """Return whether the contract can allow a percentage of rows to break this rule."""
    return rule.name.endswith("Values") or rule.name == "condition" or (rule.name == "required" and not rule.argument)


def _format_seconds(seconds: float) -> str:
    """Return a number of seconds as a duration in words."""
    return format_duration(timedelta(seconds=seconds))


def _round_up_to_two_digits(value: float) -> float:
    """Round up to two significant digits. A value below zero becomes zero."""
    if value <= 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    steps = math.ceil(value / step - 1e-9)  # a float's error alone must not add a step
    return float(f"{steps * step:.2g}")
