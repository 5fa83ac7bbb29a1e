"""Compare two versions of one field, with one small function for each way in which they can differ."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.constraints import BOUND_OPTIONS
from contract_ops.contracts.model import NUMERIC_TYPES, TEMPORAL_TYPES, Field
from contract_ops.contracts.rule_catalog import spec_of
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.bounds import compare_bounds
from contract_ops.governance.gate.change_types import ChangeType, Difference
from contract_ops.governance.gate.types import compare_type

# These options say what values mean, and each has a comparison of its own. Every other option is a constraint.
_MEANING_OPTIONS = ("format", "timezone", "defaultTimezone")
UTC_NAMES = ("UTC", "Etc/UTC")
_MAX_UNIT_SYMBOL_LENGTH = 2  # "MW" and "Pa" are symbols, although they are capitalised as words are


def compare_field(old: Field, new: Field) -> Iterator[Difference]:
    """Yield the differences between two versions of a field, apart from its members, quality rules and lifecycle."""
    for compare in _COMPARISONS:
        yield from compare(old, new)


def compare_allowed_values(old: Collection[Any], new: Collection[Any], classified: bool) -> Iterator[Difference]:
    """Yield the values added to and removed from a list of allowed values. Classified values are not shown."""

    def describe(values: list[Any]) -> str:
        return "some values" if classified else join_limited(map(quote_value, values))

    if added := _values_not_in(new, old):
        yield change_types.ENUM_VALUE_ADDED, f"it may now hold {describe(added)}"
    if removed := _values_not_in(old, new):
        yield change_types.ENUM_VALUE_REMOVED, f"it may no longer hold {describe(removed)}"


def compare_descriptions(old: str | None, new: str | None) -> Iterator[Difference]:
    """Yield the change to the description of a field, an object or a contract, ignoring white space."""
    before = " ".join((old or "").split())
    after = " ".join((new or "").split())
    if before and before != after:
        message = f"the definition went from {quote_value(before)} to {_format_value(after or None)}"
        yield change_types.DEFINITION_REWORDED, message
    elif before != after:
        yield change_types.DETAIL_CHANGED, "it gained a description"


def compare_drift_enabled(old: bool, new: bool) -> Iterator[Difference]:
    """Yield a change if drift detection was turned on or off, for a field or for an object."""
    if new and not old:
        yield change_types.RULE_ADDED, "drift is now watched"
    elif old and not new:
        yield change_types.RULE_REMOVED, "drift is no longer watched"


def _compare_name(old: Field, new: Field) -> Iterator[Difference]:
    """Yield a change if the field, or else its column in the data, was renamed."""
    if old.name != new.name:
        yield change_types.FIELD_RENAMED, f"it was renamed to {quote_value(new.name)}"
    elif old.column != new.column:
        message = f"its column was renamed from {quote_value(old.column)} to {quote_value(new.column)}"
        yield change_types.FIELD_RENAMED, message


def _compare_derived(old: Field, new: Field) -> Iterator[Difference]:
    """Yield a change if a stored column became a derived field, or the reverse."""
    if new.derived and not old.derived:
        yield change_types.FIELD_REMOVED, "it is now derived, so the data no longer has its column"
    elif old.derived and not new.derived:
        change_type = change_types.REQUIRED_FIELD_ADDED if new.required else change_types.FIELD_ADDED
        yield change_type, "it is now a column of the data"


def _compare_required(old: Field, new: Field) -> Iterator[Difference]:
    """Yield a change if the field became required or optional. Part of a primary key is never null either way."""
    if old.key_position is not None and new.key_position is not None:
        return
    if new.required and not old.required:
        yield change_types.MADE_REQUIRED, "it is now required"
    elif old.required and not new.required:
        yield change_types.MADE_OPTIONAL, "it may now be null"


def _compare_unique(old: Field, new: Field) -> Iterator[Difference]:
    """Yield a change if the field became unique, or is unique no longer."""
    if new.unique and not old.unique:
        yield change_types.KEY_ADDED, "it is now unique"
    elif old.unique and not new.unique:
        yield change_types.KEY_REMOVED, "it is no longer unique"


def _compare_constraints(old: Field, new: Field) -> Iterator[Difference]:
    """Yield a change for each constraint in `logicalTypeOptions` that differs, even one unknown to the gate."""
    for option in sorted((old.options.keys() | new.options.keys()).difference(_MEANING_OPTIONS, BOUND_OPTIONS)):
        before = _constraint_value(old, option)
        after = _constraint_value(new, option)
        if before != after:
            message = f"{option} went from {_format_value(before)} to {_format_value(after)}"
            yield _classify_constraint_change(option, before, after), message


def _constraint_value(field: Field, option: str) -> Any:
    """Return an option's value in a form that can be compared, or None if it constrains nothing."""
    value = field.options.get(option)
    if option == "required":  # the names of an object's required properties, in any order
        return set(value or ()) or None
    return None if value is False else value


def _classify_constraint_change(option: str, before: Any, after: Any) -> ChangeType:
    """Return whether a constraint was tightened, loosened, or changed in a way that may be either."""
    if before is None:
        return change_types.CONSTRAINT_TIGHTENED
    if after is None:
        return change_types.CONSTRAINT_LOOSENED
    try:
        tightened = _is_stricter(option, after, than=before)
        loosened = _is_stricter(option, before, than=after)
    except (TypeError, ArithmeticError):  # the field's type changed too, so the values cannot be compared
        return change_types.CONSTRAINT_CHANGED
    if tightened:
        return change_types.CONSTRAINT_TIGHTENED
    return change_types.CONSTRAINT_LOOSENED if loosened else change_types.CONSTRAINT_CHANGED


def _is_stricter(option: str, value: Any, than: Any) -> bool:
    """Return whether one value of an option is known to admit less data than another.

    For an option with no known order, neither value is stricter, so a change to it is reported as breaking both ways.
    """
    is_stricter = spec_of(option).is_stricter
    return is_stricter is not None and bool(is_stricter(value, than))


def _compare_unit(old: Field, new: Field) -> Iterator[Difference]:
    """Yield a change of unit. Stating a unit for the first time breaks nobody."""
    if _normalize_unit(old.unit) != _normalize_unit(new.unit):
        change_type = change_types.UNIT_CHANGED if old.unit else change_types.DETAIL_CHANGED
        yield change_type, f"the unit went from {_format_value(old.unit)} to {_format_value(new.unit)}"


def _normalize_unit(unit: str | None) -> str:
    """Fold the case of a unit's words, such as EUR or Cents, but not of its symbols: mWh is not MWh."""

    def normalize(part: str) -> str:
        is_word = len(part) > _MAX_UNIT_SYMBOL_LENGTH and (part.isupper() or part.istitle())
        return part.casefold() if is_word else part

    return " ".join(map(normalize, (unit or "").split()))


def _compare_timezone(old: Field, new: Field) -> Iterator[Difference]:
    """Yield changes to the default time zone, and to whether values carry their own."""
    both_utc = old.timezone in UTC_NAMES and new.timezone in UTC_NAMES
    if old.timezone != new.timezone and not both_utc:
        yield change_types.TIMEZONE_CHANGED, f"the time zone went from {old.timezone} to {new.timezone}"
    before = old.options.get("timezone")
    after = new.options.get("timezone")
    if before == after:
        return
    message = f"whether values carry a time zone went from {_format_value(before)} to {_format_value(after)}"
    if before is None or after is None:
        yield _classify_constraint_change("timezone", before, after), message
    else:
        yield change_types.TIMEZONE_CHANGED, message


def _compare_format(old: Field, new: Field) -> Iterator[Difference]:
    """Yield a change of format. A number's format is its width, which is compared as part of its type."""
    before = old.options.get("format")
    after = new.options.get("format")
    if before == after or old.type in NUMERIC_TYPES or new.type in NUMERIC_TYPES:
        return
    message = f"the format went from {_format_value(before)} to {_format_value(after)}"
    if (before and after) or old.type in TEMPORAL_TYPES:
        yield change_types.FORMAT_CHANGED, message
    else:
        yield _classify_constraint_change("format", before, after), message


def _compare_enum(old: Field, new: Field) -> Iterator[Difference]:
    """Yield changes to the values of the field's enum, or to whether it has one."""
    if old.enum is not None and new.enum is not None:
        yield from compare_allowed_values(old.enum, new.enum, old.classified or new.classified)
    elif old.enum is not None:
        yield change_types.CONSTRAINT_LOOSENED, "its values are no longer limited to a list"
    elif new.enum is not None:
        yield change_types.CONSTRAINT_TIGHTENED, "its values are now limited to a list"


def _compare_unenforced_keys(old: Field, new: Field) -> Iterator[Difference]:
    """Yield a change to the keys that neither version can enforce, which only a person can judge."""
    enforced = {*old.options, *new.options, *(["enum"] if old.enum or new.enum else [])}
    changed = {key.rule for key in set(old.unenforced_keys) ^ set(new.unenforced_keys)} - enforced
    if changed:
        yield change_types.DEFINITION_REWORDED, f"its {join_limited(sorted(changed))} changed, and cannot be checked"


def _compare_definition(old: Field, new: Field) -> Iterator[Difference]:
    """Yield changes to the field's description and to whether it is classified."""
    yield from compare_descriptions(old.description, new.description)
    if old.classified != new.classified:
        yield change_types.DEFINITION_REWORDED, f"it is {'now' if new.classified else 'no longer'} classified"


def _compare_monitoring(old: Field, new: Field) -> Iterator[Difference]:
    """Yield changes to the field's drift detection and to its runbook."""
    yield from compare_drift_enabled(old.drift, new.drift)
    if old.runbook != new.runbook:
        yield change_types.DETAIL_CHANGED, "its runbook changed"


def _values_not_in(values: Collection[Any], others: Collection[Any]) -> list[Any]:
    """Return the values that are not among `others`, either as written or by equality."""
    written = set(map(repr, others))
    return [value for value in values if repr(value) not in written and value not in others]


def _format_value(value: Any) -> str:
    """Return the value of an option or a setting as a message shows it."""
    if value is None:
        return "none"
    if isinstance(value, set):
        return join_limited(sorted(value))
    return quote_value(value) if isinstance(value, str) else str(value).lower()


# In the order in which their changes are reported.
_COMPARISONS: tuple[Callable[[Field, Field], Iterator[Difference]], ...] = (
    _compare_name,
    _compare_derived,
    compare_type,
    _compare_required,
    _compare_unique,
    compare_bounds,
    _compare_constraints,
    _compare_unit,
    _compare_timezone,
    _compare_format,
    _compare_enum,
    _compare_unenforced_keys,
    _compare_definition,
    _compare_monitoring,
)
