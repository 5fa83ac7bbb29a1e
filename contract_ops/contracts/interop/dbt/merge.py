"""Merge what dbt says now into a contract that people may have edited since its last import.

This is a three-way merge. The contract keeps a fingerprint of each value that the last import gave it, which shows
whether dbt or a person has changed the value since. Where both have, the person's stays.
"""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Collection, Hashable, Iterator
from typing import Any

KeyPath = tuple[str, ...]  # the keys, and the identities of list items, that lead to a value

KEPT_EDITED_VALUE = "kept as it was edited by hand, although dbt now says something else"
KEPT_EDITED_ITEM = "kept for its edits, although dbt no longer has it; remove it by hand"
_REMOVED_BY_HAND = "left out, as it was removed by hand"

# The key by which the items of each list are known. `value` is the list of the property `consumers`.
_IDENTITY_KEYS = {
    "schema": "name",
    "properties": "name",
    "quality": "id",
    "relationships": "id",
    "slaProperties": "id",
    "servers": "server",
    "customProperties": "property",
    "support": "channel",
    "members": "username",
    "value": "name",
}
_SETS = ("tags", "value")  # lists of text that people may add to; any other list of scalars is one value
_RULE_LISTS = ("quality", "relationships", "slaProperties")
_PATH_CHARACTERS, _VALUE_CHARACTERS = 6, 4  # of Base64, so a false match has a chance of 1 in 16 million at most
_ENCODER = json.JSONEncoder(default=str, sort_keys=True)
_ABSENT: Any = object()


def identify(list_key: str, item: Any) -> Hashable:
    """Return what an item of a list is known by, or None if the list is no collection of such items."""
    if isinstance(item, dict):
        identity = item.get(_IDENTITY_KEYS.get(list_key, ""))
        return None if identity is None else str(identity)
    return item if list_key in _SETS and isinstance(item, str) else None


def _index(path: KeyPath, value: Any) -> dict[Any, Any] | None:
    """Return the parts of a value that are merged one by one, or None if it is merged whole."""
    if isinstance(value, dict):
        return value
    if not isinstance(value, list):
        return None
    has_entries = path[-1] in _IDENTITY_KEYS and any(isinstance(item, dict) for item in value)
    if not (has_entries or path[-1] in _SETS):
        return None
    parts: dict[Any, Any] = {}
    for position, item in enumerate(value):
        identity = identify(path[-1], item)
        parts[f"#{position}" if identity is None or identity in parts else identity] = item
    return parts


def _iter_leaves(path: KeyPath, value: Any) -> Iterator[tuple[KeyPath, Any]]:
    """Yield the path and the value of everything inside a value that is merged whole, in no order."""
    to_visit = [(path, value)]
    while to_visit:
        path, value = to_visit.pop()
        if not isinstance(value, str) and (parts := _index(path, value)) is not None:
            to_visit += [((*path, key), part) for key, part in parts.items()]
        elif value is not _ABSENT:
            yield path, value


def _hash(text: str) -> str:
    """Return a short digest of a text, in Base64."""
    digest = hashlib.blake2s(text.encode(errors="replace"), digest_size=6).digest()
    return base64.urlsafe_b64encode(digest).decode()


def _hash_path(path: KeyPath) -> str:
    """Return the hash by which the fingerprints know a path."""
    return _hash("\0".join(path))[:_PATH_CHARACTERS]


def _is_enum(path: KeyPath, value: Any) -> bool:
    """Return whether a value is a field's list of allowed values."""
    return path[-1] == "enum" and isinstance(value, list) and all(isinstance(item, dict) for item in value)


def _hash_value(path: KeyPath, value: Any) -> str:
    """Return the hash of a value. An enum's covers only its values, so that people may describe them."""
    if _is_enum(path, value):
        value = [item.get("value") for item in value]
    text = value if isinstance(value, str) else _ENCODER.encode(value)
    return _hash(text)[:_VALUE_CHARACTERS]


def _fingerprint(document: Any, path: KeyPath = ()) -> dict[str, str]:
    """Return the hash of each value in a document, by the hash of its path."""
    return {_hash_path(leaf_path): _hash_value(leaf_path, value) for leaf_path, value in _iter_leaves(path, document)}


def _join(fingerprints: dict[str, str]) -> str:
    """Return fingerprints as one text, in which each path's hash is followed by its value's."""
    return "".join(map("".join, sorted(fingerprints.items())))


def fingerprint(document: dict[str, Any]) -> str:
    """Return the fingerprints of a document that is imported for the first time."""
    return _join(_fingerprint(document))


class Merge:
    """One merge of `imported`, which is what dbt says now, into the `current` document.

    At the paths in `unknown`, the artifacts do not show what dbt would say, so a value that is there stays.
    """

    def __init__(
        self, current: dict[str, Any], fingerprints: str, imported: dict[str, Any], unknown: Collection[KeyPath]
    ) -> None:
        size = _PATH_CHARACTERS + _VALUE_CHARACTERS
        pairs = (fingerprints[start : start + size] for start in range(0, len(fingerprints), size))
        self._last = {pair[:_PATH_CHARACTERS]: pair[_PATH_CHARACTERS:] for pair in pairs}
        self._next = _fingerprint(imported)
        self._unknown = unknown
        self.remarks: list[tuple[KeyPath, str]] = []
        self.document: dict[str, Any] = self._merge_parts((), current, imported) or {}
        self.fingerprints = _join(self._next)

    def _merge(self, path: KeyPath, current: Any, imported: Any) -> Any:
        """Return the merged value at a path, which may be `_ABSENT`."""
        if path in self._unknown and current is not _ABSENT:
            paths = _fingerprint(current, path).keys() | _fingerprint(imported, path).keys()
            for known in paths:
                self._next.pop(known, None)
            self._next |= {known: self._last[known] for known in paths & self._last.keys()}
            return current
        if current == imported:
            return current
        present = [value for value in (current, imported) if value is not _ABSENT and value != []]
        if present and len(set(map(_shape, present))) == 1 and all(_index(path, v) is not None for v in present):
            return self._merge_parts(path, current, imported) or _ABSENT
        return self._merge_value(path, current, imported)

    def _merge_value(self, path: KeyPath, current: Any, imported: Any) -> Any:
        """Return the merged value of something that is not merged in parts."""
        last = self._last.get(_hash_path(path))
        if current is _ABSENT:
            if last is not None and path[0] == "schema":
                self.remarks.append((path, _REMOVED_BY_HAND))
            return imported if last is None else _ABSENT
        if last == _hash_value(path, current):
            return self._merge_enum(path, current, imported) if _is_enum(path, current) else imported
        if imported is not _ABSENT and last != _hash_value(path, imported):
            self.remarks.append((path, KEPT_EDITED_VALUE))
        return current

    def _merge_enum(self, path: KeyPath, current: list[Any], imported: Any) -> Any:
        """Return dbt's allowed values, each with what people have said of it."""
        described = {item.get("value"): item for item in current if len(item) > 1}
        merged = imported if imported is _ABSENT else [described.pop(item["value"], item) for item in imported]
        if described:
            self.remarks.append((path, "values removed with their edits, as dbt no longer has them"))
        return merged

    def _merge_parts(self, path: KeyPath, current: Any, imported: Any) -> Any:
        """Return a merged mapping or list. What is new follows the part that it follows in `imported`."""
        is_list = isinstance(current, list) or isinstance(imported, list)
        old, new = _index(path, current) or {}, _index(path, imported) or {}
        keys = list(old)
        position = 0
        for key in new:
            if key not in old:
                keys.insert(position, key)
            position = keys.index(key) + 1
        merge_part = self._merge_item if is_list else self._merge
        merged = {key: merge_part((*path, key), old.get(key, _ABSENT), new.get(key, _ABSENT)) for key in keys}
        kept = {key: value for key, value in merged.items() if value is not _ABSENT}
        return list(kept.values()) if is_list else kept

    def _merge_item(self, path: KeyPath, current: Any, imported: Any) -> Any:
        """Return a merged item of a list. One that only one side has is kept or dropped whole, so as to stay valid."""
        list_key = path[-2]
        is_on_both_sides = current is not _ABSENT and imported is not _ABSENT
        if is_on_both_sides or path in self._unknown or _shape(imported if current is _ABSENT else current) is not dict:
            return self._merge(path, current, imported)
        if _hash_path((*path, _IDENTITY_KEYS.get(list_key, ""))) not in self._last:
            return imported if current is _ABSENT else current
        if current is _ABSENT:
            if path[0] in ("schema", "slaProperties"):
                self.remarks.append((path, _REMOVED_BY_HAND))
            return _ABSENT
        additions = self._merge(path, current, _ABSENT)
        if additions is _ABSENT:
            return _ABSENT
        if list_key in _RULE_LISTS:
            self.remarks.append((path, "removed with its edits, as dbt no longer has it"))
            return _ABSENT
        if isinstance(additions.get("value"), list):
            return {**current, **additions}
        self.remarks.append((path, KEPT_EDITED_ITEM))
        self._next |= {known: self._last[known] for known in _fingerprint(current, path).keys() & self._last.keys()}
        return current


def _shape(value: Any) -> type:
    """Return `dict` or `list` for a value of either kind, and `object` for a scalar."""
    return dict if isinstance(value, dict) else list if isinstance(value, list) else object


def describe_path(path: KeyPath) -> str:
    """Return a path without the keys of its lists, such as `orders.status.enum`."""
    return ".".join(step for step in path if step not in _IDENTITY_KEYS or step == path[-1])
