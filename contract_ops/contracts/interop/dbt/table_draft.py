"""The object of a contract while it is being written: its fields, its rules, and the other tables that those read."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from contract_ops.contracts.interop.dbt.column_types import ColumnType, read_declared_type, read_type
from contract_ops.contracts.interop.dbt.dialects import unquote_name
from contract_ops.contracts.interop.dbt.merge import KeyPath
from contract_ops.contracts.interop.dbt.nodes import DocumentedColumn, Node
from contract_ops.contracts.interop.dbt.notes import Notes
from contract_ops.contracts.interop.dbt.project import Project, to_name
from contract_ops.contracts.interop.dbt.select_columns import type_of
from contract_ops.contracts.tables import is_classified
from contract_ops.contracts.yaml_reader import iter_mappings

Entry = dict[str, Any]  # a mapping of the ODCS document

PII_KEYS = ("contains_pii", "pii")
_COLUMN_META_KEYS = ("classification", "unit", "drift", *PII_KEYS)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/\s:@]+:[^/\s]+@")
_SECRET_PARAMETER = re.compile(
    r"(?<=[?&;])([\w-]*(?:password|pwd|token|secret|signature|credential|key)=)[^&;\s]+", re.I
)
_PLAIN_NAME = re.compile(r"[^\W\d]\w*")
_FIELD_KEY_ORDER = (
    "name logicalType physicalType description primaryKey primaryKeyPosition required unique classification tags "
    "logicalTypeOptions enum properties relationships quality customProperties"
).split()


class NotCarriedError(Exception):
    """Something of dbt's has no exact equivalent. The message completes "not carried over, as ..."."""


def without_blanks(entry: Entry) -> Entry:
    """Return an entry without its keys that have no value."""
    return {key: value for key, value in entry.items() if value or value == 0}  # False is a value


def to_properties(**values: Any) -> list[Entry]:
    """Return the `customProperties` that have values."""
    return [{"property": name, "value": value} for name, value in without_blanks(values).items()]


def clean_description(text: str) -> str:
    """Return a description without the credentials that a URL in it may hold."""
    text = _LOGIN_IN_URL.sub("", text) if "@" in text else text
    return (_SECRET_PARAMETER.sub(r"\1...", text) if "=" in text else text).strip()


def object_name(node: Node) -> str:
    """Return the name of the object in a node's own contract."""
    return to_name(node.name)


class TableDraft:
    """A node's table as ODCS. `fields` and `types` go by the columns' names in lower case.

    With `keeps_columns`, the fields of the existing contract keep their types, and stay even if the table lacks them.
    The gate asks for that, as it compares columns itself.
    """

    def __init__(self, project: Project, node: Node, notes: Notes, keeps_columns: bool) -> None:
        self.project = project
        self.node = node
        self.notes = notes
        self.keeps_columns = keeps_columns
        self.name = object_name(node)
        self.existing = project.placements[node.id].existing
        self.output = project.outputs.of(node)
        self.fields: dict[str, Entry] = {}
        self.types: dict[str, ColumnType | None] = {}
        self.quality: list[Entry] = []
        self.relationships: list[Entry] = []
        self.other_tables: dict[str, Entry] = {}  # by node id
        self.unknown: set[KeyPath] = set()  # where the existing contract knows better than the artifacts
        self._existing_fields = self.existing.fields if self.existing else {}
        self._documented = {column.key: column for column in node.columns.values()}
        self._classes = _classify_columns(node)
        for name in self._list_column_names():
            if name.lower() not in self.fields:
                self._add_field(name)

    def _list_column_names(self) -> Iterator[str]:
        """Yield the names of the real columns and, as far as those are not known, the names that others give."""
        yield from (column.name for column in self.output.columns.values())
        # An earlier import that knew more columns than these artifacts do has also seen which are not there.
        only_in_contract = self._existing_fields.keys() - self._documented.keys() - self.output.columns.keys()
        trusts_contract = self.keeps_columns or bool(only_in_contract)
        for key, column in self._documented.items():
            if self._may_have(key):
                if key in self._existing_fields or not trusts_contract:
                    yield unquote_name(column.name)
            elif key not in self.output.columns:
                is_member = not self.output.lacks(key.partition(".")[0])
                reason = "it documents a member of a struct" if is_member else "the table has no such column"
                self.notes.add_not_carried(f"{self.node.label}.{column.name}", reason)
        for key, entry in self._existing_fields.items():
            if self.keeps_columns or self._may_have(key):
                yield str(entry["name"])

    def _may_have(self, name: str) -> bool:
        """Return whether a name may be that of a column. One with a dot is a struct's member."""
        return not self.output.lacks(name) and "." not in name

    def _add_field(self, name: str) -> None:
        """Add a column's field and its type. It is spelled as the existing contract has it, or else as documented."""
        key = name.lower()
        documented = self._documented.get(key) or DocumentedColumn(name=name)
        existing = self._existing_fields.get(key)
        name = str(existing["name"]) if existing else unquote_name(documented.name)
        self.fields[key] = {
            "name": name,
            "description": clean_description(documented.description),
            "classification": self._classes.get(key),
            "tags": sorted(set(documented.tags)),
            "customProperties": to_properties(
                unit=str(documented.meta.get("unit") or ""),
                drift=self.read_drift(documented.meta, f"{self.node.label}.{name}"),
            ),
        }
        self.types[key] = self._choose_type(key, documented)
        for meta_key in documented.meta.keys() - _COLUMN_META_KEYS:
            self.notes.add_not_carried(meta_key, "a contract has no place for these keys of meta")
        if self.keeps_columns and self.output.lacks(key):
            self.unknown.add(self.path_of(key))

    def _choose_type(self, key: str, documented: DocumentedColumn) -> ColumnType | None:
        """Return a column's type. The existing contract's stays unless the artifacts know better."""
        found = type_of(self.output.columns.get(key))
        if entry := self._existing_fields.get(key):
            logical, physical = (entry.get(name) and str(entry[name]) for name in ("logicalType", "physicalType"))
            declared = read_declared_type(logical, physical, self.project.dialect)
            has_catalog = self.node.id in self.project.manifest.catalog
            is_best_known = declared and (not found or (found.agrees_with(declared) and not has_catalog))
            if self.keeps_columns or is_best_known:
                self.unknown |= {(*self.path_of(key), name) for name in ("logicalType", "physicalType", "properties")}
                return declared and ColumnType(declared.logical, physical, declared.has_fraction)
        if not found and documented.data_type:  # which nothing holds the table to, so its width is left out
            stated = read_type(documented.data_type, self.project.dialect)
            return ColumnType(stated.logical, members=stated.members)
        return found

    def read_drift(self, meta: Entry, place: str) -> bool | None:
        """Return False if a table's or a column's `meta` switches drift detection off, and else None."""
        stated = meta.get("drift", True)
        if not isinstance(stated, bool):
            self.notes.add(place, "drift detection stays on, as 'drift' in meta is neither true nor false")
        return False if stated is False else None

    def path_of(self, key: str | None) -> KeyPath:
        """Return the path of a field in the document, or with None that of the object."""
        return ("schema", self.name, *(("properties", self.fields[key]["name"]) if key else ()))

    def reference_to(self, key: str) -> str:
        """Return a field as the contract refers to it: `object.field`."""
        return f"{self.name}.{self.fields[key]['name']}"

    def find_column(self, text: str) -> str | None:
        """Return the key of the column that a test or a setting names, or None for an expression or an absent column.

        If not all columns are known, a name is taken for one.
        """
        name = unquote_name(text)
        is_name = _PLAIN_NAME.fullmatch(name) or name != text.strip()
        if name.lower() not in self.fields and is_name and self._may_have(name):
            self._add_field(name)
        return name.lower() if name.lower() in self.fields else None

    def logical_type(self, key: str) -> str | None:
        """Return a column's logical type, if that is known."""
        known = self.types[key]
        return known.logical if known else None

    def assume_type(self, key: str, logical: str) -> None:
        """Give a column of unknown type the one that dbt needs it to have."""
        self.types[key] = self.types[key] or ColumnType(logical)

    def rules_of(self, key: str | None) -> list[Entry]:
        """Return the `quality` list of a field, or with None that of the object."""
        rules: list[Entry] = self.fields[key].setdefault("quality", []) if key else self.quality
        return rules

    def existing_rules(self, key: str | None) -> dict[str, Entry]:
        """Return the existing contract's rules of a field, or with None those of the object, by id."""
        objects = self.existing.objects if self.existing else []
        holder = self._existing_fields.get(key) if key else next(iter(objects), None)
        return {str(rule.get("id")): rule for rule in iter_mappings(holder, "quality")}

    def describe_other_table(self, other: Node) -> Entry:
        """Return the object through which SQL can read another table. It has no rules, and needs no fields."""
        is_same_schema = other.schema_name == self.node.schema_name
        can_reach = other.database == self.node.database and (is_same_schema or self.project.dialect == "duckdb")
        if not can_reach or other.is_external or self.node.is_external:
            raise NotCarriedError("it reads a table in another schema or place")
        physical_name = other.table_name if is_same_schema else f"{other.schema_name}.{other.table_name}"
        name = to_name(other.label)
        is_taken = name.lower() in (self.name.lower(), self.node.table_name.lower())
        return without_blanks(
            {
                "name": to_name(other.id) if is_taken else name,
                "physicalName": physical_name,
                "description": f"Only read by the rules of {self.name}.",
                "properties": self._list_classified_fields(other),
                "customProperties": to_properties(undeclaredFields="ignore", drift=False),
            }
        )

    def _list_classified_fields(self, other: Node) -> list[Entry]:
        """Return another table's classified columns as fields, so that no error of a query shows their values."""
        placement = self.project.placements.get(other.id)
        fields = placement.existing.fields if placement and placement.existing else {}
        classes = {key: str(entry["classification"]) for key, entry in fields.items() if entry.get("classification")}
        classes |= _classify_columns(other)
        columns = self.project.outputs.of(other).columns
        return [
            without_blanks({"name": column.name, "classification": classes[key]})
            for key, column in columns.items()
            if is_classified(classes.get(key))
        ]

    def keep_other_tables(self) -> None:
        """Keep the existing contract's further objects, which a rule that stays may read."""
        if self.existing:
            self.unknown.update(("schema", str(entry["name"])) for entry in self.existing.objects[1:])

    def list_fields(self) -> list[Entry]:
        """Return the finished fields."""
        fields = []
        for key, entry in self.fields.items():
            known = self.types[key] or ColumnType(None)
            typed = entry | {"logicalType": known.logical, "physicalType": known.physical}
            typed["properties"] = [{"name": name} for name in known.members]  # which SQL sees only if they are declared
            fields.append(without_blanks({name: typed.get(name) for name in _FIELD_KEY_ORDER}))
        return fields


def _classify_columns(node: Node) -> dict[str, str]:
    """Return the classification of each column that has one. A struct is as private as any of its members."""
    stated = without_blanks({column.key: _classify(column) for column in node.columns.values()})
    classes = dict(stated)
    for key, classification in stated.items():
        struct = key.partition(".")[0]
        if is_classified(classification) and not is_classified(classes.get(struct)):
            classes[struct] = classification
    return classes


def _classify(column: DocumentedColumn) -> str | None:
    """Return the classification that a column's meta, tags or policy tags give it. A private one wins."""
    stated = column.meta.get("classification")
    stated = stated if isinstance(stated, str) and stated else None
    if stated and is_classified(stated):
        return stated
    if any(column.meta.get(key) for key in PII_KEYS) or "pii" in map(str.lower, column.tags):
        return "pii"
    return "restricted" if column.policy_tags else stated
