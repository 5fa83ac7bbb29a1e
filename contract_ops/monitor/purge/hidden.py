"""Tell whether a stored path, text or SQL answer has to do with fields that have become private."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from contract_ops.contracts.model import Contract, iter_field_paths
from contract_ops.contracts.usage import is_within
from contract_ops.engines.duckdb.answer_sources import may_return_private_value
from contract_ops.engines.duckdb.connection import connect
from contract_ops.engines.duckdb.sandbox import RejectedSqlError, expand_sql, parse_select
from contract_ops.model.privacy import ALL_FIELDS, PrivateField
from contract_ops.model.results import Segment
from contract_ops.rules.plan import plan_rules
from contract_ops.rules.rule import Rule
from contract_ops.sources.locations import MASKED_PARTITION
from contract_ops.sources.model import normalize_name

RULES_WITH_SQL_ANSWER = ("sql", "metric", "reconcile")

_PARTITION_IN_TEXT = re.compile(r"([\w%-]+)=[^/]*")


@dataclass(frozen=True)
class HiddenFields:
    """The fields of a contract whose values one history may still hold, and must lose."""

    contract: Contract
    fields: Collection[PrivateField]

    def touches(self, object_name: str | None) -> bool:
        """Return whether any field of an object is hidden."""
        return object_name in self._paths

    def covers(self, object_name: str | None, path: str | None) -> bool:
        """Return whether a field is hidden, or has a hidden member."""
        paths = self._paths.get(object_name, ())
        return ALL_FIELDS in paths or any(is_within(hidden, path) or is_within(path, hidden) for hidden in paths)

    def is_classified(self, object_name: str | None, path: str | None) -> bool:
        """Return whether a field is hidden because it is classified."""
        return (object_name, path, True) in self.fields

    def covers_segment(self, object_name: str | None, segment: Segment | None) -> bool:
        """Return whether a segment is named by a hidden value."""
        return segment is not None and not segment.hashed and self.covers(object_name, segment.field)

    def is_mentioned(self, object_name: str | None, text: str) -> bool:
        """Return whether a text has the path of a hidden field as a word."""
        paths = (path for path in self._paths.get(object_name, ()) if path != ALL_FIELDS and path in text)
        return any(re.search(rf"(?<!\w){re.escape(path)}(?!\w)", text) for path in paths)

    def is_referred_to(self, object_name: str | None) -> bool:
        """Return whether one of an object's foreign keys refers to a hidden field, and so holds its values."""
        keys = (key for table in self.contract.tables if table.name == object_name for key in table.foreign_keys)
        targets = (self.contract.resolve(target) for key in keys for target in key.targets)
        return any(target and self.covers(target.table.name, target.field.path) for target in targets)

    def mask_partitions(self, text: str) -> str:
        """Return a text with `key=*` for each folder of a partition by a hidden column."""

        def mask(folder: re.Match[str]) -> str:
            key = folder[1]
            is_hidden = self._hides_all_columns or normalize_name(unquote(key)) in self._column_names
            return key + MASKED_PARTITION if is_hidden else folder[0]

        return _PARTITION_IN_TEXT.sub(mask, text)

    @cached_property
    def rules_with_public_answer(self) -> list[Rule]:
        """The contract's rules whose SQL cannot answer with a private value. Any other's stored answers may be one."""
        rules = (rule for rule in plan_rules(self.contract) if rule.name in RULES_WITH_SQL_ANSWER)
        return [rule for rule in rules if not rule.unmeasured and not self._may_answer_privately(rule)]

    @cached_property
    def public_answer_ids(self) -> set[str]:
        """The ids of those rules."""
        return {rule.id for rule in self.rules_with_public_answer}

    def _may_answer_privately(self, rule: Rule) -> bool:
        """Return whether a private value may come out of a rule's query or aggregates, or name one of its groups."""
        if any(field_path[-1].private for field_path in rule.key_paths):
            return True
        queries = [rule.argument["query"]] if "query" in rule.argument else []
        queries += [
            f"SELECT {rule.argument[key]}" for key in ("expression", "againstExpression") if key in rule.argument
        ]
        with connect() as connection:
            try:
                trees = [parse_select(connection, expand_sql(query, rule, "NULL")) for query in queries]
            except RejectedSqlError:
                return True
        return any(may_return_private_value(tree, self.contract.tables) for tree in trees)

    @cached_property
    def _paths(self) -> dict[str | None, set[str]]:
        """The paths of the hidden fields, by object."""
        paths: dict[str | None, set[str]] = {}
        for field in self.fields:
            paths.setdefault(field.object, set()).add(field.field)
        return paths

    @cached_property
    def _hides_all_columns(self) -> bool:
        """Whether a whole object is hidden."""
        return any(field.field == ALL_FIELDS for field in self.fields)

    @cached_property
    def _column_names(self) -> set[str]:
        """The normalised names that hidden fields have in the data."""
        return {
            normalize_name(field.column)
            for table in self.contract.tables
            for *_, field in iter_field_paths(table.fields)
            if self.covers(table.name, field.path)
        }
