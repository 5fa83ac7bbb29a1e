"""One small rule for each way in which a field can differ from what it was."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import ChangeType, Found
from contract_ops.governance.gate.types import type_changed

_FLOORS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_CEILINGS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_MEANINGS = ("format", "timezone", "defaultTimezone")
_UTC = ("UTC", "Etc/UTC")


def renamed(old: Field, new: Field) -> Iterator[Found]:
    if old.name != new.name:
        yield change_types.FIELD_RENAMED, f"it was renamed to {quote_value(new.name)}"
    elif old.column != new.column:
        yield (
            change_types.FIELD_RENAMED,
            f"its column was renamed from {quote_value(old.column)} to {quote_value(new.column)}",
        )


def nullability(old: Field, new: Field) -> Iterator[Found]:
    if new.required and not old.required:
        yield change_types.MADE_REQUIRED, "it is now required"
    elif old.required and not new.required:
        yield change_types.MADE_OPTIONAL, "it may now be null"


def uniqueness(old: Field, new: Field) -> Iterator[Found]:
    if old.unique != new.unique:
        yield (
            (change_types.KEY_ADDED, "it is now unique")
            if new.unique
            else (change_types.KEY_REMOVED, "it is no longer unique")
        )


def constraints(old: Field, new: Field) -> Iterator[Found]:
    for option in sorted((old.options.keys() | new.options.keys()).difference(_MEANINGS)):
        before, after = (None if (value := side.options.get(option)) is False else value for side in (old, new))
        if option == "required":
            before, after = (set(side or ()) or None for side in (before, after))
        if before != after:
            yield _direction(option, before, after), f"{option} went from {_shown(before)} to {_shown(after)}"


def unit(old: Field, new: Field) -> Iterator[Found]:
    if _unit(old) != _unit(new):
        kind = change_types.UNIT_CHANGED if old.unit else change_types.DETAIL_CHANGED
        yield kind, f"the unit went from {_shown(old.unit)} to {_shown(new.unit)}"


def stored(old: Field, new: Field) -> Iterator[Found]:
    if new.derived and not old.derived:
        yield change_types.FIELD_REMOVED, "it is now derived, so the data no longer has its column"
    elif old.derived and not new.derived:
        yield (
            change_types.REQUIRED_FIELD_ADDED if new.required else change_types.FIELD_ADDED,
            "it is now a column of the data",
        )


def timezone(old: Field, new: Field) -> Iterator[Found]:
    if old.timezone != new.timezone and not (old.timezone in _UTC and new.timezone in _UTC):
        yield change_types.TIMEZONE_CHANGED, f"the time zone went from {old.timezone} to {new.timezone}"
    before, after = old.options.get("timezone"), new.options.get("timezone")
    if before != after:
        kind = change_types.TIMEZONE_CHANGED if None not in (before, after) else _direction("timezone", before, after)
        yield kind, f"whether values carry a time zone went from {_shown(before)} to {_shown(after)}"


def form(old: Field, new: Field) -> Iterator[Found]:
    before, after = old.options.get("format"), new.options.get("format")
    if (
        before != after and old.type not in NUMERIC_TYPES and new.type not in NUMERIC_TYPES
    ):  # a number's format is its width
        kind = (
            change_types.FORMAT_CHANGED
            if (before and after) or old.type in TEMPORAL_TYPES
            else _direction("format", before, after)
        )
        yield kind, f"the format went from {_shown(before)} to {_shown(after)}"


def enum(old: Field, new: Field) -> Iterator[Found]:
    if old.enum is not None and new.enum is not None:
        yield from values_changed(old.enum, new.enum, old.classified or new.classified)
    elif old.enum is not None:
        yield change_types.CONSTRAINT_LOOSENED, "its values are no longer limited to a list"
    elif new.enum is not None:
        yield change_types.CONSTRAINT_TIGHTENED, "its values are now limited to a list"


def values_changed(old: Collection[Any], new: Collection[Any], classified: bool) -> Iterator[Found]:
    for kind, verb, ours, theirs in (
        (change_types.ENUM_VALUE_ADDED, "may now", new, old),
        (change_types.ENUM_VALUE_REMOVED, "may no longer", old, new),
    ):
        known = set(map(repr, theirs))
        if values := [value for value in ours if repr(value) not in known and value not in theirs]:
            yield kind, f"it {verb} hold {'some values' if classified else join_limited(map(quote_value, values))}"


def definition(old: Field, new: Field) -> Iterator[Found]:
    yield from reworded(old.description, new.description)
    if old.classified != new.classified:
        yield change_types.DEFINITION_REWORDED, f"it is {'now' if new.classified else 'no longer'} classified"


def reworded(old: str | None, new: str | None) -> Iterator[Found]:
    before, after = (" ".join((text or "").split()) for text in (old, new))
    if before and before != after:
        yield (
            change_types.DEFINITION_REWORDED,
            f"the definition went from {quote_value(before)} to {_shown(after or None)}",
        )
    elif before != after:
        yield change_types.DETAIL_CHANGED, "it gained a description"


def watched(old: Field, new: Field) -> Iterator[Found]:
    if old.drift != new.drift:
        yield (
            (change_types.RULE_ADDED, "drift is now watched")
            if new.drift
            else (change_types.RULE_REMOVED, "drift is no longer watched")
        )
    if old.runbook != new.runbook:
        yield change_types.DETAIL_CHANGED, "its runbook changed"


RULES: tuple[Callable[[Field, Field], Iterator[Found]], ...] = (
    renamed,
    stored,
    type_changed,
    nullability,
    uniqueness,
    constraints,
    unit,
    timezone,
    form,
    enum,
    definition,
    watched,
)


def _unit(field: Field) -> str:
    """Case does not matter in a word, such as EUR or Cents, but does in a symbol: mWh is not MWh."""
    words = (field.unit or "").split()
    return " ".join(w.casefold() if len(w) > 2 and (w.isupper() or w.istitle()) else w for w in words)


def _direction(option: str, before: Any, after: Any) -> ChangeType:
    tighter, looser = before is None, after is None
    if not (tighter or looser):
        try:
            if option in _FLOORS or option in _CEILINGS or option == "required":
                tighter, looser = (
                    (after < before, after > before) if option in _CEILINGS else (after > before, after < before)
                )
            elif option == "multipleOf":
                tighter, looser = after % before == 0, before % after == 0
        except (TypeError, ArithmeticError):  # the type changed too
            pass
    return (
        change_types.CONSTRAINT_TIGHTENED
        if tighter
        else change_types.CONSTRAINT_LOOSENED
        if looser
        else change_types.CONSTRAINT_CHANGED
    )


def _shown(value: Any) -> str:
    if isinstance(value, set):
        return join_limited(sorted(value))
    return "none" if value is None else quote_value(value) if isinstance(value, str) else str(value).lower()
