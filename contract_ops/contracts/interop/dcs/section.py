"""Read the mappings of a document key by key, so that whatever is not taken can be listed as left out."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from contract_ops.contracts.interop.dropped import DroppedKeywords
from contract_ops.contracts.yaml_reader import ParseError, YamlList, YamlMap, YamlNode, source_text, to_yaml_node


@dataclass
class Ledger:
    """The sections of one document that have been opened, and the notes on them."""

    sections: list[Section] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def describe(self) -> list[str]:
        """Return the notes, and one more for each key that has a value and was not taken."""
        dropped = DroppedKeywords()
        for section in self.sections:
            dropped.add(section.location or "the top level", section.remaining_keys())
        return [*dict.fromkeys(self.notes), *dropped.describe()]


class Section:
    """One mapping of the document. A key counts as taken only if its value is of the kind that is asked for."""

    def __init__(self, node: YamlMap, location: str, ledger: Ledger) -> None:
        self.node = node
        self.location = location
        self.ledger = ledger
        self._taken: set[str] = set()
        ledger.sections.append(self)

    def remaining_keys(self) -> list[str]:
        """Return the keys that have a value and have not been taken."""
        return [key for key, value in self.node.items() if key not in self._taken and value not in (None, "", [], {})]

    def note(self, message: str) -> None:
        """Tell the user something about this section."""
        self.ledger.notes.append(f"{self.location}: {message}" if self.location else message)

    def take(self, key: str) -> Any:
        """Take a value of any kind. An absent key gives None."""
        self._taken.add(key)
        return self.node.get(key)

    def peek_text(self, key: str) -> str | None:
        """Return a scalar as its author typed it, without taking it."""
        is_scalar = key in self.node and not isinstance(self.node[key], YamlNode)
        return source_text(self.node, key) if is_scalar else None

    def text(self, key: str) -> str | None:
        """Take a scalar as its author typed it, so that the version `1.10` stays what it is."""
        if (text := self.peek_text(key)) is not None:
            self.take(key)
        return text

    def flag(self, key: str) -> bool | None:
        """Take true or false, also in quotes or as YAML 1.1's `yes` and `no`."""
        word = (self.peek_text(key) or "").lower()
        if word not in ("true", "yes", "false", "no"):
            return None
        self.take(key)
        return word in ("true", "yes")

    def number(self, key: str) -> int | Decimal | None:
        """Take a number."""
        return self.take(key) if is_number(self.node.get(key)) else None

    def texts(self, key: str) -> list[str]:
        """Take a list of scalars as their author typed them, without nulls and repeats."""
        items = self.node.get(key)
        if not isinstance(items, YamlList) or any(isinstance(item, YamlNode) for item in items):
            return []
        self.take(key)
        texts = (source_text(items, index) for index in range(len(items)))
        return list(dict.fromkeys(text for text in texts if text is not None))

    def child(self, key: str) -> Section:
        """Take a mapping. Anything else gives an empty section."""
        is_mapping = isinstance(self.node.get(key), YamlMap)
        return Section(self.take(key) if is_mapping else YamlMap(self.node.line), self._locate(key), self.ledger)

    def children(self, key: str) -> list[Section]:
        """Take a list of mappings."""
        items = self.node.get(key)
        if not isinstance(items, YamlList) or not all(isinstance(item, YamlMap) for item in items):
            return []
        return [Section(item, self._locate(key), self.ledger) for item in self.take(key)]

    def named_mappings(self, key: str) -> Iterator[tuple[str, YamlMap]]:
        """Take a mapping from names to mappings, such as `fields`. Raise ParseError if it is anything else."""
        entries = self.take(key) or YamlMap(self.node.line)
        if not isinstance(entries, YamlMap):
            raise ParseError(
                self.node.line_of(key), f"'{key}' must be a mapping from each name to its keys; correct it"
            )
        for name, entry in entries.items():
            if not isinstance(entry, YamlMap | None):
                raise ParseError(entries.line_of(name), f"'{name}' must be a mapping, like {{type: ...}}; correct it")
            yield name, entry or YamlMap(entries.line_of(name))

    def links(self) -> list[dict[str, str]]:
        """Take `links` as authoritative definitions, each with its name as its type."""
        links = self.child("links")
        return [{"type": name, "url": url} for name in links.node if (url := links.text(name))]

    def custom_properties(self, *keys: str) -> list[dict[str, Any]]:
        """Take these keys, for which ODCS has no keyword, as entries of `customProperties`."""
        return [{"property": key, "value": value} for key in keys if (value := self.take(key)) is not None]

    def to_odcs(self, entries: dict[str, Any]) -> YamlMap:
        """Return ODCS entries without the empty ones, on this section's line so that an error in them points here."""
        kept = {key: value for key, value in entries.items() if value not in (None, "", [], {})}
        converted: YamlMap = to_yaml_node(kept, self.node.line)
        return converted

    def _locate(self, key: str) -> str:
        """Return the location of one of this section's values."""
        return f"{self.location}.{key}" if self.location else key


def is_number(value: Any) -> bool:
    """Return whether a parsed value is a number, which a boolean is not."""
    return isinstance(value, int | Decimal) and not isinstance(value, bool)
