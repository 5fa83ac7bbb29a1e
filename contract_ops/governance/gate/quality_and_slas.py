"""Changes to what a contract promises: its quality rules, its service levels and its window."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from fractions import Fraction
from itertools import pairwise
from typing import Any

from contract_ops.common.formatting import format_duration, format_number, quote_value
from contract_ops.contracts.durations import parse_duration
from contract_ops.contracts.model import Field, QualityRule, Sla, SlaCalendar
from contract_ops.contracts.thresholds import NONE_ALLOWED, Limit
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import Change, Found
from contract_ops.governance.gate.fields import values_changed
from contract_ops.governance.gate.pairing import Pairing, paired

_MORE_IS_BETTER = ("availability", "retention", "throughput", "av", "re", "th")
_LESS_IS_BETTER = ("errorrate", "timetodetect", "timetonotify", "timetorepair", "er", "td", "tn", "tr")
_A_DAY = datetime(2026, 1, 15)  # on which deadlines in two zones are compared


def quality(
    old: Sequence[QualityRule], new: Sequence[QualityRule], classified: bool = False
) -> Iterator[tuple[QualityRule, Found]]:
    """Each with the old rule, where there is one."""
    pairs, gone, come = paired(old, new, lambda rule: rule.id, _whole, _asked, lambda rule: rule.kind)
    for rule in gone:
        yield (
            rule,
            (
                change_types.DEFINITION_REWORDED if rule.kind == "text" else change_types.RULE_REMOVED,
                f"{describe_rule(rule)} was removed",
            ),
        )
    yield from ((rule, (change_types.RULE_ADDED, f"{describe_rule(rule)} was added")) for rule in come)
    for before, after in pairs:
        yield from ((before, found) for found in _rule_changed(before, after, classified))


def _rule_changed(old: QualityRule, new: QualityRule, classified: bool) -> Iterator[Found]:
    name, before, after = describe_rule(old), old.limit or NONE_ALLOWED, new.limit or NONE_ALLOWED
    differing = {
        key
        for key in {*old.arguments, *new.arguments}
        if _plain(old.arguments.get(key)) != _plain(new.arguments.get(key))
    }
    if (
        old.kind == new.kind
        and differing == {"validValues"}
        and old.arguments.get("validValues")
        and new.arguments.get("validValues")
    ):
        yield from values_changed(old.arguments["validValues"], new.arguments["validValues"], classified)
    elif old.kind == new.kind == "distance" and differing == {"threshold"}:
        a, b = old.arguments["threshold"], new.arguments["threshold"]
        looser = (b > a) != (old.arguments["method"] == "chi-square")
        yield (
            change_types.RULE_LOOSENED if looser else change_types.RULE_TIGHTENED,
            f"the threshold of {name} went from {format_number(a)} to {format_number(b)}",
        )
    elif differing or old.kind != new.kind:
        yield change_types.RULE_LOOSENED, f"{name} now asks something else, which may be less"
    looser, tighter = _admits_more(after, before, old.kind), _admits_more(before, after, old.kind)
    if looser or tighter:
        yield (
            change_types.RULE_LOOSENED if looser else change_types.RULE_TIGHTENED,
            f"{name} went from {before} to {after}",
        )
    if old.severity != new.severity:
        lowered = new.severity == "warning"
        yield (
            change_types.RULE_DOWNGRADED if lowered else change_types.RULE_TIGHTENED,
            f"{name} is now {'only a warning' if lowered else 'an error'}",
        )
    if (old.description, old.runbook) != (new.description, new.runbook):
        yield (
            change_types.DEFINITION_REWORDED if old.kind == "text" else change_types.DETAIL_CHANGED,
            f"the words of {name} changed",
        )


def _admits_more(limit: Limit, other: Limit, kind: str) -> bool:
    """Limits are made of intervals, so it is enough to try their ends, and between and beyond them."""
    if limit.percent != other.percent:
        return any(limit.bounds) or (not any(other.bounds) and limit.is_met_by(1) and not other.is_met_by(1))
    ends = sorted({Fraction(bound) for bound in (*limit.bounds, *other.bounds)} | {Fraction(0)})
    tried = [*ends, ends[0] - 1, ends[-1] + 1, *((a + b) / 2 for a, b in pairwise(ends))]
    if kind != "sql":  # counts are whole, and neither they nor percentages are negative
        tried = [
            value
            for value in (tried if limit.percent else [Fraction(int(v) + d) for v in tried for d in (-1, 0, 1)])
            if value >= 0
        ]
    return any(limit.is_met_by(value) and not other.is_met_by(value) for value in tried)


def service_levels(pairing: Pairing) -> Iterator[Change]:
    old, new = pairing.old, pairing.new

    def subject(promise: Sla) -> Hashable:
        side = old if any(promise is each for each in old.slas) else new
        return promise.kind.lower(), frozenset(pairing.same(each, side) for each in promise.elements), promise.server

    pairs, gone, come = paired(
        old.slas, new.slas, lambda p: p.id and (p.id, subject(p)), lambda p: (subject(p), p.stated), subject
    )
    found = [(each, each, change_types.SLO_LOOSENED, "was removed") for each in gone]
    found += [(each, each, change_types.SLO_TIGHTENED, "was added") for each in come]
    found += [(before, after, *each) for before, after in pairs for each in _promise_changed(before, after)]
    for before, after, kind, words in found:
        targets = [old.resolve(each) for each in before.elements]
        target = targets[0] if len(targets) == 1 else None
        table, path = (target.table.name, target.field.path) if target else (None, None)
        yield Change(kind, f"the promise of {before.kind} {words}", table, path, after.line)


def _promise_changed(old: Sla, new: Sla) -> Iterator[Found]:
    before, after = _slack(old), _slack(new)
    if before is None or after is None:
        if old.stated != new.stated:
            yield change_types.SLO_REWORDED, f"went from {quote_value(old.stated)} to {quote_value(new.stated)}"
    elif before != after:
        yield (
            change_types.SLO_LOOSENED if after > before else change_types.SLO_TIGHTENED,
            f"went from {old.stated} to {new.stated}",
        )
    if old.objective != new.objective:
        a, b = old.objective, new.objective
        looser = a and (not b or b.target_percent < a.target_percent or b.window > a.window)
        shown = [
            f"{format_number(each.target_percent)}% of {format_duration(each.window)}" if each else "none"
            for each in (a, b)
        ]
        # A first objective adds a rule, but may also be read as a promise for only part of the time.
        yield (
            change_types.SLO_LOOSENED if looser else change_types.SLO_TIGHTENED if a else change_types.SLO_REWORDED,
            f"has its objective changed from {shown[0]} to {shown[1]}",
        )
    days, now = old.calendar or SlaCalendar(), new.calendar or SlaCalendar()
    if days.timezone != now.timezone:
        yield change_types.SLO_REWORDED, f"counts its days in {now.timezone}, not {days.timezone}"
    if (days.days, days.holidays) != (now.days, now.holidays):
        listed = (
            isinstance(days.holidays, tuple)
            and isinstance(now.holidays, tuple)
            and set(now.holidays) <= set(days.holidays)
        )
        no_fewer = now.days >= days.days and (listed or now.holidays in (None, days.holidays))
        yield (
            (change_types.SLO_TIGHTENED, "holds on no fewer days")
            if no_fewer
            else (change_types.SLO_LOOSENED, "holds on fewer days")
        )


def _slack(promise: Sla) -> float | None:
    """A number that grows as the promise gets easier to keep, if there is one."""
    if promise.within is not None:
        return promise.within.total_seconds()
    if promise.deadline:
        return datetime.combine(_A_DAY, promise.deadline).timestamp()
    name = re.sub("[-_ ]", "", promise.kind.lower())
    sign = -1 if name in _MORE_IS_BETTER else 1 if name in _LESS_IS_BETTER else 0
    with suppress(ValueError):
        return sign * float(re.sub("%|percent", "", promise.stated)) if sign else None
    with suppress(ValueError):
        return sign * (parse_duration(promise.stated) / timedelta(seconds=1))
    return None


def window(pairing: Pairing) -> Iterator[Change]:
    old, new = pairing.old.window, pairing.new.window
    if old and new:
        columns = {pairing.fields.get(each.field) for each in old.columns if each.table in pairing.tables}
        if old.timezone != new.timezone:
            yield Change(change_types.TIMEZONE_CHANGED, f"windows are cut in {new.timezone}, not {old.timezone}")
        if old.every != new.every or not columns <= {each.field for each in new.columns}:
            yield Change(change_types.SLO_LOOSENED, "the window changed, and with it what each rule is judged on")
        if old.delay != new.delay:
            kind = change_types.SLO_LOOSENED if new.delay > old.delay else change_types.SLO_TIGHTENED
            yield Change(
                kind, f"the window's delay went from {format_duration(old.delay)} to {format_duration(new.delay)}"
            )
    elif old or new:
        yield (
            Change(change_types.SLO_LOOSENED, "the window was removed")
            if old
            else Change(change_types.SLO_TIGHTENED, "a window was added")
        )


def dead_letters(pairing: Pairing) -> Iterator[Change]:
    old, new = pairing.old.dead_letter, pairing.new.dead_letter
    if old != new:
        before, after = (
            100 if not each or each.max_rejected_percent is None else each.max_rejected_percent for each in (old, new)
        )
        if old and (not new or after > before):
            yield Change(
                change_types.SLO_LOOSENED, "more rows may be rejected" if new else "bad rows are no longer held back"
            )
        else:
            yield Change(
                change_types.SLO_TIGHTENED if after < before or not old else change_types.DETAIL_CHANGED,
                "the terms for dead letters changed",
            )


def describe_rule(rule: QualityRule) -> str:
    return f"the {rule.kind} rule" + (f" {quote_value(rule.id)}" if rule.id else "")


def rule_mentions_field(rule: QualityRule, field: Field) -> bool:
    return any(
        _word(name).search(str(value))
        for value in rule.arguments.values()
        for name in (field.name, field.column)
        if name
    )


def respelt(rule: QualityRule, names: Mapping[str, str]) -> QualityRule:
    """The same rule, asked of fields that were renamed."""

    def value(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [value(each) for each in argument]
        return (
            _word(*names).sub(lambda found: names.get(found[0], found[0]), argument)
            if isinstance(argument, str)
            else argument
        )

    return replace(rule, arguments={key: value(each) for key, each in rule.arguments.items()}) if names else rule


def _word(*names: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?![\w(])", re.IGNORECASE)


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return sorted(map(repr, value))
    # Space inside a quoted literal is part of its value.
    return re.sub(r"('[^']*')|\s+", lambda found: found[1] or " ", value).strip() if isinstance(value, str) else value


def _asked(rule: QualityRule) -> Hashable:
    return rule.kind, repr(sorted((key, _plain(value)) for key, value in rule.arguments.items()))


def _whole(rule: QualityRule) -> Hashable:
    return _asked(rule), rule.limit, rule.severity, rule.description
