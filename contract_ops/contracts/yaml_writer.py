"""Write a document as YAML that readers of YAML 1.1 and of YAML 1.2 understand in the same way."""

from __future__ import annotations

import io
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

_MAX_LINE_WIDTH = 4096  # so wide that no value is folded over several lines


@dataclass(frozen=True)
class CommentedValue:
    """A mapping's value, with a comment to be written at the end of its line."""

    value: Any
    comment: str


def to_yaml(document: dict[str, Any], heading: str = "") -> str:
    """Return a document as YAML text, under the lines of `heading` as comments."""
    writer = YAML()
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.width = _MAX_LINE_WIDTH
    writer.representer.add_representer(Decimal, _represent_decimal)
    text = io.StringIO()
    writer.dump(_to_ruamel(document), text)
    return "".join(f"# {_to_one_line(line)}\n" for line in heading.splitlines()) + text.getvalue()


def _represent_decimal(representer: Any, value: Decimal) -> Any:
    """Write a Decimal as an integer if it is whole, and otherwise in full, without an exponent."""
    if value == value.to_integral_value():
        return representer.represent_int(int(value))
    return representer.represent_scalar("tag:yaml.org,2002:float", f"{value:f}")


def _to_one_line(text: str) -> str:
    """Replace line breaks and other unprintable characters with spaces, so that a text is safe in a comment."""
    return "".join(character if character.isprintable() else " " for character in text)


def _to_ruamel(value: Any) -> Any:
    """Convert plain values to ruamel.yaml's types, which carry comments, quotes and layout."""
    if isinstance(value, dict):
        return _to_ruamel_mapping(value)
    if isinstance(value, list):
        return _to_ruamel_sequence(value)
    if isinstance(value, str) and (not value.isprintable() or _needs_quotes_in_yaml_1_1(value)):
        return DoubleQuotedScalarString(value)
    return value


def _to_ruamel_mapping(entries: dict[Any, Any]) -> CommentedMap:
    """Convert a mapping, attaching the comment of each `CommentedValue` to its key."""
    mapping = CommentedMap()
    for plain_key, item in entries.items():
        key = _to_ruamel(plain_key)
        if isinstance(item, CommentedValue):
            mapping[key] = _to_ruamel(item.value)
            mapping.yaml_add_eol_comment(_to_one_line(item.comment), key, column=0)
        else:
            mapping[key] = _to_ruamel(item)
    return mapping


def _to_ruamel_sequence(items: list[Any]) -> CommentedSeq:
    """Convert a list. One that holds only scalars is written on one line, as `[a, b]`."""
    sequence = CommentedSeq(map(_to_ruamel, items))
    if not any(isinstance(item, dict | list) for item in items):
        sequence.fa.set_flow_style()
    return sequence


def _needs_quotes_in_yaml_1_1(text: str) -> bool:
    """Tell whether a text without quotes would be read as another type, as `NO`, `on` and `12:30` are in YAML 1.1."""
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    return bool(tag != "tag:yaml.org,2002:str") or text.lower() in ("true", "false", "null")
