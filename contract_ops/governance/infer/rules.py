"""Propose a field's rules, each with its evidence. A guess that new data is likely to break is not made."""

from __future__ import annotations

import math
import re
from itertools import combinations
from typing import Any

from contract_ops.common import sql
from contract_ops.common.formatting import format_number, pluralize
from contract_ops.contracts.model import NUMERIC_TYPES, Field
from contract_ops.contracts.yaml_writer import CommentedValue
from contract_ops.engines.duckdb.relation import WINDOW, Relation
from contract_ops.governance.infer.cadence import HEADROOM, Cadence, rounded_out, since_first_window
from contract_ops.governance.infer.columns import Property
from contract_ops.rules import formats

_MAX_ENUM = 20
_MIN_ENUM_COUNT = 3  # a value that is rarer suggests others that have not been seen yet
_MIN_ROWS_FOR_BOUNDS = 10
# Where the extremes lie far outside the middle 98%, the next may lie further still.
_HEAVY_TAIL, _HEAVY_HEADROOM = 3, 10
_NULL_MARGIN, _MAX_NULL_LIMIT = 5, 60  # percent
_TREND = 0.9  # the correlation with time above which a number is a counter, with no ceiling
_CHANCE_REPEATS = 20  # so many would be expected by chance that seeing none shows a key
_MAX_KEY_PARTS = 8
_IDENTIFIER = re.compile(r"(?i:(^|[_ -])(id|key|uuid|guid|no|number))$|[a-z](Id|ID)$")
_PERSONAL_FORMATS = ("email", "ipv4", "ipv6")
_CODE_NAMES = {"iso4217": "curr|ccy", "iso3166": "country|nation"}  # state codes look like country codes


class Evidence:
    """A table's recent rows: those of its last windows, or all of them."""

    def __init__(self, relation: Relation, rhythm: Cadence | None) -> None:
        self.relation, self.rhythm = relation, rhythm
        self.recent = since_first_window(relation, rhythm.field) if rhythm else relation.sql
        (self.rows,) = self._ask("count(*)")
        self.seen = pluralize(self.rows, "row") + (f" of the last {len(relation.windows)} windows" if rhythm else "")

    def _ask(self, *aggregates: str, rows: str | None = None) -> tuple[Any, ...]:
        return self.relation.connection.execute(
            f"SELECT {', '.join(aggregates)} FROM {rows or self.recent}"
        ).fetchall()[0]

    def _value(self, field: Field) -> str:
        return self.relation.locate((field,)).cell.value

    def rules(self, field: Field, is_key: bool) -> Property:
        found = self._completeness(field)
        if field.type == "string" and not (field.physical and "BLOB" in field.physical.kinds):
            found |= self._format(field) or self._enum(field)
        elif field.type in NUMERIC_TYPES and not is_key and not _IDENTIFIER.search(field.name):
            found |= self._bounds(field)
        return found

    def _completeness(self, field: Field) -> Property:
        share = (
            f"SELECT 100 * avg(CAST({self.relation.locate((field,)).cell.null} AS INTEGER)) AS share FROM {self.recent}"
        )
        (worst,) = self._ask("max(share)", rows=f"({share} GROUP BY {WINDOW})" if self.rhythm else f"({share})")
        if worst == 0:
            return {"required": CommentedValue(True, f"never null in {self.seen}")}
        limit = math.ceil((HEADROOM * (worst or 100) + _NULL_MARGIN) / _NULL_MARGIN) * _NULL_MARGIN
        evidence = f"at most {format_number(worst or 0)}% were null in {'any one window' if self.rhythm else self.seen}"
        rule = {"metric": "nullValues", "unit": "percent", "mustBeLessOrEqualTo": CommentedValue(limit, evidence)}
        return {"quality": [rule]} if limit <= _MAX_NULL_LIMIT else {}

    def _format(self, field: Field) -> Property:
        value = self._value(field)
        tests = {name: sql.full_match(value, formats.PATTERNS[name]) for name in ("uuid", *_PERSONAL_FORMATS)}
        tests["email"] += f" AND length({value}) <= {formats.MAX_LENGTHS['email']}"
        tests["uri"] = f"{sql.full_match(value, formats.PATTERNS['uri'])} AND contains({value}, '://')"
        for name, words in _CODE_NAMES.items():
            if re.search(words, field.name, re.IGNORECASE):
                tests[name] = sql.in_list(value, formats.load_codes(name))
        count, *holds = self._ask(f"count({value})", *(f"bool_and({test})" for test in tests.values()))
        for name in (name for name, held in zip(tests, holds, strict=True) if held):
            personal = {
                "classification": CommentedValue("confidential", "keeps these values out of alerts and history")
            }
            options = {"logicalTypeOptions": {"format": CommentedValue(name, f"all {count:,} values have this form")}}
            return options | (personal if name in _PERSONAL_FORMATS else {})
        return {}

    def _enum(self, field: Field) -> Property:
        value = self._value(field)
        found = self.relation.connection.execute(
            f"""SELECT {value}, count(*), min({WINDOW}) FROM {self.recent} WHERE {value} IS NOT NULL
                GROUP BY ALL ORDER BY ALL LIMIT {_MAX_ENUM + 1}"""
        ).fetchall()
        rarest = min((count for _, count, _ in found), default=0)
        still_growing = self.rhythm and any(first > len(self.relation.windows) / 2 for _, _, first in found)
        if len(found) > _MAX_ENUM or rarest < _MIN_ENUM_COUNT or still_growing or _IDENTIFIER.search(field.name):
            return {}
        evidence = f"no other value in {self.seen}; the rarest came {rarest:,} times"
        return {"enum": CommentedValue([{"value": label} for label, _, _ in found], evidence)}

    def _bounds(self, field: Field) -> Property:
        x = f"CAST({self._value(field)} AS DOUBLE)"
        count, finite = self._ask(f"count({x})", f"bool_and(abs({x}) < 1e100)")
        if count < _MIN_ROWS_FOR_BOUNDS or not finite:
            return {}
        low, high, middle = self._ask(f"min({x})", f"max({x})", f"quantile_cont({x}, [0.01, 0.99])")
        peaks = f"(SELECT {WINDOW} AS position, max({x}) AS peak FROM {self.recent} GROUP BY ALL)"
        rising = bool(self.rhythm) and (self._ask("corr(position, peak)", rows=peaks)[0] or 0) > _TREND
        if low == high:
            return {}
        room = (high - low) * (_HEAVY_HEADROOM if high - low > _HEAVY_TAIL * (middle[1] - middle[0]) else HEADROOM)
        bounds = {"minimum": rounded_out(max(low - room, 0) if low >= 0 else low - room, upward=False)}
        if not rising:
            bounds["maximum"] = rounded_out(high + room, upward=True)
        evidence = f"seen from {format_number(low)} to {format_number(high)}"
        whole = field.type == "integer"
        return {
            "logicalTypeOptions": {
                name: CommentedValue(round(bound) if whole else bound, evidence) for name, bound in bounds.items()
            }
        }

    def keys(self) -> tuple[list[Field], list[Field], str]:
        """The primary key's fields, other unique fields, and the evidence. Repeats count however old they are."""
        every_row = self.relation.sql
        (rows,) = self._ask("count(*)", rows=every_row)
        unique, parts = [], {}
        for field in (f for f in self.relation.table.fields if f.type in ("string", "integer", "date", "timestamp")):
            value = self._value(field)
            counts = f"(SELECT count(*) AS n FROM {every_row} WHERE {value} IS NOT NULL GROUP BY {value})"
            present, distinct, clash = self._ask("sum(n)", "count(*)", f"sum((n / {max(rows, 1)}) ** 2)", rows=counts)
            if present == rows == distinct > 1 and (_IDENTIFIER.search(field.name) or self._holds_uuids(field)):
                unique.append(field)
            elif present == rows and 1 < distinct <= rows / 2:  # beside a nearly unique column, any other makes a "key"
                parts[field] = clash  # the chance that two rows share its value
        evidence = f"no repeat in {pluralize(rows, 'row')}"
        if unique:
            return unique[:1], unique[1:], evidence
        named_first = sorted(parts, key=lambda f: (not _IDENTIFIER.search(f.name), f.type == "integer", parts[f]))
        for pair in combinations(named_first[:_MAX_KEY_PARTS], 2):
            if rows**2 / 2 * parts[pair[0]] * parts[pair[1]] >= _CHANCE_REPEATS:
                distinct = f"count(DISTINCT ({', '.join(map(self._value, pair))}))"
                if self._ask(distinct, rows=every_row) == (rows,):
                    return [f for f in self.relation.table.fields if f in pair], [], f"the pair has {evidence}"
        return [], [], evidence

    def _holds_uuids(self, field: Field) -> bool:
        return (
            field.type == "string"
            and self._ask(f"bool_and({sql.full_match(self._value(field), formats.PATTERNS['uuid'])})")[0]
        )
