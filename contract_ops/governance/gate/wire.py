"""Compare what two versions of a contract record of their wire form, by the rules of Protobuf and of JSON Schema.

These changes may leave every column as it was, yet a reader of one version misreads or refuses the other's messages.
Nothing is concluded from a record that the old version lacks.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.model import Field, Table
from contract_ops.contracts.wire import CONTENT_MODELS, PROTOBUF_WIRE, NumberRange, WireForm, protobuf_number
from contract_ops.governance.gate import change_types
from contract_ops.governance.gate.change_types import Change, Difference
from contract_ops.governance.gate.pairing import Pairing

# Protobuf types that are written alike, so that only the range of their values differs. Any other stands alone.
_INTERCHANGEABLE_TYPES = (
    {"int32", "int64", "uint32", "uint64", "bool", "enum"},
    {"sint32", "sint64"},
    {"fixed32", "sfixed32"},
    {"fixed64", "sfixed64"},
    {"string", "bytes"},
    {f"google.protobuf.{name}Value" for name in ("Int32", "Int64", "UInt32", "UInt64", "Bool")},
    {"google.protobuf.StringValue", "google.protobuf.BytesValue"},
)
_SCALAR_TYPES = {"float", "double", *(name for names in _INTERCHANGEABLE_TYPES for name in names)} - {"enum"}
_DEFINED_TYPES = {"message", "enum"}  # those that the schema's own file defines

_Parent = Table | Field
_FieldDifference = tuple[Field, Difference]


def compare_wire_forms(pairing: Pairing) -> Iterator[Change]:
    """Yield the changes to the wire form of each object that both versions have, and of its fields at any depth."""
    for old, new in pairing.tables.items():
        for change_type, message in _compare_records(old, new):
            yield Change(change_type, message, old.name, line=new.line)
        for field, (change_type, message) in _compare_members(pairing, old, new):
            yield Change(change_type, message, old.name, field.path, pairing.fields.get(field, field).line)


def _compare_members(pairing: Pairing, old_parent: _Parent, new_parent: _Parent) -> Iterator[_FieldDifference]:
    """Yield the changes among the members of an object or a field, each with the old field or else the added one."""
    kept = {old: pairing.fields[old] for old in _members_of(old_parent) if old in pairing.fields}
    yield from _compare_oneofs(kept)
    for old, new in kept.items():
        for difference in _compare_field(old, new):
            yield old, difference
        if old.type == new.type:
            yield from _compare_members(pairing, old, new)
    yield from _compare_membership(old_parent, new_parent, kept)


def _compare_membership(old: _Parent, new: _Parent, kept: dict[Field, Field]) -> Iterator[_FieldDifference]:
    """Yield what the wire form makes of the members that only one version has. `kept` pairs the others."""
    kept_in_new = set(kept.values())
    for member in _members_of(new):
        if member not in kept_in_new:
            yield from ((member, difference) for difference in _judge_added_field(member, old.wire))
    if new.wire and new.wire.content == "closed":
        message = "the object is closed, so new readers refuse the old messages that have this key"
        for member in _members_of(old):
            if member not in kept:
                yield member, (change_types.CONSTRAINT_TIGHTENED, message)


def _members_of(parent: _Parent) -> list[Field]:
    """Return the members of an object or a field that messages hold, which leaves out derived fields."""
    members = parent.fields if isinstance(parent, Table) else parent.members
    return [member for member in members if not member.derived]


def _judge_added_field(field: Field, old_parent: WireForm | None) -> Iterator[Difference]:
    """Yield what makes an added field break readers: a key that must be there, a closed object, a reserved number."""
    if field.wire and field.wire.required and not field.required:
        yield change_types.MADE_REQUIRED, "its key is required, although it may be null, and old messages lack it"
    if not old_parent:
        return
    if old_parent.content == "closed":
        yield change_types.CONSTRAINT_LOOSENED, "the object was closed, so old readers refuse messages with this key"
    number = protobuf_number(field.id)
    if number is not None and _covers(old_parent.reserved, (number, number)):
        yield (
            change_types.TYPE_CHANGED,
            f"its number {number} was reserved, and old messages may hold another field there",
        )


def _compare_field(old: Field, new: Field) -> Iterator[Difference]:
    """Yield the changes to how one field is written, apart from its members."""
    old_number = protobuf_number(old.id)
    new_number = protobuf_number(new.id)
    if None not in (old_number, new_number) and old_number != new_number:
        yield change_types.TYPE_CHANGED, f"its number went from {old_number} to {new_number}"
    if old.type != new.type and {old.type, new.type} != {"integer", "number"}:
        return  # the change of type breaks both directions already
    yield from _compare_records(old, new)
    yield from _compare_protobuf_field(old, new)
    yield from _compare_json_field(old, new)


def _compare_protobuf_field(old: Field, new: Field) -> Iterator[Difference]:
    """Yield the changes to a Protobuf field's encoding, to its enum's numbers, and to whether it is required."""
    if not (old.wire and new.wire and old.wire.extension == new.wire.extension == PROTOBUF_WIRE):
        return
    yield from _compare_encoding(old.wire, new.wire)
    yield from _compare_enum_numbers(old.wire, new.wire, old.classified or new.classified)
    # Where the field's own `required` changes, that is reported, and where it is absent it outranks an old record.
    if old.required == new.required and (old.required or new.wire.required):
        yield from _compare_required(old.wire, new.wire)


def _compare_records(old: _Parent, new: _Parent) -> Iterator[Difference]:
    """Yield the changes that an object and a field have in common: to their content model and reserved numbers."""
    if not old.wire:
        return
    if not new.wire or new.wire.extension != old.wire.extension:
        if old.wire.extension == PROTOBUF_WIRE or _needs_json_record(new):
            message = f"its {old.wire.extension} property was removed, so changes to its wire form would go unseen"
            yield change_types.POLICY_WEAKENED, message
        return
    yield from _compare_content_model(old.wire.content, new.wire.content)
    if old.wire.type == new.wire.type:
        yield from _compare_reserved(old.wire.reserved, new.wire.reserved)


def _compare_reserved(old: Sequence[NumberRange], new: Sequence[NumberRange]) -> Iterator[Difference]:
    """Yield a change if a message or an enum frees numbers, which a later version could then use again unseen."""
    if freed := [numbers for numbers in old if not _covers(new, numbers)]:
        listed = join_limited(str(first) if first == last else f"{first} to {last}" for first, last in freed)
        yield change_types.POLICY_WEAKENED, f"it no longer reserves all of these numbers: {listed}"


def _needs_json_record(node: _Parent) -> bool:
    """Return whether a JSON Schema says more of an object or a field than the contract's standard keys do."""
    return isinstance(node, Table) or node.type in ("object", "map") or not node.required


def _compare_content_model(old: str | None, new: str | None) -> Iterator[Difference]:
    """Yield a change if a JSON object admits more or fewer keys besides its properties."""
    if old and new and old != new:
        is_stricter = CONTENT_MODELS.index(new) > CONTENT_MODELS.index(old)
        change_type = change_types.CONSTRAINT_TIGHTENED if is_stricter else change_types.CONSTRAINT_LOOSENED
        yield change_type, f"its content model (additionalProperties) went from {old} to {new}"


def _compare_json_field(old: Field, new: Field) -> Iterator[Difference]:
    """Yield the changes to whether an optional field's key may be absent, and to whether its value may be null."""
    if old.required or new.required or not (old.wire and new.wire) or None in (old.wire.nullable, new.wire.nullable):
        return
    yield from _compare_required(old.wire, new.wire)
    if old.wire.nullable == new.wire.nullable:
        return
    if new.wire.nullable:
        yield change_types.TYPE_WIDENED, "its value may now be null, which old readers refuse"
    else:
        yield change_types.TYPE_NARROWED, "its value may no longer be null"


def _compare_required(old: WireForm, new: WireForm) -> Iterator[Difference]:
    """Yield a change if readers begin or cease to refuse the messages that lack a field."""
    if new.required and not old.required:
        yield change_types.MADE_REQUIRED, "every message must now have it"
    elif old.required and not new.required:
        yield change_types.MADE_OPTIONAL, "messages may now lack it, which old readers refuse"


def _compare_encoding(old: WireForm, new: WireForm) -> Iterator[Difference]:
    """Yield a change if a Protobuf field's value is written differently, or its absence is read differently."""
    if old.type and new.type and not _is_written_alike(old.type, new.type):
        yield (
            change_types.TYPE_CHANGED,
            f"its Protobuf type went from {old.type} to {new.type}, which is written differently",
        )
    elif old.type == new.type and old.delimited != new.delimited:
        yield change_types.TYPE_CHANGED, f"it is {'now' if new.delimited else 'no longer'} written as a delimited group"
    if old.default != new.default and (old.type in _DEFINED_TYPES) == (new.type in _DEFINED_TYPES):
        yield change_types.CONSTRAINT_CHANGED, "its default changed, so readers disagree on messages that lack it"


def _is_written_alike(old_type: str, new_type: str) -> bool:
    """Return whether two Protobuf types have one encoding. One that moves to another file is taken to keep it."""
    types = {old_type, new_type}
    if len(types) == 1 or any(types <= interchangeable for interchangeable in _INTERCHANGEABLE_TYPES):
        return True
    return len(types & _DEFINED_TYPES) == 1 and not types & _SCALAR_TYPES


def _compare_enum_numbers(old: WireForm, new: WireForm, classified: bool) -> Iterator[Difference]:
    """Yield a change for the enum values that have other numbers, and one for those that take reserved numbers."""

    def describe(names: list[str]) -> str:
        return "some values" if classified else join_limited(map(quote_value, names))

    if moved := [name for name, number in new.numbers.items() if old.numbers.get(name, number) != number]:
        yield change_types.TYPE_CHANGED, f"its enum gives other numbers to {describe(moved)}"
    if reused := [name for name, number in new.numbers.items() if _covers(old.reserved, (number, number))]:
        yield change_types.TYPE_CHANGED, f"its enum gives reserved numbers to {describe(reused)}"


def _compare_oneofs(kept: dict[Field, Field]) -> Iterator[_FieldDifference]:
    """Yield a change for each field that shares a oneof with other existing fields than before.

    A reader keeps only the last member of a oneof that it finds. So a oneof's name does not matter, and nor does one
    that holds a single existing field.
    """
    recorded = {old: (old.wire, new.wire) for old, new in kept.items() if old.wire and new.wire}
    before = _find_oneof_partners({field: old.oneof for field, (old, _) in recorded.items()})
    after = _find_oneof_partners({field: new.oneof for field, (_, new) in recorded.items()})
    for field in recorded:
        for partners, verb in ((after[field] - before[field], "now"), (before[field] - after[field], "no longer")):
            if partners:
                message = f"it {verb} shares a oneof with {join_limited(sorted(partners))}"
                yield field, (change_types.CONSTRAINT_CHANGED, f"{message}, and a oneof's reader keeps only one value")


def _find_oneof_partners(oneof_by_field: dict[Field, str | None]) -> dict[Field, set[str]]:
    """Return, for each field, the names of the other members of its oneof."""
    members: dict[str | None, set[str]] = {None: set()}
    for field, oneof in oneof_by_field.items():
        if oneof:
            members.setdefault(oneof, set()).add(field.name)
    return {field: members[oneof or None] - {field.name} for field, oneof in oneof_by_field.items()}


def _covers(ranges: Sequence[NumberRange], numbers: NumberRange) -> bool:
    """Return whether some ranges together hold every number of another."""
    first_missing, last = numbers
    for start, end in sorted(ranges):
        if start <= first_missing <= end:
            first_missing = end + 1
    return first_missing > last
