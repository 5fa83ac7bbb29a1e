"""Follow a field's `$ref` to the definition whose keys it inherits. Other files are never read."""

from __future__ import annotations

from typing import Any
from urllib.parse import unquote

from contract_ops.common.formatting import join_limited, quote_value
from contract_ops.contracts.interop.dcs.section import Section
from contract_ops.contracts.yaml_reader import ParseError, YamlMap

_NESTING_KEYS = ("$ref", "fields", "items", "keys", "values")


class Definitions:
    """Resolves the references within one document, and remembers which definitions they use."""

    def __init__(self, root: Section) -> None:
        self._root = root
        self._used: set[str] = set()

    def inherit(
        self, node: YamlMap, location: str, open_references: tuple[str, ...]
    ) -> tuple[Section, tuple[str, ...]]:
        """Return a field with the keys that it inherits, and the references that are open for its members.

        A reference that is open already is recursion. The field then inherits the type, but not the members.
        """
        merged = YamlMap(node.line)
        merged.add_missing(node)
        field = Section(merged, location, self._root.ledger)
        while isinstance(reference := merged.pop("$ref", None), str):
            if not reference.startswith("#"):
                field.note(f"{quote_value(reference)} is in another file, which is not read; copy in its keys")
            elif reference in open_references:
                field.note(f"{quote_value(reference)} contains itself, so its inside is left undeclared")
                merged.add_missing(self._find(reference, node.line), skipped=_NESTING_KEYS)
            else:
                open_references = (*open_references, reference)
                merged.add_missing(self._find(reference, node.line))
        return field, open_references

    def note_unused(self) -> None:
        """Take the document's `definitions`, and note those to which no field refers."""
        definitions = self._root.node.get("definitions")
        if isinstance(definitions, YamlMap):
            self._root.take("definitions")
            if unused := [name for name in definitions if name not in self._used]:
                self._root.note(f"definitions: left out, as no field refers to them: {join_limited(unused)}")

    def _find(self, reference: str, line: int) -> YamlMap:
        """Return the mapping that a pointer such as `#/definitions/sku` leads to, or raise ParseError."""
        steps = [step.replace("~1", "/").replace("~0", "~") for step in unquote(reference).split("/")[1:]]
        definitions = self._root.node.get("definitions")
        whole_name = "/".join(steps[1:])  # a definition's name may have slashes, as in `checkout/order_id`
        if steps[:1] == ["definitions"] and isinstance(definitions, YamlMap) and whole_name in definitions:
            steps = ["definitions", whole_name]
        target: Any = self._root.node
        for step in steps:
            target = target.get(step) if isinstance(target, YamlMap) else None
        if not steps or not isinstance(target, YamlMap):
            raise ParseError(line, f"the $ref {quote_value(reference)} leads nowhere; correct it")
        self._used.update(steps[1:2])
        return target
