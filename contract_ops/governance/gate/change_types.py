"""Every kind of change that the gate knows, and whom it breaks."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum


class Bump(IntEnum):
    NONE = 0
    PATCH = 1
    MINOR = 2
    MAJOR = 3

    def __str__(self) -> str:
        return self.name.lower()


BACKWARD = frozenset({"backward"})  # new readers cannot read old data
FORWARD = frozenset({"forward"})  # old readers cannot read new data
BOTH = BACKWARD | FORWARD
MODES = {"backward": BACKWARD, "forward": FORWARD, "full": BOTH, "none": frozenset[str]()}


@dataclass(frozen=True)
class ChangeType:
    name: str
    breaks: frozenset[str] = frozenset()
    bump: Bump = Bump.MINOR  # where it does not count as breaking
    whole: bool = False  # it concerns every reader of the object, whichever field it names
    review: bool = False  # only a person can tell whether the meaning changed
    guard: bool = False  # it takes away a protection, so it needs approval in every mode, but no major version


ALL: dict[str, ChangeType] = {}


def _kind(name: str, breaks: frozenset[str] = frozenset(), bump: Bump = Bump.MINOR, **flags: bool) -> ChangeType:
    return ALL.setdefault(name, ChangeType(name, breaks, bump, **flags))


# Structure
CONTRACT_ADDED = _kind("contract-added")
CONTRACT_REMOVED = _kind("contract-removed", BOTH)
OBJECT_ADDED = _kind("object-added")
OBJECT_REMOVED = _kind("object-removed", FORWARD)
OBJECT_RENAMED = _kind("object-renamed", BOTH)
FIELD_ADDED = _kind("field-added")
REQUIRED_FIELD_ADDED = _kind("required-field-added", BACKWARD)
FIELD_REMOVED = _kind("field-removed", FORWARD)
FIELD_RENAMED = _kind("field-renamed", BOTH)
TYPE_NARROWED = _kind("type-narrowed", BACKWARD)
TYPE_WIDENED = _kind("type-widened", FORWARD)
TYPE_CHANGED = _kind("type-changed", BOTH)
MADE_REQUIRED = _kind("field-made-required", BACKWARD)
MADE_OPTIONAL = _kind("field-made-optional", FORWARD)
KEY_ADDED = _kind("key-added", BACKWARD)
KEY_REMOVED = _kind("key-removed", FORWARD)
KEY_CHANGED = _kind("key-changed", BOTH)
CONSTRAINT_TIGHTENED = _kind("constraint-tightened", BACKWARD)
CONSTRAINT_LOOSENED = _kind("constraint-loosened", FORWARD)
CONSTRAINT_CHANGED = _kind("constraint-changed", BOTH)

# Meaning
UNIT_CHANGED = _kind("unit-changed", BOTH)
TIMEZONE_CHANGED = _kind("timezone-changed", BOTH)
FORMAT_CHANGED = _kind("format-changed", BOTH)
ENUM_VALUE_ADDED = _kind("enum-value-added", FORWARD)
ENUM_VALUE_REMOVED = _kind("enum-value-removed", BACKWARD)
DEFINITION_REWORDED = _kind("definition-reworded", bump=Bump.PATCH, review=True)

# Promises
SLO_LOOSENED = _kind("slo-loosened", BOTH, whole=True)
SLO_TIGHTENED = _kind("slo-tightened")
SLO_REWORDED = _kind("slo-reworded", review=True)
RULE_ADDED = _kind("rule-added")
RULE_TIGHTENED = _kind("rule-tightened")
RULE_LOOSENED = _kind("rule-loosened", BOTH)
RULE_DOWNGRADED = _kind("rule-downgraded", BOTH)
RULE_REMOVED = _kind("rule-removed", BOTH)
OWNER_REMOVED = _kind("owner-removed", BOTH)

# Protections
FIELD_DEPRECATED = _kind("field-deprecated")
DEPRECATION_BACKDATED = _kind("deprecation-backdated", guard=True)
MADE_EXPERIMENTAL = _kind("field-made-experimental", guard=True)
POLICY_WEAKENED = _kind("policy-weakened", guard=True)
CONSUMER_DROPPED = _kind("consumer-dropped", bump=Bump.PATCH, guard=True)
CONTRACT_RETIRED = _kind("contract-retired", guard=True)

LOCATION_CHANGED = _kind("location-changed", bump=Bump.PATCH, review=True)
DETAIL_CHANGED = _kind("detail-changed", bump=Bump.PATCH)


@dataclass(frozen=True)
class Change:
    """`object` and `field` are the old side's names, where it has them."""

    kind: ChangeType
    message: str
    object: str | None = None
    field: str | None = None
    line: int = 0  # on the new side
    consumer: str | None = None  # the only one that it concerns


Found = tuple[ChangeType, str]
