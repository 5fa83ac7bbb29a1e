"""Read an Avro schema."""

from __future__ import annotations

from typing import Any

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.interop.model import Schema, SchemaNode, map_of, parse_json

_PRIMITIVES = {
    "null": None,
    "boolean": "boolean",
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "string": "string",
    "bytes": "string",
}
_DIGITS = {"millis": 3, "micros": 6, "nanos": 9}
# (what it annotates, its name): (logical type, physical type)
LOGICAL_TYPES = {
    ("string", "uuid"): ("string", "uuid"),
    ("int", "date"): ("date", "date"),
    ("int", "time-millis"): ("time", "time(3)"),
    ("long", "time-micros"): ("time", "time(6)"),
    **{("long", f"timestamp-{unit}"): ("timestamp", f"timestamptz({n})") for unit, n in _DIGITS.items()},
    **{("long", f"local-timestamp-{unit}"): ("timestamp", f"timestamp_ntz({n})") for unit, n in _DIGITS.items()},
}
_NAMED = ("record", "error", "enum", "fixed")


def read_avro(schema: Schema, text: str, references: tuple[str, ...] = ()) -> None:
    reader, root = _Reader(schema), parse_json(text, schema)
    for document in (*(parse_json(each, schema) for each in references), root):
        reader.define(document, "")
    for node in root if isinstance(root, list) else [root]:
        if isinstance(node, dict) and node.get("type") in ("record", "error"):
            name = reader.part(node, "name", str, "").rpartition(".")[2]
            shape = reader.shape(node, "", name, 0)
            shape.name, shape.description = name, _doc(node)
            schema.objects.append(shape)
    # In a list of records, those that others use are only their parts.
    schema.objects = [each for each in schema.objects if each.name not in reader.used] or schema.objects
    if not schema.objects:
        raise schema.fault("", 'has no record at the top; wrap the type in {"type": "record", "name", "fields"}')


def _doc(node: dict[str, Any]) -> str | None:
    return node["doc"] if isinstance(node.get("doc"), str) else None


def _full_name(node: dict[str, Any], space: str) -> str:
    name, space = str(node.get("name")), node.get("namespace", space)
    return name if "." in name or not space else f"{space}.{name}"


class _Reader:
    def __init__(self, schema: Schema) -> None:
        self.schema = schema
        self.named: dict[str, tuple[dict[str, Any], str]] = {}
        self.open: list[str] = []
        self.used: set[str] = set()

    def part(self, node: Any, key: str, kind: type | tuple[type, ...], place: str) -> Any:
        if not isinstance(node, dict) or not isinstance(node.get(key), kind):
            raise self.schema.fault(place, f"'{key}' is missing or of the wrong kind; add or correct it")
        return node[key]

    def define(self, node: Any, space: str) -> None:
        """Collect every named type first, as one may be defined in a part that is left unread."""
        if isinstance(node, list):
            for each in node:
                self.define(each, space)
        elif isinstance(node, dict):
            if node.get("type") in _NAMED and "name" in node:
                name = _full_name(node, space)
                if self.named.setdefault(name, (node, space))[0] != node:
                    raise self.schema.fault(name, "is defined twice; refer to it by name the second time")
                space = name.rpartition(".")[0]
            for key in ("type", "fields", "items", "values"):
                self.define(node.get(key), space)

    def shape(self, node: Any, space: str, place: str, depth: int) -> SchemaNode:
        if isinstance(node, list):
            return self._union(node, space, place, depth)
        self.schema.visit(place)
        node = {"type": node} if isinstance(node, str) else node
        kind = self.part(node, "type", (str, list, dict), place)
        if not isinstance(kind, str) or kind not in (*_PRIMITIVES, *_NAMED, "array", "map"):
            target, space = self._lookup(kind, space, place) if isinstance(kind, str) else (kind, space)
            return self.shape(target, space, place, depth)
        shape = self._logical(node, place) or self._plain(node, space, place, depth)
        shape.required = kind != "null"
        return shape

    def _lookup(self, name: str, space: str, place: str) -> tuple[dict[str, Any], str]:
        if found := self.named.get(f"{space}.{name}") or self.named.get(name):
            if _full_name(*found) not in self.open:
                self.used.add(name.rpartition(".")[2])
            return found
        remedy = suggest_alternative(name, [*_PRIMITIVES, *self.named])
        raise self.schema.fault(place, f"the type {quote_value(name)} is not defined in this schema; {remedy}")

    def _logical(self, node: dict[str, Any], place: str) -> SchemaNode | None:
        kind, logical = node["type"], str(node.get("logicalType", ""))
        if logical == "decimal" and kind in ("bytes", "fixed"):
            precision, scale = self.part(node, "precision", int, place), node.get("scale", 0)
            if not isinstance(scale, int) or not 0 <= scale <= precision or precision < 1:
                raise self.schema.fault(place, "a decimal's scale must lie between 0 and its precision; correct it")
            return SchemaNode(type="number", physical=f"decimal({precision},{scale})")
        if known := LOGICAL_TYPES.get((kind, logical)):
            return SchemaNode(type=known[0], physical=known[1])
        if logical:
            self.schema.note(place, f"the logical type {quote_value(logical)} is read as plain {kind}")
        return None

    def _plain(self, node: dict[str, Any], space: str, place: str, depth: int) -> SchemaNode:
        kind = node["type"]
        if kind in _PRIMITIVES:
            return SchemaNode(type=_PRIMITIVES[kind], physical="float32" if kind == "float" else kind)
        if kind not in ("enum", "fixed") and (cut := self.schema.too_deep(place, depth)):
            return cut
        if kind in ("array", "map"):
            inner = self.part(node, "items" if kind == "array" else "values", (str, list, dict), place)
            member = self.shape(inner, space, place + ("[]" if kind == "array" else "{value}"), depth + 1)
            return SchemaNode(type="array", members=[member]) if kind == "array" else map_of(member)
        name = self.part(node, "name", str, place).rpartition(".")[2]
        if kind == "fixed":
            shape = SchemaNode(type="string", physical=f"binary({name}, {self.part(node, 'size', int, place)})")
        elif kind == "enum":
            symbols = self.part(node, "symbols", list, place)
            if not symbols or not all(isinstance(s, str) for s in symbols) or len(set(symbols)) < len(symbols):
                raise self.schema.fault(place, "an enum's symbols must be one or more distinct names; correct them")
            shape = SchemaNode(type="string", physical=f"enum({name})", enum=symbols)
        else:
            shape = self._record(node, _full_name(node, space), place, depth)
            shape.physical = f"record({name})"
        shape.type_aliases = tuple(alias.rpartition(".")[2] for alias in self._aliases(node, place))
        return shape

    def _aliases(self, node: dict[str, Any], place: str) -> tuple[str, ...]:
        return tuple(map(str, self.part(node, "aliases", list, place))) if "aliases" in node else ()

    def _record(self, node: dict[str, Any], name: str, place: str, depth: int) -> SchemaNode:
        if name in self.open:
            return self.schema.unread(place, f"{quote_value(name)} contains itself", "object")
        self.open.append(name)
        members = []
        for entry in self.part(node, "fields", list, place):
            inner = f"{place}.{self.part(entry, 'name', str, place)}"
            kind = self.part(entry, "type", (str, list, dict), inner)
            member = self.shape(kind, name.rpartition(".")[0], inner, depth + 1)
            member.name, member.description = entry["name"], _doc(entry)
            member.aliases, member.needs_value = self._aliases(entry, inner), "default" not in entry
            if entry.get("default") is not None:
                self.schema.note("defaults", "a contract has no place for them")
            members.append(member)
        self.open.pop()
        return SchemaNode(type="object", members=self.schema.distinct(place, members))

    def _union(self, branches: list[Any], space: str, place: str, depth: int) -> SchemaNode:
        if not branches or any(isinstance(branch, list) for branch in branches):
            raise self.schema.fault(place, "a union is empty or holds a union; list its types directly")
        others = [branch for branch in branches if branch not in ("null", {"type": "null"})]
        shapes = [self.shape(branch, space, place, depth) for branch in others or ["null"]]
        shape = shapes[0]
        if len(shapes) > 1:
            self.schema.note(place, "a union of several types has no logical type, and is declared as text")
            shape = SchemaNode(physical=f"union<{', '.join(sorted(map(_spelled, shapes)))}>")
        shape.required = len(others) == len(branches)
        return shape


def _spelled(shape: SchemaNode) -> str:
    """A branch in full, so that a change anywhere inside a union shows in its physical type."""
    inside = [f"{m.name} {_spelled(m)}{'' if m.required else '?'}".strip() for m in shape.members] or shape.enum
    return f"{shape.physical or shape.type}" + (f"<{', '.join(sorted(inside))}>" if inside else "")
