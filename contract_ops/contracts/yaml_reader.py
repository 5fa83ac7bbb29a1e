"""Read a YAML 1.2 file into dicts and lists that know the line and the spelling of each entry.

Lines let errors point into the file. Spellings let an unquoted `012` or `1.10` be taken as text where text is wanted.
Only PyYAML's parser is used, as its loader follows YAML 1.1, in which `NO` is false. Decimals are read exactly.
"""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import yaml

from contract_ops.common.encoding import detect_encoding
from contract_ops.common.errors import ContractError, ContractProblem
from contract_ops.common.formatting import quote_value

MAX_BYTES = 2_000_000  # ten times the standard's largest example
MAX_VALUES = 100_000  # counted with aliases expanded, which stops a "billion laughs"
MAX_DEPTH = 40  # levels of mappings and lists, each of which is read by recursion
_MAX_NUMBER_LENGTH = 100  # longer digit strings are identifiers, and slow to convert
_SHORT_TEXT_CHARACTERS = MAX_VALUES // 4  # without aliases, a text of this length cannot pass the limits

_POSSIBLE_ALIAS = re.compile(r"\*[\w-]")
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_KEYWORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]+")
_DECIMAL = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]{1,3})?")


class YamlNode:
    """A mapping or list that knows its own line, and the line and source text of each entry, by key or index."""

    def __init__(self, line: int) -> None:
        self.line = line
        self.lines: dict[Any, int] = {}
        self.spellings: dict[Any, str] = {}

    def line_of(self, key: Any) -> int:
        """Return the line of an entry, or the node's own line if the entry has none."""
        return self.lines.get(key, self.line)


class YamlMap(YamlNode, dict[str, Any]):
    """A YAML mapping. Its keys are always text."""

    def add_missing(self, source: YamlMap, skipped: Container[str] = ()) -> None:
        """Copy the entries that this mapping lacks from another, with their lines and spellings."""
        for key, value in source.items():
            if key not in self and key not in skipped:
                self[key] = value
                self.lines[key] = source.line_of(key)
                if key in source.spellings:
                    self.spellings[key] = source.spellings[key]


class YamlList(YamlNode, list[Any]):
    """A YAML list."""


def source_text(container: YamlMap | YamlList, key: Any) -> str | None:
    """Return an entry as its author typed it, so that `012` and `1.10` stay what they are. Null gives None."""
    value = container[key]
    return None if value is None else container.spellings.get(key, str(value))


def to_yaml_node(value: Any, line: int) -> Any:
    """Convert plain dicts and lists to nodes that all stand on one line. Parts that are nodes already keep theirs."""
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
    """Yield the mappings that are listed under a key. Anything else there is left for validation to report."""
    items = container.get(key) if isinstance(container, YamlMap) else None
    if not isinstance(items, YamlList):
        return iter(())
    return (item for item in items if isinstance(item, YamlMap))


class ParseError(Exception):
    """An error at a line of the file that is being read. `line` is None if it concerns the whole file."""

    def __init__(self, line: int | None, message: str) -> None:
        self.line = line
        self.message = message


def read_document(path: Path) -> YamlMap:
    """Read and parse a contract's file. Raise ContractError if it cannot be read, or is not a YAML mapping."""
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
    except ParseError as error:
        problem = ContractProblem(str(path), error.line, error.message)
    raise ContractError([problem])


def parse_document(text: str) -> YamlMap:
    """Parse YAML text that holds one mapping. Raise ParseError if it holds anything else, or exceeds a limit."""
    try:
        events = yaml.parse(text, Loader=_LOADER)
        if len(text) > _SHORT_TEXT_CHARACTERS or _POSSIBLE_ALIAS.search(text):
            events = _expand_aliases(events)
        root = _DocumentBuilder(events).build()
    except yaml.MarkedYAMLError as error:
        raise _to_syntax_error(error) from None
    except (yaml.YAMLError, UnicodeError):
        raise ParseError(None, "holds control characters; save the contract as plain UTF-8 text") from None
    if not isinstance(root, YamlMap):
        raise ParseError(1, "is not a contract: expected keys such as apiVersion, kind, id and version")
    return root


def _to_syntax_error(error: yaml.MarkedYAMLError) -> ParseError:
    """Reword one of PyYAML's errors, with its line and a remedy."""
    line = error.problem_mark.line + 1 if error.problem_mark else None
    context = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
    is_too_deep = "nesting depth" in str(error.problem)  # the parser looks ahead, so it may notice before the builder
    remedy = f"the limit is {MAX_DEPTH} levels" if is_too_deep else "check the quotes, and indent with spaces"
    return ParseError(line, f"invalid YAML: {error.problem}{context}; {remedy}")


def _expand_aliases(events: Iterable[Any]) -> Iterator[Any]:
    """Yield the parser's events, with each alias replaced by its anchor's events, so that no value is shared.

    Raise ParseError as soon as the expanded document exceeds the limit on values or on size.
    """
    log = _EventLog()
    characters = 0
    for event in events:
        expansion = log.add(event)
        if len(log.events) > MAX_VALUES:
            raise _limit_error(event, f"{MAX_VALUES:,} values")
        characters += sum(len(getattr(expanded, "value", "")) for expanded in expansion)
        if characters > MAX_BYTES:
            raise _limit_error(event, f"{MAX_BYTES:,} bytes")
        yield from expansion


def _limit_error(event: Any, limit: str) -> ParseError:
    """Return the error for a document that passes a limit at this event."""
    return ParseError(_line_of_event(event), f"past the limit of {limit}, aliases expanded; split the contract")


class _EventLog:
    """The parser's events so far, with aliases expanded, and the stretch of them that each anchor names."""

    def __init__(self) -> None:
        self.events: list[Any] = []
        self._anchors: dict[str | None, slice] = {}
        self._open_collections: list[tuple[str | None, int]] = []  # each one's anchor, and the index of its start

    def add(self, event: Any) -> list[Any]:
        """Record an event, and return the events that it stands for: itself, or for an alias those of its anchor."""
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ParseError(_line_of_event(event), f"the alias *{event.anchor} has no finished anchor above it")
            expansion = self.events[self._anchors[event.anchor]]
        else:
            self._track_anchor(event, index=len(self.events))
            expansion = [event]
        self.events += expansion
        return expansion

    def _track_anchor(self, event: Any, index: int) -> None:
        """Note where an anchored value begins or ends. A collection's anchor can be used only after its end."""
        if isinstance(event, yaml.ScalarEvent):
            self._anchors[event.anchor] = slice(index, index + 1)
        elif isinstance(event, yaml.CollectionStartEvent):
            self._open_collections.append((event.anchor, index))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = self._open_collections.pop()
            self._anchors[anchor] = slice(start, index + 1)


class _DocumentBuilder:
    """Builds nodes and scalars from parser events that hold no aliases."""

    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events

    def build(self) -> Any:
        """Return the value of the one document that is not empty, or None. Raise ParseError if there are two."""
        root = None
        for event in self._events:
            if not isinstance(event, yaml.NodeEvent):  # the start or end of the stream or of a document
                continue
            value = self._build_value(event, depth=0)
            if root is None:
                root = value
            elif value is not None:
                raise ParseError(_line_of_event(event), "a second document; keep one contract in each file")
        return root

    def _build_value(self, event: Any, depth: int) -> Any:
        """Return the value that begins with this event, consuming the rest of its events."""
        if isinstance(event, yaml.ScalarEvent):
            is_explicit_text = event.style or event.tag == "tag:yaml.org,2002:str"  # quoted, a block, or !!str
            return event.value if is_explicit_text else _parse_plain_scalar(event.value)
        line = _line_of_event(event)
        if depth >= MAX_DEPTH:
            raise ParseError(line, f"nested deeper than the limit of {MAX_DEPTH} levels; flatten the contract")
        if isinstance(event, yaml.MappingStartEvent):
            return self._build_mapping(line, depth)
        return self._build_list(line, depth)

    def _build_list(self, line: int, depth: int) -> YamlList:
        """Return the list whose start event was just read."""
        items = YamlList(line)
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            _record_source(items, len(items), _line_of_event(event), event)
            items.append(self._build_value(event, depth + 1))
        return items

    def _build_mapping(self, line: int, depth: int) -> YamlMap:
        """Return the mapping whose start event was just read. Raise ParseError for a repeated or nested key."""
        mapping = YamlMap(line)
        while not isinstance(key_event := next(self._events), yaml.MappingEndEvent):
            key_line = _line_of_event(key_event)
            if not isinstance(key_event, yaml.ScalarEvent):
                raise ParseError(key_line, "a key must be plain text; quote a value that begins with {")
            key = key_event.value
            if key in mapping:
                raise ParseError(key_line, f"{quote_value(key)} repeats the key on line {mapping.lines[key]}; keep one")
            value_event = next(self._events)
            _record_source(mapping, key, key_line, value_event)
            mapping[key] = self._build_value(value_event, depth + 1)
        _apply_merge_key(mapping)
        return mapping


def _parse_plain_scalar(text: str) -> Any:
    """Return an unquoted scalar as None, a bool, an int or a Decimal, or else as text."""
    if text.lower() in _KEYWORDS:
        return _KEYWORDS[text.lower()]
    if len(text) > _MAX_NUMBER_LENGTH:
        return text
    if _INTEGER.fullmatch(text):
        return int(text)
    return Decimal(text) if _DECIMAL.fullmatch(text) else text


def _line_of_event(event: Any) -> int:
    """Return the line on which a parser event begins, counting from 1."""
    return int(event.start_mark.line) + 1


def _record_source(container: YamlNode, key: Any, line: int, value_event: Any) -> None:
    """Record an entry's line and, if its value is a scalar, its source text."""
    container.lines[key] = line
    if isinstance(value_event, yaml.ScalarEvent):
        container.spellings[key] = value_event.value


def _apply_merge_key(mapping: YamlMap) -> None:
    """Replace a `<<` key with the entries of the mappings that it holds. Own entries win, and then earlier ones."""
    merged = mapping.pop("<<", [])
    sources = merged if isinstance(merged, list) else [merged]
    for source in sources:
        if not isinstance(source, YamlMap):
            raise ParseError(mapping.line_of("<<"), "'<<' merges mappings only")
        mapping.add_missing(source)
