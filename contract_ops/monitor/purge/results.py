"""Take the values of hidden fields out of results, and out of the breaches and incidents that repeat them.

A message is free text, so one that may hold such a value is replaced whole. Statuses and counts always stay.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from contract_ops.model.breaches import Breach
from contract_ops.model.incidents import Failure
from contract_ops.model.results import AGE_RULES, UNREPAIRED, Result, Sample
from contract_ops.monitor.purge.hidden import RULES_WITH_SQL_ANSWER, HiddenFields
from contract_ops.rules.scopes import order_of_magnitude

REMOVED = "its details were removed, as they may have shown a value that is now private"

_RULES_THAT_QUOTE_FILES = ("wellFormed", "undeclared", "present")  # a file's lines or column names may be values
_SHOWS_A_VALUE = re.compile(r"'|ENUM\(|STRUCT\(| UTC\)")  # quoted text, a stored type's members, or the newest time
_ROUNDED_AGE = "up to"


def purge_result(result: Result, hidden: HiddenFields) -> Result:
    """Return a result without the values of hidden fields."""
    samples = tuple(_purge_sample(sample, result, hidden) for sample in result.samples)
    purged = replace(
        result,
        message=hidden.mask_partitions(result.message),
        samples=() if _quotes_a_file(result, hidden) else samples,
        segment=result.segment and replace(result.segment, value=hidden.mask_partitions(result.segment.value)),
        window_result=result.window_result and purge_result(result.window_result, hidden),
    )
    if result.rule_name == "enum" and result.expected and hidden.is_classified(result.object, result.field):
        purged = replace(purged, expected="one of the declared values")
    if _has_private_value(result, hidden):
        purged = replace(purged, value=None, expected=result.expected if result.rule_name == "sql" else None)
    elif not _may_have_private_message(result, hidden):
        return purged
    return replace(purged, message=REMOVED, estimate=None, figures={}, segment=None)


def purge_breach(breach: Breach, hidden: HiddenFields) -> Breach:
    """Return a breach without the values of hidden fields. Its distance from a limit would give its value away."""
    latest = breach.latest
    size = order_of_magnitude(latest.size) if _has_private_value(latest.result, hidden) else latest.size
    return replace(breach, latest=replace(latest, result=purge_result(latest.result, hidden), size=size))


def purge_failure(failure: Failure, hidden: HiddenFields) -> Failure:
    """Return an incident's failure without the values of hidden fields."""
    names = [table.name for table in hidden.contract.tables if f"{failure.subject}.".startswith(f"{table.name}.")]
    object_name = max(names, key=len, default=None)
    path = failure.subject.removeprefix(object_name)[1:] if object_name else None
    result = Result(
        id=failure.id,
        object=object_name,
        field=path or None,
        rule=failure.rule,
        status="error" if failure.health == "error" else "fail",
        severity="error",
        value=0,  # it may have had one
        message=failure.found,
        expected=failure.expected,
    )
    purged = purge_result(result, hidden)
    names_hidden_segment = hidden.is_mentioned(object_name, failure.segment or "")
    is_removed = purged.message == REMOVED or names_hidden_segment
    return replace(
        failure,
        found=REMOVED if is_removed else purged.message,
        expected=purged.expected,
        segment=None if is_removed else failure.segment,
        samples=() if hidden.covers(object_name, path) or _holds_hidden_key(result, hidden) else failure.samples,
    )


def _has_private_value(result: Result, hidden: HiddenFields) -> bool:
    """Return whether a result's `value` may give a hidden one away: an answer of SQL, or a classified time's age."""
    rule = result.rule_name
    if rule in RULES_WITH_SQL_ANSWER:
        rule_id = (result.planned_id or result.id).removesuffix(f".{UNREPAIRED}")
        has_figures = result.value is not None or rule != "sql"  # a message may have those of several groups
        return has_figures and rule_id not in hidden.public_answer_ids
    is_exact_age = rule in AGE_RULES and result.value is not None and _ROUNDED_AGE not in result.message
    return is_exact_age and hidden.is_classified(result.object, result.field)


def _may_have_private_message(result: Result, hidden: HiddenFields) -> bool:
    """Return whether a result's message may show a value of a hidden field."""
    if result.status == "error" or _quotes_a_file(result, hidden):
        return True
    if hidden.covers_segment(result.object, result.segment) or _names_hidden_segment(result, hidden):
        return True
    if result.rule_name == "drift":
        has_finding = result.status == "fail" or result.message.startswith(f"{result.field} ")
        is_own_finding = has_finding and result.field is not None and hidden.covers(result.object, result.field)
        return is_own_finding or hidden.is_mentioned(result.object, result.message)
    is_own = result.field is not None and hidden.covers(result.object, result.field)
    return is_own and bool(_SHOWS_A_VALUE.search(result.message))


def _names_hidden_segment(result: Result, hidden: HiddenFields) -> bool:
    """Return whether a message has `field = 'value'` for a hidden field."""
    return any(hidden.covers(result.object, path) for path in re.findall(r"(\S+) = '", result.message))


def _quotes_a_file(result: Result, hidden: HiddenFields) -> bool:
    """Return whether a result quotes lines or column names from the files of an object with hidden fields."""
    return result.rule in _RULES_THAT_QUOTE_FILES and result.status == "fail" and hidden.touches(result.object)


def _holds_hidden_key(result: Result, hidden: HiddenFields) -> bool:
    """Return whether a result is that of a foreign key, in an object that refers to a hidden field."""
    return result.rule_name == "foreignKey" and hidden.is_referred_to(result.object)


def _purge_sample(sample: Sample, result: Result, hidden: HiddenFields) -> Sample:
    """Return a sample of a result with only its place and its other fields' values."""

    def without_hidden(values: Mapping[str, str | None]) -> dict[str, str | None]:
        return {path: value for path, value in values.items() if not hidden.covers(result.object, path)}

    values = {} if _holds_hidden_key(result, hidden) else without_hidden(sample.values)
    return Sample(hidden.mask_partitions(sample.place), values, without_hidden(sample.key))
