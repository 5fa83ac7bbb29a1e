"""Write a document as YAML that every YAML version reads alike."""

from __future__ import annotations

import io
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import DoubleQuotedScalarString


@dataclass(frozen=True)
class CommentedValue:
    """A mapping's value, with a comment to stand beside it."""

    value: Any
    comment: str


def to_yaml(document: dict[str, Any], heading: str = "") -> str:
    writer, text = YAML(), io.StringIO()
    writer.indent(mapping=2, sequence=4, offset=2)
    writer.width = 4096
    writer.representer.add_representer(Decimal, _represent_decimal)
    writer.dump(_commented(document), text)
    return "".join(f"# {_one_line(line)}\n" for line in heading.splitlines()) + text.getvalue()


def _represent_decimal(representer: Any, value: Decimal) -> Any:
    whole = value == value.to_integral_value()
    return (
        representer.represent_int(int(value))
        if whole
        else representer.represent_scalar("tag:yaml.org,2002:float", f"{value:f}")
    )


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _commented(value: Any) -> Any:
    if isinstance(value, dict):
        mapping = CommentedMap()
        for key, item in value.items():
            mapping[key] = _commented(item.value if isinstance(item, CommentedValue) else item)
            if isinstance(item, CommentedValue):
                mapping.yaml_add_eol_comment(_one_line(item.comment), key, column=0)
        return mapping
    if isinstance(value, list):
        sequence = CommentedSeq(map(_commented, value))
        if not any(isinstance(item, dict | list) for item in value):
            sequence.fa.set_flow_style()
        return sequence
    if isinstance(value, str) and (not value.isprintable() or _means_more_in_yaml_1_1(value)):
        return DoubleQuotedScalarString(value)
    return value


def _means_more_in_yaml_1_1(text: str) -> bool:
    """`NO`, `on` and `12:30` are text to us, but not to tools that read the older YAML."""
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))  # type: ignore[no-untyped-call]
    return bool(tag != "tag:yaml.org,2002:str") or text.lower() in ("true", "false", "null")
