"""Compare what two versions of a contract guarantee: quality rules, SLAs, the window and the dead-letter policy."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from contract_ops.common.formatting import format_duration, format_number, quote_value
from contract_ops.contracts.durations import parse_duration
from contract_ops.contracts.model import (
    DeadLetterPolicy,
    Field,
    QualityRule,
    Sla,
    SlaCalendar,
    SlaObjective,
    WindowSpec,
)
from contract_ops.contracts.thresholds import NONE_ALLOWED
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import Change, ChangeType, Difference
from contract_ops.governance.gate.fields import compare_allowed_values
from contract_ops.governance.gate.limits import admits_more
from contract_ops.governance.gate.pairing import Pairing, pair_by_keys

# The SLA properties of ODCS, and their abbreviations.
_MORE_IS_BETTER = ("availability", "retention", "throughput", "av", "re", "th")
_LESS_IS_BETTER = ("errorrate", "timetodetect", "timetonotify", "timetorepair", "er", "td", "tn", "tr")
_REFERENCE_DAY = datetime(2026, 1, 15)  # an arbitrary day, on which deadlines in two time zones are compared


def describe_rule(rule: QualityRule) -> str:
    """Return how a message refers to a quality rule, such as `the rowCount rule 'volume'`."""
    return f"the {rule.kind} rule {quote_value(rule.id)}" if rule.id else f"the {rule.kind} rule"


def rule_mentions_field(rule: QualityRule, field: Field) -> bool:
    """Return whether any argument of a rule, such as its SQL, holds a field's name or column as a word."""
    patterns = [_name_pattern(name) for name in (field.name, field.column) if name]
    return any(pattern.search(str(value)) for value in rule.arguments.values() for pattern in patterns)


def rename_fields_in_rule(rule: QualityRule, new_names: Mapping[str, str]) -> QualityRule:
    """Return the rule with each old field name in its arguments replaced by the new one."""
    if not new_names:
        return rule
    pattern = _name_pattern(*new_names)

    def rename(argument: Any) -> Any:
        if isinstance(argument, list | tuple):
            return [rename(item) for item in argument]
        if isinstance(argument, str):
            return pattern.sub(lambda match: new_names.get(match[0], match[0]), argument)
        return argument

    return replace(rule, arguments={key: rename(argument) for key, argument in rule.arguments.items()})


def _name_pattern(*names: str) -> re.Pattern[str]:
    """Return a pattern that matches any of these names as a whole word, unless it is called as a function."""
    return re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, names))})(?![\w(])", re.IGNORECASE)


def compare_rules(
    old: Sequence[QualityRule], new: Sequence[QualityRule], classified: bool = False
) -> Iterator[tuple[QualityRule, Difference]]:
    """Yield each difference between two lists of quality rules, with the old rule, or the new one if it was added."""
    pairs, removed, added = pair_by_keys(
        old,
        new,
        lambda rule: rule.id,
        lambda rule: (_metric_key(rule), rule.limit, rule.severity, rule.description),
        _metric_key,
        lambda rule: rule.kind,
    )
    for rule in removed:
        change_type = change_types.DEFINITION_REWORDED if rule.kind == "text" else change_types.RULE_REMOVED
        yield rule, (change_type, f"{describe_rule(rule)} was removed")
    for rule in added:
        yield rule, (change_types.RULE_ADDED, f"{describe_rule(rule)} was added")
    for old_rule, new_rule in pairs:
        for difference in _compare_rule(old_rule, new_rule, classified):
            yield old_rule, difference


def _metric_key(rule: QualityRule) -> Hashable:
    """Return a key that is equal for two rules that measure the same thing, whatever their limits."""
    return rule.kind, repr(sorted((key, _normalize_argument(value)) for key, value in rule.arguments.items()))


def _normalize_argument(value: object) -> object:
    """Return a rule's argument without what does not matter: the order of a list, and runs of white space."""
    if isinstance(value, list | tuple):
        return sorted(map(repr, value))
    if isinstance(value, str):
        # Space inside a quoted literal is part of its value.
        return re.sub(r"('[^']*')|\s+", lambda match: match[1] or " ", value).strip()
    return value


def _compare_rule(old: QualityRule, new: QualityRule, classified: bool) -> Iterator[Difference]:
    """Yield the changes to one rule's arguments, limit, severity and wording."""
    name = describe_rule(old)
    yield from _compare_arguments(old, new, classified)
    yield from _compare_limit(old, new)
    if old.severity != new.severity:
        if new.severity == "warning":
            yield change_types.RULE_DOWNGRADED, f"{name} is now only a warning"
        else:
            yield change_types.RULE_TIGHTENED, f"{name} is now an error"
    if (old.description, old.runbook) != (new.description, new.runbook):
        change_type = change_types.DEFINITION_REWORDED if old.kind == "text" else change_types.DETAIL_CHANGED
        yield change_type, f"the words of {name} changed"


def _compare_arguments(old: QualityRule, new: QualityRule, classified: bool) -> Iterator[Difference]:
    """Yield the change to what a rule measures. One whose direction cannot be told counts as loosening the rule."""
    changed = _find_changed_arguments(old, new)
    same_kind = old.kind == new.kind
    old_values = old.arguments.get("validValues")
    new_values = new.arguments.get("validValues")
    if same_kind and changed == {"validValues"} and old_values and new_values:
        yield from compare_allowed_values(old_values, new_values, classified)
    elif same_kind and old.kind == "distance" and changed == {"threshold"}:
        yield _describe_threshold_change(old, new)
    elif changed or not same_kind:
        yield change_types.RULE_LOOSENED, f"{describe_rule(old)} now asks something else, which may be less"


def _find_changed_arguments(old: QualityRule, new: QualityRule) -> set[str]:
    """Return the names of the arguments that differ between two rules."""
    return {
        key
        for key in {*old.arguments, *new.arguments}
        if _normalize_argument(old.arguments.get(key)) != _normalize_argument(new.arguments.get(key))
    }


def _describe_threshold_change(old: QualityRule, new: QualityRule) -> Difference:
    """Return the change to a distance rule's threshold."""
    before = old.arguments["threshold"]
    after = new.arguments["threshold"]
    # Chi-square's threshold is a p-value, below which the rule fails. The others are distances, above which it fails.
    is_looser = after <= before if old.arguments["method"] == "chi-square" else after > before
    change_type = change_types.RULE_LOOSENED if is_looser else change_types.RULE_TIGHTENED
    message = f"the threshold of {describe_rule(old)} went from {format_number(before)} to {format_number(after)}"
    return change_type, message


def _compare_limit(old: QualityRule, new: QualityRule) -> Iterator[Difference]:
    """Yield the change to a rule's limit. It is loosened if it accepts any value that it used to reject."""
    before = old.limit or NONE_ALLOWED
    after = new.limit or NONE_ALLOWED
    if admits_more(after, before, old.kind):
        yield change_types.RULE_LOOSENED, f"{describe_rule(old)} went from {before} to {after}"
    elif admits_more(before, after, old.kind):
        yield change_types.RULE_TIGHTENED, f"{describe_rule(old)} went from {before} to {after}"


def compare_slas(pairing: Pairing) -> Iterator[Change]:
    """Yield a change for each SLA that was removed, added or edited."""

    def subject_of(sla: Sla) -> Hashable:
        contract = pairing.old if any(sla is old_sla for old_sla in pairing.old.slas) else pairing.new
        elements = frozenset(pairing.identify(element, contract) for element in sla.elements)
        return sla.kind.lower(), elements, sla.server

    def change_to(sla: Sla, change_type: ChangeType, what_happened: str, line: int) -> Change:
        message = f"the promise of {sla.kind} {what_happened}"
        target = pairing.old.resolve(sla.elements[0]) if len(sla.elements) == 1 else None
        if target:
            return Change(change_type, message, target.table.name, target.field.path, line)
        return Change(change_type, message, line=line)

    pairs, removed, added = pair_by_keys(
        pairing.old.slas,
        pairing.new.slas,
        lambda sla: sla.id and (sla.id, subject_of(sla)),
        lambda sla: (subject_of(sla), sla.stated),
        subject_of,
    )
    for sla in removed:
        yield change_to(sla, change_types.SLO_LOOSENED, "was removed", sla.line)
    for sla in added:
        yield change_to(sla, change_types.SLO_TIGHTENED, "was added", sla.line)
    for old, new in pairs:
        for change_type, what_happened in _compare_sla(old, new):
            yield change_to(old, change_type, what_happened, new.line)


def _compare_sla(old: Sla, new: Sla) -> Iterator[Difference]:
    """Yield the changes to one SLA's value, objective and calendar. The caller puts its name before each message."""
    old_slack = _slack_of(old)
    new_slack = _slack_of(new)
    if old_slack is None or new_slack is None:
        if old.stated != new.stated:
            yield change_types.SLO_REWORDED, f"went from {quote_value(old.stated)} to {quote_value(new.stated)}"
    elif old_slack != new_slack:
        change_type = change_types.SLO_LOOSENED if new_slack > old_slack else change_types.SLO_TIGHTENED
        yield change_type, f"went from {old.stated} to {new.stated}"
    yield from _compare_objective(old.objective, new.objective)
    yield from _compare_calendar(old.calendar or SlaCalendar(), new.calendar or SlaCalendar())


def _slack_of(sla: Sla) -> float | None:
    """Return a number that grows as an SLA gets easier to meet, or None if its value cannot be read as one."""
    if sla.within is not None:
        return sla.within.total_seconds()
    if sla.deadline:
        return datetime.combine(_REFERENCE_DAY, sla.deadline).timestamp()
    name = re.sub("[-_ ]", "", sla.kind.lower())
    if name not in (*_MORE_IS_BETTER, *_LESS_IS_BETTER):
        return None
    sign = -1 if name in _MORE_IS_BETTER else 1
    with suppress(ValueError):
        return sign * float(re.sub("%|percent", "", sla.stated))
    with suppress(ValueError):
        return sign * (parse_duration(sla.stated) / timedelta(seconds=1))
    return None


def _compare_objective(old: SlaObjective | None, new: SlaObjective | None) -> Iterator[Difference]:
    """Yield the change to the share of time for which an SLA must be met."""
    if old == new:
        return
    message = f"has its objective changed from {_describe_objective(old)} to {_describe_objective(new)}"
    if not old:
        # A first objective adds a rule, but may also be read as limiting the SLA to part of the time.
        yield change_types.SLO_REWORDED, message
    elif not new or new.target_percent < old.target_percent or new.window > old.window:
        yield change_types.SLO_LOOSENED, message
    else:
        yield change_types.SLO_TIGHTENED, message


def _describe_objective(objective: SlaObjective | None) -> str:
    """Return an objective for a message, such as `99% of 30 d`."""
    return f"{format_number(objective.target_percent)}% of {format_duration(objective.window)}" if objective else "none"


def _compare_calendar(old: SlaCalendar, new: SlaCalendar) -> Iterator[Difference]:
    """Yield the changes to the days on which an SLA applies, and to their time zone."""
    if old.timezone != new.timezone:
        yield change_types.SLO_REWORDED, f"counts its days in {new.timezone}, not {old.timezone}"
    if (old.days, old.holidays) == (new.days, new.holidays):
        return
    if new.days >= old.days and not _may_add_holidays(old, new):
        yield change_types.SLO_TIGHTENED, "holds on no fewer days"
    else:
        yield change_types.SLO_LOOSENED, "holds on fewer days"


def _may_add_holidays(old: SlaCalendar, new: SlaCalendar) -> bool:
    """Return whether the new calendar may have a holiday that the old one lacks. Only lists of dates are compared."""
    if isinstance(old.holidays, tuple) and isinstance(new.holidays, tuple):
        return not set(new.holidays) <= set(old.holidays)
    return new.holidays not in (None, old.holidays)


def compare_window(pairing: Pairing) -> Iterator[Change]:
    """Yield the changes to how a contract divides its rows into time windows."""
    old = pairing.old.window
    new = pairing.new.window
    if old and new:
        yield from _compare_window_settings(pairing, old, new)
        yield from _compare_change_detection(pairing, old, new)
    elif old:
        yield Change(change_types.SLO_LOOSENED, "the window was removed")
    elif new:
        yield Change(change_types.SLO_TIGHTENED, "a window was added")


def _compare_window_settings(pairing: Pairing, old: WindowSpec, new: WindowSpec) -> Iterator[Change]:
    """Yield the changes to a window's time zone, length, time columns and delay."""
    if old.timezone != new.timezone:
        yield Change(change_types.TIMEZONE_CHANGED, f"windows are cut in {new.timezone}, not {old.timezone}")
    old_time_columns = {pairing.fields.get(column.field) for column in old.columns if column.table in pairing.tables}
    if old.every != new.every or not old_time_columns <= {column.field for column in new.columns}:
        yield Change(change_types.SLO_LOOSENED, "the window changed, and with it what each rule is judged on")
    if old.delay != new.delay:
        change_type = change_types.SLO_LOOSENED if new.delay > old.delay else change_types.SLO_TIGHTENED
        message = f"the window's delay went from {format_duration(old.delay)} to {format_duration(new.delay)}"
        yield Change(change_type, message)


def _compare_change_detection(pairing: Pairing, old: WindowSpec, new: WindowSpec) -> Iterator[Change]:
    """Yield the changes to how soon an update of an old row is found: to `updatedColumn` and `fullCheck`."""
    for old_table, new_table in pairing.tables.items():
        before, after = old.updated_column_of(old_table), new.updated_column_of(new_table)
        if before and not after:
            message = f"the updatedColumn {quote_value(before.field.path)} was dropped, so updates are found later"
            yield Change(change_types.SLO_LOOSENED, message, old_table.name)
        elif after and not before:
            message = f"the updatedColumn {quote_value(after.field.path)} was added"
            yield Change(change_types.SLO_TIGHTENED, message, old_table.name)
        elif before and after and pairing.fields.get(before.field) is not after.field:
            message = f"the updatedColumn went from {quote_value(before.field.path)} to {quote_value(after.field.path)}"
            yield Change(change_types.SLO_LOOSENED, message, old_table.name)
    if old.full_check != new.full_check:
        change_type = change_types.SLO_LOOSENED if new.full_check > old.full_check else change_types.SLO_TIGHTENED
        lengths = f"from {format_duration(old.full_check)} to {format_duration(new.full_check)}"
        yield Change(change_type, f"the window's fullCheck went {lengths}")


def compare_dead_letter_policy(old: DeadLetterPolicy | None, new: DeadLetterPolicy | None) -> Iterator[Change]:
    """Yield the change to whether bad rows are split off as dead letters, and to how many may be."""
    if old == new:
        return
    if not new:
        yield Change(change_types.SLO_LOOSENED, "bad rows are no longer held back")
    elif not old or _max_rejected_percent(new) < _max_rejected_percent(old):
        yield Change(change_types.SLO_TIGHTENED, "the terms for dead letters changed")
    elif _max_rejected_percent(new) > _max_rejected_percent(old):
        yield Change(change_types.SLO_LOOSENED, "more rows may be rejected")
    else:
        yield Change(change_types.DETAIL_CHANGED, "the terms for dead letters changed")


def _max_rejected_percent(policy: DeadLetterPolicy) -> Decimal:
    """Return the percentage of rows that may be rejected, which is all of them unless the policy says otherwise."""
    return Decimal(100) if policy.max_rejected_percent is None else policy.max_rejected_percent
