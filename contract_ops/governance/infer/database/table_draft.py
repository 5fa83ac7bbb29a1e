"""Put one table's contract together, from its catalog entry and its sample."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from contract_ops.common import sql
from contract_ops.common.formatting import format_duration, format_time, join_limited
from contract_ops.contracts.dateformat import ISO_8601
from contract_ops.contracts.durations import parse_period
from contract_ops.contracts.model import Field, ResolvedField, WindowSpec
from contract_ops.contracts.physical_types import parse_physical_type
from contract_ops.contracts.yaml_writer import CommentedValue
from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.timeline import Timeline
from contract_ops.governance.infer import draft
from contract_ops.governance.infer.cadence import Cadence, find_cadence, find_updated_column, propose_freshness_limit
from contract_ops.governance.infer.columns import OdcsProperty
from contract_ops.governance.infer.database.sampling import Sample, ServerScans, infer_types
from contract_ops.governance.infer.database.verification import (
    ALWAYS,
    AllRows,
    RowsOnServer,
    count_where,
    describe_doubt,
    remove_unconfirmed_rules,
)
from contract_ops.governance.infer.date_formats import find_date_formats
from contract_ops.governance.infer.keys import InferredKeys, infer_keys
from contract_ops.governance.infer.observed_data import ObservedData
from contract_ops.rules.windows import newest_closed_window
from contract_ops.sources.databases.catalog import CatalogColumn, CatalogEntry
from contract_ops.sources.model import SourceColumn

T = TypeVar("T")

_DECLARED = "declared in the database"
_MAX_LISTED_RULES = 20


@dataclass
class TableDraft:
    """The parts of one table's contract."""

    entry: CatalogEntry
    schema_object: dict[str, Any]
    evidence: str  # which rows were read
    top_keys: dict[str, Any] = field(default_factory=dict)  # its SLA and its window
    notes: list[str] = field(default_factory=list)  # for the heading
    warnings: list[str] = field(default_factory=list)  # for the terminal too, as they are about the data's state


def find_named(name: str, candidates: dict[str, T]) -> T | None:
    """Return what has a name, or else the only thing that has it in another case."""
    matches = [found for other, found in candidates.items() if other.casefold() == name.casefold()]
    return candidates.get(name, matches[0] if len(matches) == 1 else None)


class TableDrafter:
    """Drafts one table. Its types are settled first, as every rule is read in them."""

    def __init__(self, name: str, entry: CatalogEntry, sample: Sample, scans: ServerScans) -> None:
        self._name = name
        self._entry = entry
        self._sample = sample
        self._scans = scans
        self._catalog_columns = {column.name: column for column in entry.columns}
        self._draft = TableDraft(entry, {"name": name}, sample.description)
        properties = self._settle_types()
        self._rows = self._open_rows(properties)
        self._relation = self._rows.relation
        self._properties = dict(zip(self._relation.table.fields, properties, strict=True))

    def draft(self) -> TableDraft:
        """Return the table's draft, in which every rule is known to hold."""
        cadence = self._find_cadence()
        observed = ObservedData(self._relation, cadence)
        keys, unique_tuples = self._find_keys(observed)
        for column, odcs_property in self._properties.items():
            odcs_property |= draft.type_evidence(column) if column.type and observed.recent_row_count else {}
        table_keys = draft.add_rules(observed, cadence, self._properties, keys)
        self._pin_date_formats()
        self._add_declared(keys)
        trusted = () if self._sample.is_whole else list(filter(self._is_declared_required, self._properties))
        for reason, names in remove_unconfirmed_rules(self._rows, self._properties, trusted).items():
            self._draft.notes.append(f"Left out, as {reason}: {join_limited(names, _MAX_LISTED_RULES)}.")
        self._add_enum_labels()
        described = {"description": self._entry.comment} if self._entry.comment else {}
        quality = [*(self._add_window(cadence) if cadence else ()), *map(self._unique_rule, unique_tuples)]
        self._draft.schema_object |= {
            "logicalType": "object",
            **described,
            "properties": list(self._properties.values()),
        }
        self._draft.schema_object |= table_keys | ({"quality": quality} if quality else {})
        if not cadence:
            self._draft.notes.append(draft.NO_CADENCE_NOTE.strip())
        if self._scans.failure:
            self._draft.warnings.append(f"rules that need a scan of all rows are left out: {self._scans.failure}")
        return self._draft

    def _open_rows(self, properties: list[OdcsProperty]) -> AllRows:
        """Return the table's rows, in the types of some properties."""
        table = draft.provisional_contract(self._name, properties, {}).tables[0]
        relation = Relation(self._sample.source, table)
        return AllRows(relation) if self._sample.is_whole else RowsOnServer(relation, self._scans)

    def _settle_types(self) -> list[OdcsProperty]:
        """Return each column's property, with a type if all of its values are known to be of one."""
        stored = self._sample.source.parts[0].columns
        found = infer_types(self._sample.source)
        names = [column.name for column in self._scans.table.columns]
        properties = [
            {"name": name, **self._choose_type(name, column, seen)}
            for name, column, seen in zip(names, stored, found, strict=True)
        ]
        for index in self._remove_wrong_types(properties):
            if str(stored[index].type) == "VARCHAR":  # texts that looked like dates, which are tried again as texts
                properties[index]["logicalType"] = "string"
        if not self._scans.table.database.has_exact_types:
            self._remove_wrong_types(properties)
        return properties

    def _remove_wrong_types(self, properties: list[OdcsProperty]) -> list[int]:
        """Take out each type that not all values are known to have, and return the indexes of those properties."""
        rows = self._open_rows(properties)
        fields = rows.relation.table.fields
        questions = [rows.wrong_types(column) if column.type else ALWAYS for column in fields]
        removed = []
        for index, holds in enumerate(rows.find_holding(questions)):
            # Where a scan has failed, the catalog's word stands if its types are enforced.
            if not (holds or (holds is None and questions[index] and self._scans.table.database.has_exact_types)):
                column = fields[index]
                self._note_wrong_type(column, holds)
                properties[index] = {"name": column.name}
                removed.append(index)
        return removed

    def _note_wrong_type(self, column: Field, holds: bool | None) -> None:
        """Say why a column loses its type. It is a warning if the rows break the type that the catalog declares."""
        declared = self._catalog_column(column)
        if holds is False and declared and parse_physical_type(declared.type).logical == column.type:
            problem = f"its column {column.name} is left without a type or rules that need one"
            self._draft.warnings.append(f"{problem}, as some of its values are no valid {column.type}")
        else:
            self._draft.notes.append(f"{column.name} is not of type {column.type}, as {describe_doubt(holds)}.")

    def _choose_type(self, name: str, column: SourceColumn, seen: OdcsProperty) -> OdcsProperty:
        """Return a column's type from the one that its values show, and the one that its catalog declares."""
        declared = find_named(name, self._catalog_columns)
        logical = parse_physical_type(declared.type).logical if declared else None
        is_exact = self._scans.table.database.has_exact_types
        if not seen and str(column.type) == "VARCHAR":  # it has no values
            seen = {"logicalType": "string" if is_exact else logical} if is_exact or logical else {}
        if not is_exact:  # SQLite stores 2.0 as 2, and compares no physical type
            if logical == "number" and seen.get("logicalType") == "integer":
                return {"logicalType": "number"}
            return {key: value for key, value in seen.items() if value != "string" or key != "physicalType"}
        spelling = column.stored_type or str(column.type)
        physical = parse_physical_type(spelling)
        is_own_type = physical.logical == seen.get("logicalType") and physical.logical not in (
            None,
            "array",
            "object",
            "map",
        )
        return seen | {"physicalType": spelling} if is_own_type and "JSON" not in str(column.type) else seen

    def _find_cadence(self) -> Cadence | None:
        """Return the table's cadence, and assign the relation's rows to its windows."""
        on_server, table = self._sample.cadence, self._relation.table
        if on_server is None:
            return find_cadence(self._relation) if self._sample.is_whole or self._sample.is_newest else None
        column = next((found for found in table.fields if found.name == on_server.time_column.name), None)
        if column is None or column.type != on_server.time_column.type:
            return None
        cadence = replace(on_server, time_column=column)
        self._relation.assign_scopes(Timeline(self._window_spec(cadence), (column,), cadence.windows))
        return cadence

    def _window_spec(self, cadence: Cadence) -> WindowSpec:
        """Return the windows of a cadence as a contract would have them."""
        column = ResolvedField(self._relation.table, (cadence.time_column,))
        return WindowSpec(columns=(column,), every=parse_period(cadence.period))

    def _find_keys(self, observed: ObservedData) -> tuple[InferredKeys, list[list[Field]]]:
        """Return the keys that hold, and the unique keys of several fields. Only a table with none gets a guess."""
        primary_key = self._fields_named(self._entry.primary_key)
        others = {frozenset(key): key for key in map(self._fields_named, self._entry.unique_keys) if key}
        others.pop(frozenset(primary_key), None)
        if not (primary_key or others):
            return self._guess_keys(observed), []
        if primary_key and not self._holds_as_key(primary_key, is_declared=True, is_primary=True):
            primary_key = []
        unique_keys = [key for key in others.values() if self._holds_as_key(key, is_declared=True, is_primary=False)]
        singles = [key[0] for key in unique_keys if len(key) == 1 and key[0] not in primary_key]
        as_rules = [key for key in unique_keys if key[1:] or key[0] not in singles]
        return InferredKeys(primary_key, singles, _DECLARED), as_rules

    def _guess_keys(self, observed: ObservedData) -> InferredKeys:
        """Return those of the keys that the sample suggests which hold in all rows."""
        guessed = infer_keys(observed)
        if self._sample.is_whole:
            return guessed
        candidates = filter(None, [guessed.primary_key, *([column] for column in guessed.unique)])
        keys = [key for key in candidates if self._holds_as_key(key, is_declared=False, is_primary=True)]
        return InferredKeys(keys[0] if keys else (), [key[0] for key in keys[1:]], "no repeat in the whole table")

    def _fields_named(self, names: Sequence[str]) -> list[Field]:
        """Return the fields of a key in the catalog, or none if one of them cannot be found."""
        by_name = {column.name: column for column in self._properties}
        fields = [found for name in names if (found := find_named(name, by_name))]
        return fields if len(fields) == len(names) else []

    def _holds_as_key(self, fields: Sequence[Field], is_declared: bool, is_primary: bool) -> bool:
        """Return whether no two rows share a key, as the engine compares them. A declared one that fails is noted."""
        has_nulls = not all(map(self._is_declared_required, fields))
        no_nulls = [True]
        if has_nulls and (is_primary or fields[1:]):
            no_nulls = [
                bool(it) for it in self._rows.find_holding([count_where(self._rows.is_null(f)) for f in fields])
            ]
        # A database lets a key repeat if any part is null, and the engine only if all are.
        is_enforced = is_declared and self._entry.enforces_keys and all(no_nulls) and not self._sample.is_whole
        repeats = False if is_enforced else self._rows.has_repeats(fields)
        holds = None if repeats is None else not repeats and (all(no_nulls) or not is_primary)
        if is_declared and not holds:
            names = ", ".join(column.name for column in fields)
            self._draft.warnings.append(f"its key on {names} is left out, as {describe_doubt(holds)}")
        return bool(holds)

    def _unique_rule(self, fields: Sequence[Field]) -> dict[str, Any]:
        """Return the rule for a unique key of several fields. It only warns if the database lets nulls repeat it."""
        properties = CommentedValue([column.name for column in fields], _DECLARED)
        rule: dict[str, Any] = {"metric": "duplicateValues", "arguments": {"properties": properties}, "mustBe": 0}
        if fields[1:] and not all(map(self._is_declared_required, fields)):
            rule["severity"] = CommentedValue("warning", "the database lets it repeat where a part is null")
        return rule

    def _catalog_column(self, column: Field) -> CatalogColumn | None:
        """Return what the catalog declares about a field's column."""
        return find_named(column.name, self._catalog_columns)

    def _is_declared_required(self, column: Field) -> bool:
        """Return whether a column is NOT NULL. One with no type may hold JSON's null all the same."""
        declared = self._catalog_column(column)
        return bool(declared and declared.is_required and column.type not in (None, "object", "array"))

    def _add_declared(self, keys: InferredKeys) -> None:
        """Add each column's comment and NOT NULL, which takes the place of any guess about its nulls."""
        for column, odcs_property in self._properties.items():
            declared = self._catalog_column(column)
            if self._is_declared_required(column):
                odcs_property["required"] = CommentedValue(True, _DECLARED)
            elif column in keys.unique:  # which says nothing of nulls
                odcs_property.pop("required", None)
            quality = odcs_property.pop("quality", ())
            quality = [
                rule for rule in quality if rule.get("metric") != "nullValues" or "required" not in odcs_property
            ]
            odcs_property |= {"description": declared.comment} if declared and declared.comment else {}
            odcs_property |= {"quality": quality} if quality else {}

    def _add_enum_labels(self) -> None:
        """Add the labels of each enum, in place of a guess that would warn of those that have not come yet."""
        for column, odcs_property in self._properties.items():
            declared = self._catalog_column(column)
            if not (
                declared and declared.labels and column.type == "string" and self._has_only(column, declared.labels)
            ):
                continue
            arguments = {"validValues": CommentedValue(list(declared.labels), _DECLARED)}
            rule = {"metric": "invalidValues", "severity": "warning", "arguments": arguments, "mustBe": 0}
            others = [other for other in odcs_property.pop("quality", ()) if other.get("metric") != "invalidValues"]
            odcs_property["quality"] = [*others, rule]

    def _has_only(self, column: Field, labels: Sequence[str]) -> bool:
        """Return whether an enum is known to hold only its labels. MySQL may store an empty text for a wrong one."""
        table = self._scans.table
        if table.database.sqlglot_dialect != "mysql":
            return True
        stored = next(found for found in table.columns if found.name == column.name)
        listed = ", ".join(f"'{label.encode().hex().upper()}'" for label in labels)
        return self._scans.count(f"{table.relation} WHERE HEX({stored.select_sql}) NOT IN ({listed})") == 0

    def _pin_date_formats(self) -> None:
        """Add the format of each date that is text. ISO 8601 is not pinned, as a server could then not count by it."""
        for column, found in find_date_formats(self._sample.source, list(self._properties)).items():
            if found.pattern != ISO_8601:
                draft.merge_rules(self._properties[column], draft.date_format_declaration(column, found))

    def _add_window(self, cadence: Cadence) -> list[dict[str, Any]]:
        """Add the window and the freshness SLA, and return the volume rules. All allow for the table as it is now."""
        now, (newest, later_rows) = datetime.now(UTC), self._describe_last_rows(cadence)
        time_column = f"{self._name}.{cadence.time_column.name}"
        usual_limit = propose_freshness_limit(cadence)
        sla = draft.freshness_sla(cadence, time_column)
        if now - newest > usual_limit:
            sla = draft.freshness_sla(replace(cadence, longest_gap=now - newest), time_column)
            silence = f"no row has come since {format_time(newest)}"
            advice = f"lower it to {format_duration(usual_limit)} if rows should still come"
            sla["value"] = CommentedValue(sla["value"].value, f"{silence}; {advice}")
            self._draft.warnings.append(f"{silence}, and its freshness limit allows for that; {advice}")
        window = draft.window_property(cadence, self._name, find_updated_column(self._relation, cadence.time_column))
        self._draft.top_keys = {"slaProperties": [sla], "customProperties": [window]}
        if self._sample.is_newest:
            self._draft.notes.append(f"There is no volume rule, as {describe_doubt(None)}.")
            return []
        *floor, ceiling = draft.volume_rules(cadence)
        has_empty_window = newest < newest_closed_window(self._window_spec(cadence), now).start
        return [
            *(() if has_empty_window else floor),
            *([ceiling] if later_rows < ceiling["mustBeLessThan"].value else ()),
        ]

    def _describe_last_rows(self, cadence: Cadence) -> tuple[datetime, int]:
        """Return the time of the newest row, and the number of rows after the cadence's last window."""
        end = cadence.windows[-1].end
        if arrivals := self._sample.arrivals:
            return max(newest for newest, _ in arrivals), sum(rows for newest, rows in arrivals if newest >= end)
        time = self._relation.locate((cadence.time_column,)).cell.value
        query = f"SELECT max(epoch_us({time})), count_if({time} >= {sql.literal(end)}) FROM {self._relation.sql}"
        newest, later_rows = self._relation.connection.execute(query).fetchall()[0]
        return sql.from_microseconds(newest), later_rows
