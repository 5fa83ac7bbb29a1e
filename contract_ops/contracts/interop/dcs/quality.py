"""Convert quality attributes to ODCS quality rules."""

from __future__ import annotations

from typing import Any

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.dcs.section import Section, is_number
from contract_ops.contracts.rule_catalog import METRICS
from contract_ops.contracts.thresholds import OPERATORS
from contract_ops.contracts.yaml_reader import YamlMap

_Limit = dict[str, Any]  # one operator, with its value

_RANGE_OPERATORS = ("mustBeBetween", "mustNotBeBetween")
_ODCS_OPERATORS = {
    **{name: name for name in OPERATORS if name not in _RANGE_OPERATORS},
    "mustBeGreaterThanOrEqualTo": "mustBeGreaterOrEqualTo",
    "mustBeLessThanOrEqualTo": "mustBeLessOrEqualTo",
}


def convert_quality(parent: Section) -> list[YamlMap]:
    """Take the `quality` of a model, a field or the document: a list, or before version 1.1 one tool's checks."""
    is_single = isinstance(parent.node.get("quality"), YamlMap)
    entries = [parent.child("quality")] if is_single else parent.children("quality")
    return [rule for entry in entries for rule in _convert_entry(entry)]


def _convert_entry(entry: Section) -> list[YamlMap]:
    """Return the rules for one quality attribute. An ODCS rule has one limit, so there is a rule for each."""
    kind = entry.text("type")
    common = {key: entry.text(key) for key in ("name", "description", "severity")}
    if entry.peek_text("query"):
        return _with_limits(entry, common | _convert_query(entry))
    if entry.peek_text("metric") in METRICS:
        metric = {"metric": entry.text("metric"), "arguments": entry.take("arguments"), "unit": entry.text("unit")}
        return _with_limits(entry, common | {"type": "library"} | metric)
    if implementation := entry.take("implementation") or entry.take("specification"):
        engine = entry.text("engine") or kind or "custom"
        entry.note(f"the checks for {quote_value(engine)} are kept but not run; rewrite them as rules")
        if not isinstance(implementation, str | YamlMap):
            implementation = {"checks": implementation}
        return [entry.to_odcs(common | {"type": "custom", "engine": engine, "implementation": implementation})]
    if kind not in (None, "text"):
        entry.note(f"a rule of type {quote_value(kind)} is not understood, so only its description is kept")
    return [entry.to_odcs({"type": "text"} | common)] if common["description"] else []


def _convert_query(entry: Section) -> dict[str, Any]:
    """Return the keys of a SQL rule. Its placeholders, such as `{model}`, are understood as they are."""
    dialect = entry.text("dialect")
    if dialect and dialect.lower() != "duckdb":
        entry.note(f"the query is written for {quote_value(dialect)} and will run in DuckDB; check that it does")
    return {"type": "sql", "query": entry.text("query")}


def _with_limits(entry: Section, rule: dict[str, Any]) -> list[YamlMap]:
    """Return a rule once for each of an entry's limits. Without any, it judges nothing, and is kept as text."""
    limits = [
        {operator: bound} for name, operator in _ODCS_OPERATORS.items() if (bound := entry.number(name)) is not None
    ]
    limits += _read_range_limits(entry)
    if limits:
        return [entry.to_odcs(rule | limit) for limit in limits]
    entry.note("a rule has no numeric threshold, such as mustBe, so it is kept only as text")
    wording = [rule.get(key) for key in ("name", "description", "query", "metric")]
    return [entry.to_odcs({"type": "text", "description": "\n".join(filter(None, wording))})]


def _read_range_limits(entry: Section) -> list[_Limit]:
    """Take an entry's ranges as limits that mean the same. Their ends are inside them, unlike in ODCS."""
    limits: list[_Limit] = []
    if ends := _read_range(entry, "mustBeBetween"):
        limits += [{"mustBeGreaterOrEqualTo": ends[0]}, {"mustBeLessOrEqualTo": ends[-1]}]
    if ends := _read_range(entry, "mustNotBeBetween"):
        limits += [{"mustNotBe": end} for end in ends]
        if len(ends) == 2:
            limits.append({"mustNotBeBetween": ends})
    return limits


def _read_range(entry: Section, key: str) -> list[Any]:
    """Take a pair of numbers, and return its one or two distinct ends, the smaller first."""
    ends = entry.node.get(key)
    if isinstance(ends, list) and len(ends) == 2 and all(map(is_number, ends)):
        return sorted(set(entry.take(key)))
    return []
