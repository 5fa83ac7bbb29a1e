"""Promised against delivered, rule by rule."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from statistics import median

from contract_ops.common.formatting import format_duration, format_number, pluralize
from contract_ops.governance.audit.findings import Action, AuditFinding, Recommendation
from contract_ops.model.results import ResultPoint
from contract_ops.rules.row_level import ROW_LEVEL_KINDS
from contract_ops.rules.rule import MeasureKind, Rule

NEEDED_DAYS = 7
GAP = 5  # points between promised and delivered
MOSTLY = 0.5  # of its verdicts, beyond which a failing rule is a zombie
ALWAYS_MUTED = 0.8  # of the time
SUSTAINED = 0.95  # the share of past verdicts that a relaxed limit would have passed
HEADROOM = 1.1  # on a relaxed limit
SLACK = 4  # a limit is tightened if it is this many times the worst value, and then to half of it at most

_UPPER = ("mustBe", "mustBeLessThan", "mustBeLessOrEqualTo")
_NOT_NEGOTIABLE = (MeasureKind.SCHEMA, MeasureKind.PROFILE, MeasureKind.ERROR_BUDGET, MeasureKind.NONE)


def has_days(points: Sequence[ResultPoint]) -> int:
    return len({point.at.date() for point in points})


def runs_for_a_week(points: Sequence[ResultPoint]) -> bool:
    """Whether each of the last seven days has one."""
    days = {point.at.date() for point in points}
    return bool(days) and all(max(days) - timedelta(days=back) in days for back in range(NEEDED_DAYS))


@dataclass(frozen=True)
class SlaHistory:
    rule: Rule
    points: Sequence[ResultPoint]  # oldest first, without skips
    muted: float  # the share of that time
    incidents: int

    def judge(self) -> Iterator[Recommendation | AuditFinding]:
        rule, failed = self.rule, [point for point in self.points if point.status != "pass"]
        if not self.points or rule.name == "undeclared":
            return
        if self._is_broken():
            since = next(
                (
                    p.at
                    for p, before in zip(self.points[::-1], self.points[-2::-1], strict=False)
                    if before.status == "pass"
                ),
                self.points[0].at,
            )
            words = f"{rule.id} has failed since {since:%Y-%m-%d}, which is a fault in the pipeline"
            yield AuditFinding("pipeline_broken", rule.id, f"{words}; renegotiation is not the cure, so mend that")
        elif rule.kind in _NOT_NEGOTIABLE or has_days(self.points) < NEEDED_DAYS:
            return
        elif evidence := self._shortfall(len(failed) / len(self.points)):
            lost = sum(p.value or 0 for p in failed) if rule.kind in ROW_LEVEL_KINDS and not rule.limit.percent else 0
            yield replace(self._relaxed(evidence), pain=10 * self.incidents + has_days(failed) + math.log10(1 + lost))
        elif not failed and runs_for_a_week(self.points):
            yield from self._tightened()

    @cached_property
    def _values(self) -> list[float]:
        """In the unit of a limit: percent of rows for a rule that counts them."""
        known = [point for point in self.points if point.value is not None]
        if self.rule.kind in ROW_LEVEL_KINDS and not self.rule.limit.percent:
            return sorted(100 * (point.value or 0) / point.rows for point in known if point.rows)
        return sorted(point.value or 0 for point in known)

    def _is_broken(self) -> bool:
        """It fails now, and is either no promise that could be eased, or one that was kept until it broke."""
        last = self.points[-1]
        if last.status == "pass" or self.rule.name == "distance":
            return False
        kept = [point for point in self.points if point.status == "pass"]
        earlier = [point for point in self.points if kept and point.at <= kept[-1].at]
        was_kept = has_days(kept) >= NEEDED_DAYS and len(kept) >= 0.9 * len(earlier)
        return was_kept or last.status == "error" or self.rule.kind in (MeasureKind.SCHEMA, MeasureKind.PROFILE)

    def _shortfall(self, failing: float) -> str | None:
        rule, days = self.rule, pluralize(has_days(self.points), "day")
        if rule.kind in ROW_LEVEL_KINDS and self._values and rule.limit.operator in _UPPER:
            promised, delivered = (
                100 - (float(rule.limit.bounds[0]) if rule.limit.percent else 0),
                100 - median(self._values),
            )
            if promised - delivered > GAP and failing > MOSTLY:
                gap = f"{format_number(promised)}% of rows, and {format_number(round(delivered, 1))}% are delivered"
                return f"{rule.name} promises {gap}, over {days}"
        if rule.kind is MeasureKind.FRESHNESS:
            promised = float(rule.argument.objective.target_percent) if rule.argument.objective else 100
            if promised - 100 * (1 - failing) > GAP:
                gap = f"{format_number(promised)}% of the time, and kept {100 * (1 - failing):.0f}%"
                return f"{rule.name} is promised {gap}, over {days}"
        if failing > MOSTLY:
            return f"{rule.name} is a zombie: it failed {100 * failing:.0f}% of its checks over {days}"
        return (
            f"{rule.name} is a zombie: it was muted for {100 * self.muted:.0f}% of {days}"
            if self.muted >= ALWAYS_MUTED
            else None
        )

    def _relaxed(self, evidence: str) -> Recommendation:
        rule, values = self.rule, self._values
        if values and any(point.status != "pass" for point in self.points):
            low, high = values[int((1 - SUSTAINED) * len(values))], values[math.ceil(SUSTAINED * len(values)) - 1]
            if rule.kind is MeasureKind.ROW_COUNT:
                limit = max(math.floor(low / HEADROOM), 0), _up(high * HEADROOM)
                return self._proposal(
                    "relax", evidence, f"expect {limit[0]:,} to {format_number(limit[1])} rows", limit
                )
            if rule.kind is MeasureKind.FRESHNESS and rule.argument.within:
                seconds = math.ceil(high * HEADROOM / 900) * 900
                return self._proposal(
                    "relax", evidence, f"promise {format_duration(timedelta(seconds=seconds))}", (seconds,)
                )
            if rule.kind in ROW_LEVEL_KINDS and (percent := _up(high * HEADROOM)) < 100:
                takes_limit = (
                    rule.name.endswith("Values")
                    or rule.name == "condition"
                    or (rule.name == "required" and not rule.argument)
                )
                words = f"allow {format_number(percent)}% of rows" + ("" if takes_limit else ", or widen the rule")
                return replace(self._proposal("relax", evidence, words, (percent,)), automatic=takes_limit)
        written = rule.name.endswith("Values") or rule.name in ("condition", "sql", "rowCount")
        softer = written and rule.severity == "error"
        return replace(
            self._proposal("demote", evidence, "make it a warning" if softer else "drop the rule", ()), automatic=softer
        )

    def _tightened(self) -> Iterator[Recommendation]:
        rule, worst = self.rule, max(self._values, default=math.inf)
        days = pluralize(has_days(self.points), "day")
        if rule.kind in ROW_LEVEL_KINDS and rule.limit.percent and rule.limit.operator in _UPPER:
            now = float(rule.limit.bounds[0])
            if now >= 1 and worst * SLACK <= now:
                limit = _up(max(2 * worst, 0.1))
                evidence = f"{rule.name} allows {format_number(now)}% of rows, and the worst in {days} was {format_number(worst)}%"
                yield self._proposal("tighten", evidence, f"allow {format_number(limit)}% of rows", (limit,))
        elif rule.kind is MeasureKind.FRESHNESS and rule.argument.within:
            seconds = max(math.ceil(2 * worst / 3600), 1) * 3600 if math.isfinite(worst) else math.inf
            if 2 * seconds <= rule.argument.within.total_seconds():
                oldest = format_duration(timedelta(seconds=worst))
                evidence = (
                    f"{rule.name} allows {format_duration(rule.argument.within)}, and the worst in {days} was {oldest}"
                )
                yield self._proposal(
                    "tighten", evidence, f"promise {format_duration(timedelta(seconds=seconds))}", (seconds,)
                )

    def _proposal(self, action: Action, evidence: str, change: str, limit: tuple[float, ...]) -> Recommendation:
        rule = self.rule
        table, path = rule.table.name if rule.table else None, rule.field.path if rule.field else None
        return Recommendation(
            action=action, object=table, field=path, evidence=evidence, change=change, rule=rule, limit=limit
        )


def _up(value: float) -> float:
    """To two digits."""
    if value <= 0:
        return 0.0
    step = 10.0 ** (math.floor(math.log10(value)) - 1)
    return float(f"{math.ceil(value / step - 1e-9) * step:.2g}")
