"""Compare the SLAs of two versions of a contract, each on the timestamps that it is really measured on."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, timedelta

from contract_ops.common.formatting import format_duration, format_number, quote_value
from contract_ops.contracts.durations import parse_duration
from contract_ops.contracts.model import Contract, ResolvedField, Sla, SlaCalendar, SlaObjective
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import Change, ChangeType, Difference
from contract_ops.governance.gate.pairing import Pairing, pair_by_keys
from contract_ops.governance.gate.plans import Plans
from contract_ops.governance.gate.unrated import compare_unrated
from contract_ops.rules.rule import Rule

# The SLA properties of ODCS, and their abbreviations.
_MORE_IS_BETTER = ("availability", "retention", "throughput", "av", "re", "th")
_LESS_IS_BETTER = ("errorrate", "timetodetect", "timetonotify", "timetorepair", "er", "td", "tn", "tr")
# Deadlines in two time zones are compared in winter and in summer, as only one of the zones may change its clocks.
_REFERENCE_DAYS = (date(2026, 1, 15), date(2026, 7, 15))
_DAYS_IN_WEEK = 7

_Holidays = str | tuple[date, ...] | None


def compare_slas(pairing: Pairing, plans: Plans) -> Iterator[Change]:
    """Yield a change for each SLA that was removed, added or edited, or that can no longer be measured."""
    old_rules, new_rules = _select_sla_rules(plans.old), _select_sla_rules(plans.new)

    def declared_subject(rule: Rule) -> Hashable:
        contract = pairing.old if rule in old_rules else pairing.new
        elements = frozenset(pairing.identify(element, contract) for element in rule.argument.elements)
        return rule.name.lower(), elements, rule.argument.server

    def subject(rule: Rule) -> Hashable:
        if not rule.field:
            return declared_subject(rule)
        return rule.name.lower(), pairing.fields.get(rule.field, rule.field), rule.argument.server

    def unmeasured_or_its_repair(rule: Rule) -> Hashable:
        is_candidate = bool(rule.unmeasured) if rule in old_rules else not rule.unmeasured
        return (rule.name, rule.argument.server) if is_candidate else None

    pairs, removed, added = pair_by_keys(
        old_rules,
        new_rules,
        lambda rule: (subject(rule), replace(rule.argument, elements=())),
        lambda rule: rule.declared_id and (rule.declared_id, subject(rule)),
        lambda rule: (subject(rule), rule.argument.stated),
        subject,
        declared_subject,
        unmeasured_or_its_repair,
    )
    for rule in removed:
        yield _change_to(rule, pairing.old, change_types.SLO_LOOSENED, "was removed", rule.line)
    for rule in added:
        yield _change_to(rule, pairing.new, change_types.SLO_TIGHTENED, "was added", rule.line)
    for old, new in pairs:
        differences = list(_compare_measurement(pairing, old, new))
        if old.unmeasured or not new.unmeasured:
            differences += _compare_sla(old.argument, new.argument)
        yield from (_change_to(old, pairing.old, *difference, new.line) for difference in differences)


def _select_sla_rules(rules: list[Rule]) -> list[Rule]:
    """Return one rule for each SLA and timestamp. An error budget is compared as part of its SLA."""
    return [rule for rule in rules if isinstance(rule.argument, Sla) and rule.name != "errorBudget"]


def _change_to(rule: Rule, contract: Contract, change_type: ChangeType, what_happened: str, line: int) -> Change:
    """Return a change to an SLA, placed on the field that it is measured on, or else on the only one that it names."""
    message = f"the promise of {rule.name} {what_happened}"
    elements = rule.argument.elements
    target = contract.resolve(elements[0]) if len(elements) == 1 else None
    if rule.table and rule.field:
        target = ResolvedField(rule.table, rule.field_path)
    if target:
        return Change(change_type, message, target.table.name, target.field.path, line)
    return Change(change_type, message, line=line)


def _compare_measurement(pairing: Pairing, old: Rule, new: Rule) -> Iterator[Difference]:
    """Yield the change to whether an SLA is measured, and on which timestamp."""
    if old.unmeasured:
        if not new.unmeasured:
            yield change_types.SLO_TIGHTENED, "is now measured"
    elif new.unmeasured:
        yield change_types.SLO_LOOSENED, f"is no longer checked: {new.unmeasured.reason}"
    elif old.field and new.field and pairing.fields.get(old.field) is not new.field:
        yield change_types.SLO_LOOSENED, f"is now measured on {quote_value(new.field.path)}"


def _compare_sla(old: Sla, new: Sla) -> Iterator[Difference]:
    """Yield the changes to one SLA's value, objective and calendar. The caller puts its name before each message."""
    old_slack = _slack_of(old)
    new_slack = _slack_of(new)
    if not old_slack or not new_slack:
        if old.stated != new.stated:
            yield change_types.SLO_REWORDED, f"went from {quote_value(old.stated)} to {quote_value(new.stated)}"
    elif old_slack != new_slack:
        is_looser = any(after > before for before, after in zip(old_slack, new_slack, strict=False))
        change_type = change_types.SLO_LOOSENED if is_looser else change_types.SLO_TIGHTENED
        yield change_type, f"went from {old.stated} to {new.stated}"
    if any(compare_unrated(old, new)):
        yield change_types.SLO_LOOSENED, "has other terms, which may ask less"
    yield from _compare_objective(old.objective, new.objective)
    yield from _compare_calendar(old.calendar or SlaCalendar(), new.calendar or SlaCalendar())


def _slack_of(sla: Sla) -> tuple[float, ...]:
    """Return numbers that grow as an SLA gets easier to meet, or none if its value cannot be read as a number."""
    if sla.within is not None:
        return (sla.within.total_seconds(),)
    if sla.deadline:
        return tuple(datetime.combine(day, sla.deadline).timestamp() for day in _REFERENCE_DAYS)
    name = re.sub("[-_ ]", "", sla.kind.lower())
    if name not in (*_MORE_IS_BETTER, *_LESS_IS_BETTER):
        return ()
    sign = -1 if name in _MORE_IS_BETTER else 1
    with suppress(ValueError):
        return (sign * float(re.sub("%|percent", "", sla.stated)),)
    with suppress(ValueError):
        return (sign * (parse_duration(sla.stated) / timedelta(seconds=1)),)
    return ()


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
        has_days_off = len(new.days) < _DAYS_IN_WEEK or new.holidays  # which then begin and end at other times
        change_type = change_types.SLO_LOOSENED if has_days_off else change_types.SLO_REWORDED
        yield change_type, f"counts its days in {new.timezone}, not {old.timezone}"
    if (old.days, old.holidays) == (new.days, new.holidays):
        return
    if new.days >= old.days and not may_add_holidays(old.holidays, new.holidays):
        yield change_types.SLO_TIGHTENED, "holds on no fewer days"
    else:
        yield change_types.SLO_LOOSENED, "holds on fewer days"


def may_add_holidays(old: _Holidays, new: _Holidays) -> bool:
    """Return whether the new holidays may include one that the old lack. Only lists of dates are compared."""
    if isinstance(old, tuple) and isinstance(new, tuple):
        return not set(new) <= set(old)
    return new not in (None, old)
