"""Turn one rule's measurement into its result."""

from __future__ import annotations

import unicodedata
from dataclasses import replace
from datetime import datetime
from fractions import Fraction

from contract_ops.common.formatting import counted, number, quoted
from contract_ops.contracts.model import NUMERIC, TEMPORAL, Field
from contract_ops.model.measurements import Answer, Arrival, Count, Shape, Slot, TableMeasurements, Unmeasured
from contract_ops.model.results import Result
from contract_ops.rules import messages
from contract_ops.rules.freshness import judge_arrival
from contract_ops.rules.results import unmeasured, verdict
from contract_ops.rules.rule import Method, Rule
from contract_ops.rules.schema import judge_shape, stored_as, stored_otherwise

_NOT_BACKFILLED = Unmeasured("judged on the whole dataset, in the newest report only", "skip")
_ALIKE = (NUMERIC, ("date", "timestamp"), ("object", "map"), ("array", "vector"))


def obstacle(
    rule: Rule, measured: TableMeasurements | Unmeasured | None, window: Slot, newest: bool
) -> Unmeasured | None:
    """Why this report has no measurement for the rule, if it has none."""
    if rule.unmeasured or measured is None:
        return rule.unmeasured
    if isinstance(measured, Unmeasured):
        return (
            measured
            if rule.name == "source" or measured.status == "skip"
            else Unmeasured("the source could not be read", "skip")
        )
    if not (newest or rule.windowed or rule.name in ("source", "present")):
        return _NOT_BACKFILLED
    outcome = measured.outcomes.get((rule.id, window if rule.windowed else None))
    return outcome if isinstance(outcome, Unmeasured) else None


def judge(rule: Rule, measured: TableMeasurements, window: Slot, as_of: datetime, newest: bool) -> Result:
    """For a rule with no `obstacle`, other than one that is judged against history."""
    slot = window if rule.windowed else None
    if rule.method is Method.SHAPE:
        # An older window lacks a column only if its own rows come from files that do.
        own_rows = measured.outcomes.get((rule.id, window))
        if not newest and isinstance(own_rows, Count) and not own_rows.violations:
            return verdict(rule, "pass", "the column is there", 0)
        return judge_shape(rule, measured.shape, measured.rows[None])
    if rule.method is Method.VOLUME:
        rows = measured.rows[slot]
        return _limited(rule, Fraction(rows), counted(rows, "row"), rows=rows, expected=f"{rule.limit} rows")
    match outcome := measured.outcomes[rule.id, slot]:
        case Arrival():
            return judge_arrival(rule, outcome, as_of)
        case Answer(value):
            message = f"the query returned {_shown(rule, value)}" + (
                f" ({rule.description})" if rule.description else ""
            )
            return _limited(rule, value, message, rows=measured.rows[slot], expected=str(rule.limit))
        case Count():
            return _stored(rule, _counted(rule, outcome), measured.shape)
    return unmeasured(rule, outcome)


def _limited(rule: Rule, value: Fraction, message: str, **more: object) -> Result:
    if rule.limit.on_excluded_end(value):
        message += ", exactly on an end, which mustBeBetween excludes"
    return verdict(rule, "pass" if rule.limit.holds(value) else "fail", message, value, **more)


def _shown(rule: Rule, value: Fraction) -> str:
    """Rounded for display, but never so far that it reads as the limit that it misses."""
    text = number(value)
    return repr(float(value)) if any(Fraction(text.replace(",", "")) == b != value for b in rule.limit.bounds) else text


def _counted(rule: Rule, count: Count) -> Result:
    if rule.limit.percent and not count.rows:
        return verdict(rule, "skip", "there are no rows to take a percentage of", rows=0)
    value = rule.value(count.violations, count.rows)
    share = f" ({_shown(rule, value)}%)" if rule.limit.percent else ""
    message = f"{count.violations:,} of {count.rows:,} rows{share} {messages.breach(rule)}{_near_miss(rule, count)}"
    result = _limited(rule, value, message, rows=count.rows, expected=messages.expected(rule))
    return replace(result, samples=count.samples) if result.status == "fail" else result


def _near_miss(rule: Rule, count: Count) -> str:
    allowed = (
        rule.argument
        if rule.name == "enum"
        else rule.argument.get("validValues", ())
        if rule.name == "invalidValues"
        else ()
    )
    by_folded = {_squeezed(value): value for value in allowed if isinstance(value, str)}
    for value in (value for sample in count.samples for value in sample.values.values() if value is not None):
        if (meant := by_folded.get(_squeezed(value), value)) != value:
            alike = unicodedata.normalize("NFC", value) == unicodedata.normalize("NFC", meant)
            how = "how its accents are encoded" if alike else "case or spaces"
            return f"; {quoted(value)} differs from {quoted(meant)} only in {how}"
    return ""


def _squeezed(text: str) -> str:
    return unicodedata.normalize("NFC", "".join(text.lower().split()))


def _values_show(field: Field) -> bool:
    """Whether values of the field's logical type, once they pass its row rules, are known to fit its physical type."""
    physical = field.physical
    assert physical
    if physical.inner and not field.members:
        return False
    kinds = {field.type, physical.logical}
    holds_anything = physical.logical is None or physical.kinds[0] == "VARCHAR"
    return holds_anything or len(kinds) == 1 or any(kinds <= set(alike) for alike in _ALIKE)


def _stored(rule: Rule, result: Result, shape: Shape) -> Result:
    """Add what the files' own types say to what the values say."""
    if rule.name not in ("type", "physicalType") or not rule.field:
        return result
    field, found = rule.field, shape.fields[rule.field]
    misfits = [group for group in found.stored if not group.fits]
    as_text = [
        group
        for group in found.stored
        if field.type in TEMPORAL and group.exact and group.type.split("(")[0].endswith("CHAR")
    ]
    if rule.name == "physicalType":
        if others := stored_otherwise(rule.argument, found):
            return replace(
                result, status="fail", message=f"stored as {stored_as(others, shape)}, not {rule.argument.spelling}"
            )
        if misfits and misfits == found.stored:
            return verdict(rule, "skip", "the column is of the wrong logical type")
        if result.status == "pass" and not any(group.exact for group in found.stored) and not _values_show(field):
            reason = "the data has no physical types, and the values do not show whether they fit"
            return verdict(rule, "skip", f"{reason} {rule.argument.spelling}")
    elif result.status == "fail" and misfits:
        return replace(result, message=f"{result.message}: stored as {stored_as(misfits, shape)}")
    elif result.status == "pass" and as_text and not field.physical and "format" not in field.options:
        message = f"every value reads as a {field.type}, but is stored as {stored_as(as_text, shape)}"
        remedy = "if that is meant, declare physicalType: string"
        return replace(result, status="fail", severity="warning", message=f"{message}; {remedy}")
    return result
