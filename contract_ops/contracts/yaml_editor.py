"""Change a YAML file's content by editing only the lines that differ, so that its comments and its layout stay.

`render` writes what is new. It is many times quicker than `yaml_writer`, which matters for thousands of files.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from decimal import Decimal
from functools import lru_cache
from typing import Any

import yaml

# Gives what an item of a list is known by, from the key of the list and the item, or None if it has no identity.
Identify = Callable[[str, Any], Hashable]

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_LINE = re.compile("[^\r\n\x85\u2028\u2029]*(?:\r\n|[\r\n\x85\u2028\u2029])|.+", re.DOTALL)  # as YAML counts them
_PLAIN_TEXT = re.compile(r"(?:[^\W\d]|\$|\.\./|[0-9]+\.[0-9]+\.)(?!.*: )(?!.* #).*(?<![ :])")
_PLAIN_IN_LIST = re.compile(r"[^\W\d][\w.-]*")
_KEYWORDS = frozenset("true false null yes no on off y n".split())  # of YAML 1.1 too
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")
_INDENT = "  "
_CACHED_SCALARS = 1024


def render(document: dict[str, Any]) -> str:
    """Return a document as YAML text."""
    return "".join(f"{line}\n" for key, value in document.items() for line in _render_entry(key, value))


def _render_entry(key: str, value: Any) -> list[str]:
    """Return the lines of one entry of a mapping, without indentation."""
    name = _render_inline(key)
    if isinstance(value, str) and "\n" not in value:  # as nearly all are
        return [f"{name}: {_render_text(value, _PLAIN_TEXT)}"]
    if isinstance(value, dict) and value:
        lines = [line for inner_key, item in value.items() for line in _render_entry(inner_key, item)]
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
        lines = [line for item in value for line in _render_item(item)]
    elif isinstance(value, str) and _suits_block(value):
        return [f"{name}: |-", *_indent(value.split("\n"))]
    else:
        return [f"{name}: {_render_inline(value)}"]
    return [f"{name}:", *_indent(lines)]


def _indent(lines: Iterable[str], indent: str = _INDENT) -> list[str]:
    """Return lines with an indent before each that is not empty."""
    return [indent + line if line else "" for line in lines]


def _render_item(item: Any) -> list[str]:
    """Return the lines of one item of a list, without indentation."""
    if not (isinstance(item, dict) and item):
        return [f"- {_render_inline(item)}"]
    first, *others = (line for key, value in item.items() for line in _render_entry(key, value))
    return [f"- {first}", *_indent(others)]


def _suits_block(text: str) -> bool:
    """Return whether a text has several lines, and reads back the same from a literal block."""
    lines = text.split("\n")
    return len(lines) > 1 and text == text.strip() and all(line.isprintable() for line in lines)


def _render_inline(value: Any, plain: re.Pattern[str] = _PLAIN_TEXT) -> str:
    """Return any value on one line."""
    if isinstance(value, str):
        return _render_text(value, plain)
    if isinstance(value, list):
        return f"[{', '.join(_render_inline(item, _PLAIN_IN_LIST) for item in value)}]"
    if isinstance(value, dict):
        entries = (": ".join(_render_inline(part, _PLAIN_IN_LIST) for part in entry) for entry in value.items())
        return "{" + ", ".join(entries) + "}"
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value)


@lru_cache(maxsize=_CACHED_SCALARS)
def _render_text(text: str, plain: re.Pattern[str]) -> str:
    """Return a text, in quotes if a reader might take it for something else."""
    if text.isprintable() and plain.fullmatch(text) and text.lower() not in _KEYWORDS:
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return quoted if quoted.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in quoted)


def list_comments(text: str) -> list[str]:
    """Return the comments in a YAML text."""
    editor = _Editor(text, lambda key, item: None)
    return [comment for _, comment in editor.find_comments(editor.root, 0, len(editor.lines) - 1)]


def edit(text: str, old: dict[str, Any], new: dict[str, Any], identify: Identify) -> str:
    """Return a text, which holds the document `old`, changed to hold `new`. No comment is lost.

    Anchors and aliases are not followed, so the caller must check that the result reads as `new`.
    """
    editor = _Editor(text, identify)
    if not editor.edit_node(editor.root, "", old, new):
        return render(new)
    return editor.to_text()


class _Editor:
    """The lines of a YAML text, each with what replaces it and what is inserted after it."""

    def __init__(self, text: str, identify: Identify) -> None:
        self._newline = "\r\n" if "\r\n" in text else "\n"
        text = text if text.endswith("\n") else text + self._newline
        self.lines: list[str] = _LINE.findall(text)
        self.root = yaml.compose(text, Loader=_LOADER)
        self._identify = identify
        self._replaced: dict[int, list[str]] = {}
        self._inserted: dict[int, list[str]] = {}

    def to_text(self) -> str:
        """Return the text with every edit."""
        pieces = [line + self._newline for line in self._inserted.get(-1, ())]
        for number, line in enumerate(self.lines):
            pieces += [new + self._newline for new in self._replaced[number]] if number in self._replaced else [line]
            pieces += [new + self._newline for new in self._inserted.get(number, ())]
        return "".join(pieces)

    def edit_node(self, node: Any, key: str, old: Any, new: Any) -> bool:
        """Edit the inside of a block mapping or list. Return False if the node must be written anew instead."""
        if isinstance(node, yaml.ScalarNode) or node.flow_style or not new:
            return False
        if isinstance(old, dict) and isinstance(new, dict):
            self._edit_mapping(node, old, new)
            return True
        return isinstance(old, list) and isinstance(new, list) and self._edit_list(node, key, old, new)

    def _edit_mapping(self, node: Any, old: dict[str, Any], new: dict[str, Any]) -> None:
        """Change or remove the entries of a mapping that differ, and insert those that are new."""
        entries = {key.value: (key, value) for key, value in node.value}
        column = node.value[0][0].start_mark.column
        for name, (key, value) in entries.items():
            is_changed = name in old and (name not in new or old[name] != new[name])
            if is_changed and not self.edit_node(value, name, old[name], new.get(name)):
                lines = _render_entry(name, new[name]) if name in new else []
                self._replace(key.start_mark.line, column, value, lines)
        after = self._last_line(node.value[0][1])
        for name, value in new.items():
            if name in entries:
                after = self._last_line(entries[name][1])
            elif name not in old or old[name] != value:  # or else a merge key supplies it
                self._insert(after, column, _render_entry(name, value))

    def _edit_list(self, node: Any, key: str, old: list[Any], new: list[Any]) -> bool:
        """Edit a list item by item. Return False if its items repeat, or have changed their order."""
        old_items = {self._identify(key, item) or repr(item): item for item in old}
        new_items = {self._identify(key, item) or repr(item): item for item in new}
        if (len(old_items), len(new_items)) != (len(old), len(new)):
            return False
        if [name for name in old_items if name in new_items] != [name for name in new_items if name in old_items]:
            return False
        nodes = dict(zip(old_items, node.value, strict=True))
        for name, item in old_items.items():
            is_changed = name not in new_items or item != new_items[name]
            if is_changed and not self.edit_node(nodes[name], key, item, new_items.get(name)):
                lines = _render_item(new_items[name]) if name in new_items else []
                self._replace(*self._find_dash(nodes[name]), nodes[name], lines)
        self._insert_items(nodes, new_items)
        return True

    def _insert_items(self, nodes: dict[Hashable, Any], items: dict[Hashable, Any]) -> None:
        """Insert those items of a list that have no node yet, each after the item before it."""
        after, column = self._find_dash(next(iter(nodes.values())))
        after -= 1
        while after >= 0 and self.lines[after].lstrip().startswith("#"):  # which is about the first item
            after -= 1
        for name, item in items.items():
            if name in nodes:
                after = self._last_line(nodes[name])
            else:
                self._insert(after, column, _render_item(item))

    def _insert(self, after: int, column: int, lines: list[str]) -> None:
        """Insert lines after the one with this number, indented to a column."""
        self._inserted.setdefault(after, []).extend(_indent(lines, " " * column))

    def _replace(self, first: int, column: int, value: Any, lines: list[str]) -> None:
        """Replace an entry or an item, which begins at a line and a column and ends with `value`, keeping comments."""
        last = max(first, self._last_line(value))
        comments = dict(self.find_comments(value, first, last))
        before, indent = self.lines[first][:column], " " * column  # what is before a first key may be its item's dash
        if lines:
            own_comment = f"  {comments.pop(first)}" if first in comments else ""
            lines = [before + lines[0] + own_comment, *_indent(lines[1:], indent)]
        elif before.strip():
            lines = [before.rstrip()]
        self._replaced |= {number: [] for number in range(first, last + 1)}
        self._replaced[first] = [*(indent + comment for comment in comments.values()), *lines]

    def find_comments(self, node: Any, first: int, last: int) -> Iterator[tuple[int, str]]:
        """Yield the number and the comment of each line in a range that holds no scalars but those of `node`."""
        lines = {number: self.lines[number] for number in range(first, last + 1)}
        for scalar in _iter_scalars(node):
            start, end = scalar.start_mark, scalar.end_mark
            is_block = scalar.style in ("|", ">")  # whose first line may end in a comment
            for number in range(max(start.line + is_block, first), min(end.line, last) + 1):
                left = start.column if number == start.line else 0
                right = end.column if number == end.line else len(lines[number])
                lines[number] = lines[number][:left] + "x" * (right - left) + lines[number][right:]
        for number, line in lines.items():
            if comment := _COMMENT.search(line):
                yield number, comment[0].rstrip()

    def _find_dash(self, item: Any) -> tuple[int, int]:
        """Return the line and the column of the dash before an item of a block list."""
        number = item.start_mark.line
        if (column := self.lines[number].rfind("-", 0, item.start_mark.column)) >= 0:
            return number, column
        while number and not self.lines[number].lstrip().startswith("-"):
            number -= 1
        return number, self.lines[number].find("-")

    def _last_line(self, node: Any) -> int:
        """Return the number of the last line that holds a part of a node, not counting comments and blank lines."""
        while not isinstance(node, yaml.ScalarNode) and not node.flow_style:
            node = node.value[-1][1] if isinstance(node, yaml.MappingNode) else node.value[-1]
        number: int = node.end_mark.line - (node.end_mark.column == 0)
        while number > node.start_mark.line and not self.lines[number].strip():
            number -= 1
        return number


def _iter_scalars(node: Any) -> Iterator[Any]:
    """Yield every key and scalar value in a node."""
    if isinstance(node, yaml.ScalarNode):
        yield node
        return
    for child in node.value:
        for part in child if isinstance(child, tuple) else (child,):
            yield from _iter_scalars(part)
