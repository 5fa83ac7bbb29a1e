"""Update a contract's fields from a producer's schema, in the respects that the schema's format can express.

Each field comes in three forms. `old` is the contract's field. `node` is the schema's, which also knows what the
format leaves unsaid. `new` is that node loaded as a contract's field.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, NamedTuple

from contract_ops.contracts.interop import capabilities, type_equivalence
from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA, SQL, Schema, SchemaNode
from contract_ops.contracts.model import TEMPORAL_TYPES, Field, Table
from contract_ops.contracts.physical_types import PhysicalType
from contract_ops.contracts.wire import WireForm, protobuf_number


@dataclass(frozen=True)
class _MatchRule:
    """One way to match a contract's field with a schema's node: the field's key is among the node's keys."""

    field_key: Callable[[Field], str | None]
    node_keys: Callable[[SchemaNode], Sequence[str | None]]
    survives_rename: bool = False


class _MatchedField(NamedTuple):
    """The contract's field that a node stands for."""

    field: Field
    is_renamed: bool


class FieldMerger:
    """Merges the fields of one schema into those of a contract."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.format = schema.format

    def merge_siblings(
        self,
        old_fields: tuple[Field, ...],
        nodes: list[SchemaNode],
        new_fields: tuple[Field, ...],
        parent: Field | None = None,
    ) -> tuple[Field, ...]:
        """Return the fields of a table or a nested object, in the schema's order.

        Fields that the schema lacks are dropped, except for derived ones, which no schema has.
        """
        path_prefix = f"{parent.path}." if parent else ""
        matches = self._match_fields([field for field in old_fields if not field.derived], nodes)
        merged = []
        for index, (node, new) in enumerate(zip(nodes, new_fields, strict=True)):
            if match := matches.get(index):
                old = _rename(match.field, node.name) if match.is_renamed else match.field
                merged.append(self._merge_field(_with_path(old, path_prefix + old.name), node, new, parent))
            else:
                merged.append(self._add_field(node, _with_path(new, path_prefix + new.name)))
        return (*merged, *(field for field in old_fields if field.derived))

    def merge_table_wire(self, table: Table, node: SchemaNode) -> WireForm | None:
        """Return an object's wire form as the schema has it, and note if the contract has none to compare it with."""
        if node.wire and not (table.wire and table.wire.extension == node.wire.extension):
            note = f"has no {node.wire.extension} property, so its wire form was not compared; import writes one"
            self.schema.add_note(table.name, note)
        return _merge_wire(table.wire, node.wire)

    def _match_fields(self, old_fields: list[Field], nodes: list[SchemaNode]) -> dict[int, _MatchedField]:
        """Return the old field that each node stands for, by the node's index. A node that is new has none."""
        matches: dict[int, _MatchedField] = {}
        for rule in self._match_rules():
            unmatched: dict[str | None, Field] = {}
            for field in old_fields:
                unmatched.setdefault(rule.field_key(field), field)
            for index, node in enumerate(nodes):
                key = _first_key_in(rule.node_keys(node), unmatched)
                if key and index not in matches:
                    field = unmatched.pop(key)
                    is_renamed = rule.survives_rename and self._respell(field.column) != self._respell(node.name)
                    matches[index] = _MatchedField(field, is_renamed)
            matched = {match.field for match in matches.values()}
            old_fields = [field for field in old_fields if field not in matched]
        return matches

    def _match_rules(self) -> list[_MatchRule]:
        """Return the ways to match a field with a node, the surest first."""
        respell = self._respell
        return [
            _MatchRule(lambda field: field.id, lambda node: [node.id], survives_rename=True),
            _MatchRule(lambda field: field.column, lambda node: [node.name]),
            _MatchRule(lambda field: respell(field.column), lambda node: [respell(node.name)]),
            _MatchRule(lambda field: field.name, lambda node: [node.name]),
            _MatchRule(
                lambda field: respell(field.column),
                lambda node: [respell(alias) for alias in node.aliases],
                survives_rename=True,
            ),
        ]

    def _respell(self, name: str) -> str:
        """Return a name as the format would see it: SQL ignores case, and Avro and Protobuf need identifiers."""
        if self.format == SQL:
            return name.casefold()
        return name if self.format == JSON_SCHEMA else capabilities.to_identifier(name)

    def _add_field(self, node: SchemaNode, new: Field) -> Field:
        """Return a field that only the schema has. An Avro field with no default counts as required."""
        if not node.lacks_default or new.required:
            return new
        note = 'has no default, so Avro cannot read old data with it and it counts as required; add "default": null'
        self.schema.add_note(new.path, note)
        return replace(new, required=True)

    def _merge_field(self, old: Field, node: SchemaNode, new: Field, parent: Field | None) -> Field:
        """Return one field of the contract, updated from the schema."""
        merged = self._merge_required_and_keys(old, node, new, parent)
        merged = replace(merged, wire=_merge_wire(old.wire, node.wire))
        if node.id and protobuf_number(old.id) is not None:
            merged = replace(merged, id=node.id)
        if node.opaque and node.type in (None, old.type):
            return merged
        if node.type is None:  # a union, or a type that only the database knows
            if old.physical and old.physical == new.physical:
                return self._merge_constraints(merged, new)
            if self.format == AVRO and old.type is not None:
                return replace(merged, type="union", physical=new.physical, members=())
            new = replace(new, type=None, physical=new.physical if node.physical else None)
        return self._merge_type(merged, old, node, new)

    def _merge_required_and_keys(self, old: Field, node: SchemaNode, new: Field, parent: Field | None) -> Field:
        """Return a field with the schema's nullability, primary key and uniqueness, where the format has them."""
        merged = old
        if node.required is not None and node.required != capabilities.is_never_null(old, parent):
            merged = replace(merged, required=node.required, key_position=old.key_position if node.required else None)
        if self.format == SQL and self.schema.supports_keys and parent is None:
            merged = _merge_keys(merged, new)
        return merged

    def _merge_type(self, merged: Field, old: Field, node: SchemaNode, new: Field) -> Field:
        """Return the partly merged field with the schema's type, members and constraints."""
        if self.format == AVRO and type_equivalence.is_between_integer_and_decimal(old, new):
            # Avro never promotes one to the other. A physical type of no known kind makes the gate see a change.
            return replace(merged, physical=PhysicalType(new.physical.spelling if new.physical else "any"))
        if type_equivalence.has_same_logical_type(old, new, self.format):
            merged = self._merge_physical_type(merged, old, node, new)
        else:
            members = _with_path(new, old.path).members
            merged = replace(merged, type=new.type, accepts_dates=False, physical=new.physical, members=members)
            if {old.type, new.type} != {"integer", "number"}:  # only between these do the old constraints still apply
                return replace(merged, options=new.options, enum=new.enum)
            merged = replace(merged, options=_options_without_format(old))
        if merged.type == old.type:
            merged = replace(merged, members=self._merge_members(old, node, new))
        return self._merge_constraints(merged, new)

    def _merge_physical_type(self, merged: Field, old: Field, node: SchemaNode, new: Field) -> Field:
        """Return the partly merged field with the schema's physical type, if that really differs from the old one."""
        if wire_change := type_equivalence.describe_avro_break(old, node, new, self.format):
            self.schema.add_note(old.path, wire_change)
            spelling = new.physical.spelling if new.physical else str(new.type)
            return replace(merged, physical=PhysicalType(spelling))  # of no known kind, so the gate sees a change
        if type_equivalence.has_same_physical_type(old, new, self.schema):
            return merged
        # A number's format is its width, which the new physical type replaces.
        options = dict(old.options) if old.type in ("string", *TEMPORAL_TYPES) else _options_without_format(old)
        return replace(merged, physical=new.physical, options=options)

    def _merge_members(self, old: Field, node: SchemaNode, new: Field) -> tuple[Field, ...]:
        """Return the members of an object, an array or a map, updated from the schema."""
        is_known_to_be_empty = old.type == "object" and old.wire is not None and node.wire is not None
        if old.type != new.type or not (old.members or is_known_to_be_empty):
            return old.members
        if not new.members:
            return old.members if self.format == SQL else ()  # DDL may leave the inside undeclared
        if old.type == "object":
            return self.merge_siblings(old.members, node.members, new.members, parent=old)
        members = [
            self._merge_field(old_member, member_node, new_member, parent=old)
            for old_member, member_node, new_member in zip(old.members, node.members, new.members, strict=True)
        ]
        if old.type == "map" and self.format in (AVRO, JSON_SCHEMA):
            members[0] = old.members[0]  # their keys are always text
        return tuple(members)

    def _merge_constraints(self, merged: Field, new: Field) -> Field:
        """Return the partly merged field with the schema's options and enum, where the format can express them."""
        if merged.type not in (new.type, None) or (not self.schema.supports_checks and new.enum is None):
            return merged
        options = dict(merged.options)
        if self.schema.supports_checks:
            for option in capabilities.expressible_options(merged, self.format):
                options.pop(option, None)
                if option in new.options:
                    options[option] = new.options[option]
        return replace(merged, options=MappingProxyType(options), enum=self._merge_enum(merged, new))

    def _merge_enum(self, merged: Field, new: Field) -> tuple[Any, ...] | None:
        """Return the schema's enum, unless the format could not list the old values, or only their order differs."""
        if new.enum is None:
            return None if capabilities.can_express_enum(merged, self.format) else merged.enum
        if merged.enum is not None and set(merged.enum) == set(new.enum):
            return merged.enum
        return new.enum


def _merge_wire(old: WireForm | None, new: WireForm | None) -> WireForm | None:
    """Return the schema's wire form if the contract records one for the same format, and else the contract's."""
    return new if old and new and old.extension == new.extension else old


def _first_key_in(keys: Sequence[str | None], fields: dict[str | None, Field]) -> str | None:
    """Return the first of the keys that is not empty and that one of the fields has."""
    return next((key for key in keys if key and key in fields), None)


def _rename(field: Field, column: str) -> Field:
    """Return a field under a new column name, with an id by which the gate pairs it with its old self."""
    name = column if field.name == field.column else field.name
    return replace(field, name=name, column=column, id=field.id or field.name)


def _with_path(field: Field, path: str) -> Field:
    """Return a field and its members moved to another path."""
    members = tuple(_with_path(member, path + member.path[len(field.path) :]) for member in field.members)
    return replace(field, path=path, members=members)


def _merge_keys(field: Field, new: Field) -> Field:
    """Return a field with the DDL's primary key and uniqueness."""
    if (field.key_position is None) != (new.key_position is None):
        field = replace(field, key_position=new.key_position)
    if new.key_position is not None and not new.unique:  # DDL need not repeat UNIQUE on a primary key
        return field
    return replace(field, unique=new.unique)


def _options_without_format(field: Field) -> dict[str, Any]:
    """Return a field's options other than `format`."""
    return {option: value for option, value in field.options.items() if option != "format"}
