"""Read a YAML 1.2 file into plain values that remember their line and their spelling."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from contract_ops.common.encoding import detect_encoding
from contract_ops.common.errors import ContractError, ContractProblem
from contract_ops.common.formatting import quote_value

MAX_BYTES = 2_000_000  # ten times the standard's largest example
MAX_VALUES = 100_000  # counted with aliases expanded, which stops a "billion laughs"
MAX_DEPTH = 40
_MAX_NUMBER_LENGTH = 100  # longer digit strings are identifiers, and slow to convert

_PARSER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]+")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,3})?")


class YamlNode:
    """A collection that knows the line, and the unquoted spelling, of each of its entries."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[Any, int] = {}
        self.spellings: dict[Any, str] = {}

    def line_of(self, key: Any) -> int:
        return self.lines.get(key, self.line)


class YamlMap(YamlNode, dict[str, Any]):
    pass


class YamlList(YamlNode, list[Any]):
    pass


def source_text(container: YamlMap | YamlList, key: Any) -> str | None:
    """An entry as its author typed it, so that `012` and `1.10` stay what they are."""
    value = container[key]
    return None if value is None else container.spellings.get(key, str(value))


def to_yaml_node(value: Any, line: int) -> Any:
    """Plain values as a document, all placed on one line. Parts that have a place keep it."""
    if isinstance(value, YamlNode) or not isinstance(value, dict | list):
        return value
    if isinstance(value, dict):
        mapping = YamlMap(line)
        mapping.update({key: to_yaml_node(item, line) for key, item in value.items()})
        return mapping
    sequence = YamlList(line)
    sequence.extend(to_yaml_node(item, line) for item in value)
    return sequence


def iter_mappings(container: Any, key: str) -> Iterator[YamlMap]:
    """The mappings listed under a key. Anything else there is left for validation to report."""
    items = container.get(key) if isinstance(container, YamlMap) else None
    return (item for item in (items if isinstance(items, YamlList) else ()) if isinstance(item, YamlMap))


class ParseError(Exception):
    """A fault at a line of the file that is being read."""

    def __init__(self, line: int | None, message: str) -> None:
        self.line, self.message = line, message


def read_document(path: Path) -> YamlMap:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ParseError(None, f"larger than the limit of {MAX_BYTES:,} bytes; split the contract")
        return parse_document(content.decode(detect_encoding(content)))
    except OSError as error:
        problem = ContractProblem(str(path), None, f"cannot be read ({error.strerror}); check the path")
    except UnicodeDecodeError:
        problem = ContractProblem(str(path), None, "is not a text file; save the contract as UTF-8")
    except ParseError as mistake:
        problem = ContractProblem(str(path), mistake.line, mistake.message)
    raise ContractError([problem])


def parse_document(text: str) -> YamlMap:
    try:
        root = _Builder(yaml.parse(text, Loader=_PARSER)).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else None
        within = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        too_deep = "nesting depth" in str(error.problem)  # the parser looks ahead, so it may notice first
        remedy = f"the limit is {MAX_DEPTH} levels" if too_deep else "check the quotes, and indent with spaces"
        raise ParseError(line, f"invalid YAML: {error.problem}{within}; {remedy}") from None
    except (yaml.YAMLError, UnicodeError):
        raise ParseError(None, "holds control characters; save the contract as plain UTF-8 text") from None
    if not isinstance(root, YamlMap):
        raise ParseError(1, "is not a contract: expected keys such as apiVersion, kind, id and version")
    return root


def _scalar(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if len(text) > _MAX_NUMBER_LENGTH:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    return Decimal(text) if _DECIMAL.fullmatch(text) else text


class _Builder:
    """Builds values from parser events. An alias replays its anchor's events, so nothing is shared."""

    def __init__(self, events: Iterable[Any]) -> None:
        self.events = self._expanded(events)

    def document(self) -> Any:
        root = None
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                value = self._value(event, 0)
                if root is not None and value is not None:
                    raise ParseError(_line(event), "a second document; keep one contract in each file")
                root = value if root is None else root
        return root

    @staticmethod
    def _expanded(events: Iterable[Any]) -> Iterator[Any]:
        seen: list[Any] = []
        opened: list[tuple[str | None, int]] = []
        anchors: dict[str | None, slice] = {}
        characters = 0
        for event in events:
            line, start = _line(event), len(seen)
            if isinstance(event, yaml.AliasEvent):
                if event.anchor not in anchors:
                    raise ParseError(line, f"the alias *{event.anchor} has no finished anchor above it")
                seen.extend(seen[anchors[event.anchor]])
            else:
                seen.append(event)
                if isinstance(event, yaml.ScalarEvent):
                    anchors[event.anchor] = slice(start, start + 1)
                elif isinstance(event, yaml.CollectionStartEvent):
                    opened.append((event.anchor, start))
                elif isinstance(event, yaml.CollectionEndEvent):
                    anchor, first = opened.pop()
                    anchors[anchor] = slice(first, start + 1)
            if len(seen) > MAX_VALUES:
                raise ParseError(line, f"past the limit of {MAX_VALUES:,} values, aliases expanded; split the contract")
            characters += sum(len(getattr(each, "value", "")) for each in seen[start:])
            if characters > MAX_BYTES:
                raise ParseError(line, f"past the limit of {MAX_BYTES:,} bytes, aliases expanded; split the contract")
            yield from seen[start:]

    def _value(self, event: Any, depth: int) -> Any:
        line = _line(event)
        if isinstance(event, yaml.ScalarEvent):
            return event.value if event.style or event.tag == "tag:yaml.org,2002:str" else _scalar(event.value)
        if depth >= MAX_DEPTH:
            raise ParseError(line, f"nested deeper than the limit of {MAX_DEPTH} levels; flatten the contract")
        return self._mapping(line, depth) if isinstance(event, yaml.MappingStartEvent) else self._sequence(line, depth)

    def _sequence(self, line: int, depth: int) -> YamlList:
        sequence = YamlList(line)
        while not isinstance(event := next(self.events), yaml.SequenceEndEvent):
            _note(sequence, len(sequence), event, event)
            sequence.append(self._value(event, depth + 1))
        return sequence

    def _mapping(self, line: int, depth: int) -> YamlMap:
        mapping = YamlMap(line)
        while not isinstance(key := next(self.events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise ParseError(_line(key), "a key must be plain text; quote a value that begins with {")
            if key.value in mapping:
                first = mapping.lines[key.value]
                raise ParseError(_line(key), f"{quote_value(key.value)} repeats the key on line {first}; keep one")
            event = next(self.events)
            _note(mapping, key.value, key, event)
            mapping[key.value] = self._value(event, depth + 1)
        return _merged(mapping)


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _note(container: YamlNode, key: Any, start: Any, value: Any) -> None:
    container.lines[key] = _line(start)
    if isinstance(value, yaml.ScalarEvent):
        container.spellings[key] = value.value


def _merged(mapping: YamlMap) -> YamlMap:
    """Apply a `<<` merge key; the mapping's own entries win."""
    sources = mapping.pop("<<", [])
    for source in sources if isinstance(sources, list) else [sources]:
        if not isinstance(source, YamlMap):
            raise ParseError(mapping.line_of("<<"), "'<<' merges mappings only")
        for key in [key for key in source if key not in mapping]:
            mapping[key], mapping.lines[key] = source[key], source.line_of(key)
            if key in source.spellings:
                mapping.spellings[key] = source.spellings[key]
    return mapping
