"""Lay a schema over a contract: what the format can express comes from the schema, and the rest stays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from types import MappingProxyType

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.interop import capabilities
from contract_ops.contracts.interop.model import AVRO, JSON_SCHEMA, PROTOBUF, SQL, Schema, SchemaNode
from contract_ops.contracts.interop.odcs import to_contract
from contract_ops.contracts.interop.readers import read_schema
from contract_ops.contracts.model import TEMPORAL_TYPES, Contract, Field, ForeignKey, Table, resolve_reference
from contract_ops.contracts.physical_types import PhysicalType

_NOT_COMPARED = {
    AVRO: "keys, constraints",
    JSON_SCHEMA: "keys, physical types, bounds on dates",
    PROTOBUF: "keys, constraints, nullability of fields without a label",
    SQL: "patterns, formats, bounds on dates",
}


def overlay_schema(
    old: Contract, source: str, object_name: str | None = None, dialect: str | None = None
) -> tuple[Contract, list[str]]:
    """`old` with all that the schema's format can express taken from the schema, and notes on what was not."""
    schema = read_schema(source, dialect)
    pairs = _paired_objects(old, schema, object_name)
    said = to_contract(schema)
    merger, tables = _Merger(schema), []
    whole = schema.format == SQL and not object_name  # DDL names its tables as queries do, and can hold them all
    for table in old.tables:
        if shape := pairs.get(table):
            fields = merger.fields(table.fields, shape.members, said.table(shape.name).fields, None, "")
            keys = _foreign_keys(old, table, pairs, schema) if schema.format == SQL else table.foreign_keys
            renamed = whole and not _is_named(table, shape)
            name = shape.name if renamed else table.physical_name
            tables.append(replace(table, fields=fields, foreign_keys=keys, physical_name=name))
        elif whole:
            schema.note(table.name, "is not in the DDL, so it counts as removed; to compare one object, use --object")
        else:
            schema.note(table.name, "is not in the schema, and was not compared")
            tables.append(table)
    for shape in schema.objects:
        if not object_name and not any(shape is each for each in pairs.values()):
            schema.note(shape.name, "is not in the contract, and was not compared")
    window = old.window
    if window:
        window = replace(window, columns=tuple(resolve_reference(tuple(tables), str(c)) or c for c in window.columns))
    unsaid = _NOT_COMPARED[schema.format] + ("" if schema.has_checks else ", bounds, enums")
    unsaid += "" if schema.has_keys else ", keys"
    summary = f"not compared, as {schema.format} cannot express them: {unsaid}, units, time zones, rules and SLOs"
    return replace(old, tables=tuple(tables), window=window), [summary, *schema.notes]


def _folded(name: str) -> str:
    return capabilities.symbol(name.rpartition(".")[2]).casefold()


def _is_named(table: Table, shape: SchemaNode) -> bool:
    names = {_folded(table.name), _folded(table.physical_name), capabilities.symbol(table.name).casefold()}
    return bool(names & set(map(_folded, (shape.name, *shape.type_aliases))))


def _paired_objects(old: Contract, schema: Schema, object_name: str | None) -> dict[Table, SchemaNode]:
    tables, pairs = [old.table(object_name)] if object_name else old.tables, {}
    for table in tables:
        if shape := next((each for each in schema.objects if _is_named(table, each)), None):
            pairs[table] = shape
    if not pairs and len(tables) == len(schema.objects) == 1:
        pairs[tables[0]] = shape = schema.objects[0]
        schema.note(tables[0].name, f"was compared with {quote_value(shape.name)}")
    if not pairs:
        theirs, ours = join_limited(s.name for s in schema.objects), join_limited(t.name for t in tables) or "none"
        remedy = "choose one with --object" if len(schema.objects) == 1 else "give one of their names as a physicalName"
        raise schema.fault("", f"describes {theirs}, but the objects of {old.path} are: {ours}; {remedy}")
    return pairs


def _foreign_keys(
    old: Contract, table: Table, pairs: dict[Table, SchemaNode], schema: Schema
) -> tuple[ForeignKey, ...]:
    by_name = {shape.name: each for each, shape in pairs.items()}

    def references(owner: Table, columns: tuple[str, ...]) -> tuple[str, ...]:
        names = {field.column.casefold(): field.name for field in owner.fields}
        return tuple(f"{owner.name}.{names.get(column.casefold(), column)}" for column in columns)

    said = [
        (references(table, link.fields), references(by_name[link.target], link.targets))
        for link in schema.links
        if by_name.get(link.table) is table and link.target in by_name
    ]
    kept = []
    for key in table.foreign_keys:
        ends = tuple(tuple(str(old.resolve(name)) for name in side) for side in (key.fields, key.targets))
        target = old.resolve(key.targets[0])
        if ends in said or not schema.has_keys or target is None or target.table not in pairs:
            kept.append(key)
            said = [each for each in said if each != ends]
    return (*kept, *(ForeignKey(fields=fields, targets=targets) for fields, targets in said))


def _placed(field: Field, path: str) -> Field:
    """The field and its members under another path."""
    members = tuple(_placed(member, path + member.path[len(field.path) :]) for member in field.members)
    return replace(field, path=path, members=members)


def _never_promoted(old: Field, new: Field) -> bool:
    """Whether what looks like a wider or narrower type is another one to Avro: a decimal is bytes."""
    decimal = "DECIMAL" in (*capabilities.stored(old), *capabilities.stored(new))
    return decimal and {old.type, new.type} == {"integer", "number"}


class _Merger:
    def __init__(self, schema: Schema) -> None:
        self.schema, self.form = schema, schema.format

    def fields(
        self,
        olds: tuple[Field, ...],
        shapes: list[SchemaNode],
        news: tuple[Field, ...],
        parent: Field | None,
        prefix: str,
    ) -> tuple[Field, ...]:
        partners, fields = self._partners([each for each in olds if not each.derived], shapes), []
        for index, (shape, new) in enumerate(zip(shapes, news, strict=True)):
            if index in partners:
                old, renamed = partners[index]
                if renamed:
                    name = shape.name if old.name == old.column else old.name
                    old = replace(old, name=name, column=shape.name, id=old.id or old.name)
                fields.append(self._field(_placed(old, prefix + old.name), shape, new, parent))
                continue
            if shape.needs_value and not new.required:
                message = "has no default, so Avro cannot read old data with it and it counts as required"
                self.schema.note(prefix + new.name, f'{message}; add "default": null')
            fields.append(replace(_placed(new, prefix + new.name), required=new.required or shape.needs_value))
        return (*fields, *(each for each in olds if each.derived))

    def _partners(self, olds: list[Field], shapes: list[SchemaNode]) -> dict[int, tuple[Field, bool]]:
        """The old field of each shape, and whether it was renamed. Surer signs of identity are tried first."""

        def spelled(name: str) -> str:
            return (
                name.casefold() if self.form == SQL else name if self.form == JSON_SCHEMA else capabilities.symbol(name)
            )

        partners: dict[int, tuple[Field, bool]] = {}
        for sign in ("id", "column", "spelling", "name", "alias"):
            free: dict[str | None, Field] = {}
            for old in olds:
                keys = {"id": old.id, "column": old.column, "name": old.name}
                free.setdefault(keys.get(sign, spelled(old.column)), old)
            for index, shape in enumerate(shapes):
                names: dict[str, Sequence[str | None]] = {
                    "id": [shape.id],
                    "spelling": [spelled(shape.name)],
                    "alias": list(map(spelled, shape.aliases)),
                }
                found = next((name for name in names.get(sign, [shape.name]) if name and name in free), None)
                if found and index not in partners:
                    old = free.pop(found)
                    partners[index] = old, sign in ("id", "alias") and spelled(old.column) != spelled(shape.name)
            taken = {old for old, _ in partners.values()}
            olds = [old for old in olds if old not in taken]
        return partners

    def _field(self, old: Field, shape: SchemaNode, new: Field, parent: Field | None) -> Field:
        field = old
        if shape.required is not None and shape.required != capabilities.never_null(old, parent):
            field = replace(field, required=shape.required, key_position=old.key_position if shape.required else None)
        if self.form == SQL and self.schema.has_keys and parent is None:
            field = self._keyed(field, new)
        if shape.unread and shape.type in (None, old.type):
            return field
        if shape.type is None:
            if old.physical and old.physical == new.physical:
                return self._constrained(field, new)
            if self.form == AVRO and old.type is not None:
                return replace(field, type="union", physical=new.physical, members=())
            new = replace(new, type=None, physical=new.physical if shape.physical else None)
        if self.form == AVRO and old.type != new.type and _never_promoted(old, new):
            return replace(field, physical=PhysicalType(new.physical.spelling if new.physical else "any"))
        if not self._same_logical(old, new):
            members = _placed(new, old.path).members
            retyped = replace(field, type=new.type, accepts_dates=False, physical=new.physical, members=members)
            if {old.type, new.type} != {"integer", "number"}:
                return replace(retyped, options=new.options, enum=new.enum)
            field = replace(retyped, options={key: value for key, value in old.options.items() if key != "format"})
        elif fault := self._wire_change(old, shape, new):
            self.schema.note(old.path, fault)
            spelling = new.physical.spelling if new.physical else str(new.type)
            spelling += f" as {shape.id}" if shape.id else ""
            field = replace(field, physical=PhysicalType(spelling))
        elif not self._same_physical(old, new):
            options = {k: v for k, v in old.options.items() if k != "format" or old.type in ("string", *TEMPORAL_TYPES)}
            field = replace(field, physical=new.physical, options=options)
        if field.type == old.type:
            field = replace(field, members=self._members(old, shape, new))
        return self._constrained(field, new)

    @staticmethod
    def _keyed(field: Field, new: Field) -> Field:
        if (field.key_position is None) != (new.key_position is None):
            field = replace(field, key_position=new.key_position)
        return field if new.key_position is not None and not new.unique else replace(field, unique=new.unique)

    def _members(self, old: Field, shape: SchemaNode, new: Field) -> tuple[Field, ...]:
        if old.type != new.type or not old.members or (self.form == SQL and not new.members):
            return old.members  # one side leaves the inside undeclared
        if not new.members:
            return ()
        if old.type == "object":
            return self.fields(old.members, shape.members, new.members, old, f"{old.path}.")
        members = [self._field(*each, old) for each in zip(old.members, shape.members, new.members, strict=True)]
        if old.type == "map" and self.form in (AVRO, JSON_SCHEMA):
            members[0] = old.members[0]  # their keys are always text
        return tuple(members)

    def _same_logical(self, old: Field, new: Field) -> bool:
        was = capabilities.logical(old)
        if old.type is None:
            return was in (None, new.type) or new.type is None or self.form == JSON_SCHEMA
        if new.type is None and self.form == SQL and new.physical:  # a type that only the database knows
            return not capabilities.stored(old) or old.physical is None or old.physical.kinds == new.physical.kinds
        as_text = capabilities.has_own_format(old) or (self.form == PROTOBUF and not capabilities.stored(old))
        as_text = as_text or bool(old.physical and old.physical.logical == "string")
        return (
            was == new.type
            or (new.type == "string" and as_text and self.form != SQL and was in TEMPORAL_TYPES)
            or (was, new.type) == ("vector", "array")
            or (old.accepts_dates and new.type == "date")
            or (self.form == SQL and bool(old.physical and new.physical and old.physical.kinds == new.physical.kinds))
            or (self.form == JSON_SCHEMA and (was, new.type) == ("map", "object") and not new.members)
        )

    def _same_physical(self, old: Field, new: Field) -> bool:
        if self.form == SQL and old.physical and new.physical and old.physical.kinds and new.physical.kinds:
            # Each may be stored as another type, but in a database it is one of its own.
            exact = {"UUID", "JSON"} | (set() if self.schema.bare_timestamp_has_zone else {"TIMESTAMPTZ"})
            if exact & ({old.physical.kinds[0]} ^ {new.physical.kinds[0]}):
                return False
        if new.physical is None or capabilities.logical(old) != new.type:
            return True
        if not (kinds := capabilities.carriers(old, self.form)):
            return old.physical is not None or "BLOB" not in new.physical.kinds
        if not set(kinds) & set(new.physical.kinds):
            return False
        if old.physical is None or (self.form != SQL and "DECIMAL" not in kinds):
            return True
        same_size = (old.physical.size, old.physical.scale) == (new.physical.size, new.physical.scale)
        return same_size or (old.physical.size is None and self.form != SQL)

    def _wire_change(self, old: Field, shape: SchemaNode, new: Field) -> str | None:
        """A change that leaves the values alone, but that the format's own readers do not survive."""
        if self.form == PROTOBUF and shape.id and old.id != shape.id and (old.id or "").startswith("tag-"):
            return f"its number changed from {(old.id or '')[4:]} to {shape.id[4:]}, which counts as a change of type"
        if self.form != AVRO or old.physical is None:
            return None
        was, now = capabilities.avro_name(old), capabilities.avro_name(new)
        before, after = old.physical.spelling, new.physical.spelling if new.physical else new.type
        if was:
            changed = not now or was[::2] != now[::2] or was[1] not in (now[1], *shape.type_aliases)
        elif before.startswith("union<") or before == "null":
            changed = before != after
        elif now:
            changed = old.enum is None and before in ("string", "bytes", "uuid") and now[0] != "record"
        else:
            changed = capabilities.second_digits(old) not in (None, capabilities.second_digits(new))
            changed = changed and old.type == new.type and not (old.type == "time" and "9" in before)
        return f"Avro does not read {before} and {after} alike, which counts as a change of type" if changed else None

    def _constrained(self, field: Field, new: Field) -> Field:
        if field.type not in (new.type, None) or (not self.schema.has_checks and new.enum is None):
            return field
        options = dict(field.options)
        for key in capabilities.expressed_options(field, self.form) if self.schema.has_checks else ():
            options.pop(key, None)
            options |= {key: new.options[key]} if key in new.options else {}
        enum = field.enum
        said = new.enum is not None or capabilities.expresses_enum(field, self.form)
        if said and (enum is None or new.enum is None or set(enum) != set(new.enum)):
            enum = new.enum
        return replace(field, options=MappingProxyType(options), enum=enum)
