"""Read and update the contracts that `import` has written from dbt, which the property `dbt` marks."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from contract_ops.common.encoding import decode_text
from contract_ops.common.errors import ContractOpsError
from contract_ops.contracts import yaml_editor
from contract_ops.contracts.interop.dbt.merge import KeyPath, Merge, describe_path, fingerprint, identify
from contract_ops.contracts.loader import load_document
from contract_ops.contracts.model import Contract
from contract_ops.contracts.yaml_reader import ParseError, YamlMap, iter_mappings, parse_document, read_document

_PROPERTY = "dbt"


@dataclass(frozen=True)
class Origin:
    """The node that a contract stands for. `code` is a digest of its code, kept only if that hides its columns.

    `schema` and `database` are what the project sets for the node, if anything, before a target makes names of them.
    """

    project: str
    node: str
    code: str | None = None
    schema: str | None = None
    database: str | None = None

    def add_to(self, document: dict[str, Any], fingerprints: str) -> dict[str, Any]:
        """Return a document with the property `dbt`, in place of any that it has."""
        value = asdict(self) | {"fingerprints": fingerprints}
        record = {"property": _PROPERTY, "value": {key: item for key, item in value.items() if item is not None}}
        entries = [record if _is_record(entry) else entry for entry in document.get("customProperties", ())]
        return document | {"customProperties": entries if record in entries else [*entries, record]}

    def render(self, document: dict[str, Any]) -> str:
        """Return the text of a new contract."""
        return yaml_editor.render(self.add_to(document, fingerprint(document)))


@dataclass(frozen=True)
class ImportedFile:
    """A contract of an earlier import, as it is now."""

    path: Path
    document: YamlMap
    origin: Origin
    fingerprints: str

    @classmethod
    def of(cls, path: Path, document: YamlMap) -> ImportedFile | None:
        """Return a contract's file with what its last import recorded, or None if it did not come from dbt."""
        record = next(filter(_is_record, iter_mappings(document, "customProperties")), None)
        if not record:
            return None
        value = record["value"]
        optional = {key: str(value[key]) for key in ("code", "schema", "database") if value.get(key)}
        origin = Origin(str(value.get("project", "")), str(value["node"]), **optional)
        return cls(path, document, origin, str(value.get("fingerprints", "")))

    @classmethod
    def read(cls, path: Path) -> ImportedFile | None:
        """Read a contract's file, and return None if it did not come from dbt. Raises ContractError."""
        return cls.of(path, read_document(path))

    @cached_property
    def objects(self) -> list[YamlMap]:
        """The entries of `schema`. The first is the node's own table, and the others are only read by its rules."""
        return [entry for entry in iter_mappings(self.document, "schema") if "name" in entry]

    @cached_property
    def fields(self) -> dict[str, YamlMap]:
        """The fields of the node's own table, by their names in lower case."""
        entries = iter_mappings(self.objects[0], "properties") if self.objects else ()
        return {str(entry["name"]).lower(): entry for entry in entries if "name" in entry}

    @property
    def has_edits(self) -> bool:
        """Whether people have added to the contract or changed it, if only by a comment."""
        remainder = Merge(self.document, self.fingerprints, {}, ()).document
        entries = remainder.pop("customProperties", [])
        return bool(remainder or len(entries) > 1 or yaml_editor.list_comments(self._read_text()))

    def merge(self, imported: dict[str, Any], unknown: Collection[KeyPath], origin: Origin) -> Update:
        """Return the contract as dbt would have it now. Raises ContractOpsError if it cannot be edited safely."""
        merge = Merge(self.document, self.fingerprints, imported, unknown)
        remarks = [(describe_path(path), remark) for path, remark in merge.remarks]
        document = origin.add_to(merge.document, merge.fingerprints)
        if document == self.document:
            return Update(self.path, None, remarks)
        text = yaml_editor.edit(self._read_text(), self.document, document, identify)
        try:
            is_as_intended = parse_document(text) == document
        except ParseError:
            is_as_intended = False
        if not is_as_intended:
            remedy = "write out its YAML anchors, and indent no comment further than the key above it"
            raise ContractOpsError(f"{self.path}: cannot be updated without side effects; {remedy}")
        return Update(self.path, text, remarks)

    def _read_text(self) -> str:
        """Return the file's text, which unlike `document` has its comments and its layout."""
        return decode_text(self.path.read_bytes())


@dataclass(frozen=True)
class Update:
    """A contract's new text, which is None if nothing has changed, with remarks on places in it."""

    path: Path
    text: str | None
    remarks: list[tuple[str, str]]

    def load(self) -> Contract | None:
        """Return the updated contract, or None if nothing has changed. Raises ContractError."""
        return None if self.text is None else load_document(parse_document(self.text), self.path)


def _is_record(entry: Any) -> bool:
    """Return whether a custom property is the one that `import` writes."""
    is_named_so = isinstance(entry, dict) and entry.get("property") == _PROPERTY
    return is_named_so and isinstance(entry.get("value"), dict) and "node" in entry["value"]
