"""The types of change that the gate knows, and which compatibility each one breaks."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum


class Bump(IntEnum):
    """The part of a semantic version that a change must increase."""

    NONE = 0
    PATCH = 1
    MINOR = 2
    MAJOR = 3

    def __str__(self) -> str:
        return self.name.lower()


BACKWARD = frozenset({"backward"})  # new readers cannot read old data
FORWARD = frozenset({"forward"})  # old readers cannot read new data
BOTH = BACKWARD | FORWARD
# The directions that each value of `changePolicy.compatibility` protects.
PROTECTED_DIRECTIONS = {"backward": BACKWARD, "forward": FORWARD, "full": BOTH, "none": frozenset[str]()}


@dataclass(frozen=True)
class ChangeType:
    """One type of change, such as `field-removed`, and how the gate treats it."""

    name: str
    breaks: frozenset[str] = frozenset()  # the directions of compatibility that it breaks
    bump: Bump = Bump.MINOR  # the version bump that it needs where it does not count as breaking
    affects_whole_object: bool = False  # it concerns every reader of the object, whichever field it names
    needs_review: bool = False  # only a person can tell whether the meaning changed
    removes_protection: bool = False  # it needs approval in every compatibility mode, but no major version


# An object's name, with the path of one of its fields or None for the whole object.
Place = tuple[str, str | None]


@dataclass(frozen=True)
class Change:
    """One difference between two versions of a contract, and where it is.

    `object` and `field` are the names in the old contract, where it has them.
    """

    type: ChangeType
    message: str
    object: str | None = None
    field: str | None = None
    line: int = 0  # in the new contract
    consumer: str | None = None  # set if the change concerns only this consumer
    other_places: tuple[Place, ...] = ()  # what else a changed rule reads, whose consumers it affects too


# A change's type and message, before its place in the contract is attached.
Difference = tuple[ChangeType, str]

CHANGE_TYPES: dict[str, ChangeType] = {}  # all that are defined below, by name


def _define(name: str, breaks: frozenset[str] = frozenset(), bump: Bump = Bump.MINOR, **flags: bool) -> ChangeType:
    """Create a change type, and list it in `CHANGE_TYPES`."""
    return CHANGE_TYPES.setdefault(name, ChangeType(name, breaks, bump, **flags))


# Changes to the structure of the data.
CONTRACT_ADDED = _define("contract-added")
CONTRACT_REMOVED = _define("contract-removed", BOTH)
OBJECT_ADDED = _define("object-added")
OBJECT_REMOVED = _define("object-removed", FORWARD)
OBJECT_RENAMED = _define("object-renamed", BOTH)
FIELD_ADDED = _define("field-added")
REQUIRED_FIELD_ADDED = _define("required-field-added", BACKWARD)
FIELD_REMOVED = _define("field-removed", FORWARD)
FIELD_RENAMED = _define("field-renamed", BOTH)
TYPE_NARROWED = _define("type-narrowed", BACKWARD)
TYPE_WIDENED = _define("type-widened", FORWARD)
TYPE_CHANGED = _define("type-changed", BOTH)
MADE_REQUIRED = _define("field-made-required", BACKWARD)
MADE_OPTIONAL = _define("field-made-optional", FORWARD)
KEY_ADDED = _define("key-added", BACKWARD)
KEY_REMOVED = _define("key-removed", FORWARD)
KEY_CHANGED = _define("key-changed", BOTH)
CONSTRAINT_TIGHTENED = _define("constraint-tightened", BACKWARD)
CONSTRAINT_LOOSENED = _define("constraint-loosened", FORWARD)
CONSTRAINT_CHANGED = _define("constraint-changed", BOTH)

# Changes to what the values mean.
UNIT_CHANGED = _define("unit-changed", BOTH)
TIMEZONE_CHANGED = _define("timezone-changed", BOTH)
FORMAT_CHANGED = _define("format-changed", BOTH)
ENUM_VALUE_ADDED = _define("enum-value-added", FORWARD)
ENUM_VALUE_REMOVED = _define("enum-value-removed", BACKWARD)
DEFINITION_REWORDED = _define("definition-reworded", bump=Bump.PATCH, needs_review=True)

# Changes to SLAs, quality rules and ownership.
SLO_LOOSENED = _define("slo-loosened", BOTH, affects_whole_object=True)
SLO_TIGHTENED = _define("slo-tightened")
SLO_REWORDED = _define("slo-reworded", needs_review=True)
RULE_ADDED = _define("rule-added")
RULE_TIGHTENED = _define("rule-tightened")
RULE_LOOSENED = _define("rule-loosened", BOTH)
RULE_DOWNGRADED = _define("rule-downgraded", BOTH)
RULE_REMOVED = _define("rule-removed", BOTH)
OWNER_REMOVED = _define("owner-removed", BOTH)

# Changes to what protects consumers from later changes.
FIELD_DEPRECATED = _define("field-deprecated")
DEPRECATION_BACKDATED = _define("deprecation-backdated", removes_protection=True)
MADE_EXPERIMENTAL = _define("field-made-experimental", removes_protection=True)
POLICY_WEAKENED = _define("policy-weakened", removes_protection=True)
CONSUMER_DROPPED = _define("consumer-dropped", bump=Bump.PATCH, removes_protection=True)
CONTRACT_RETIRED = _define("contract-retired", removes_protection=True)

# A change that keeps another contract's foreign key from being checked. That contract is its `consumer`.
REFERENCE_BROKEN = _define("reference-broken", bump=Bump.NONE, removes_protection=True)

# The new side does not show whether something has changed.
NOT_COMPARED = _define("not-compared", bump=Bump.NONE, needs_review=True)
LOCATION_CHANGED = _define("location-changed", bump=Bump.PATCH, needs_review=True)
DETAIL_CHANGED = _define("detail-changed", bump=Bump.PATCH)

QUALITY_RULE_CHANGES = frozenset({RULE_ADDED, RULE_TIGHTENED, RULE_LOOSENED, RULE_DOWNGRADED, RULE_REMOVED})
