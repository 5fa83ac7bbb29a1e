"""Turn a source's `freshness` into an SLA, or into SQL rules where an SLA cannot say the same."""

from __future__ import annotations

from sqlglot import exp

from contract_ops.contracts.interop.dbt.nodes import Period
from contract_ops.contracts.interop.dbt.sql_rules import OWN_TABLE, TableQuery
from contract_ops.contracts.interop.dbt.table_draft import Entry, NotCarriedError, TableDraft

_UNITS = {"minute": "min", "hour": "h", "day": "d"}


def add_freshness(table: TableDraft) -> list[Entry]:
    """Add the rules of a source's freshness, and return its SLAs. An SLA has no filter, and is never a warning."""
    node = table.node
    slas = []
    levels = {"error_after": node.freshness.error_after, "warn_after": node.freshness.warn_after}
    for name, period in levels.items():
        if period.count is None or period.period not in _UNITS:
            continue
        key = table.find_column(node.loaded_at_field) if node.loaded_at_field else None
        if key:
            table.assume_type(key, "timestamp")  # dbt accepts no other type
        suits_sla = name == "error_after" and period.count > 0 and not node.freshness.filter
        if suits_sla and key and table.logical_type(key) == "timestamp":
            limit = {"value": period.count, "unit": _UNITS[period.period]}
            slas.append({"id": name, "property": "latency", **limit, "element": table.reference_to(key)})
            continue
        try:
            table.quality.append({"id": name, **_to_rule(table, period, is_warning=name == "warn_after")})
        except NotCarriedError as error:
            table.notes.add_not_carried(f"{node.label}.freshness", error)
    return slas


def _to_rule(table: TableDraft, period: Period, is_warning: bool) -> Entry:
    """Return the SQL rule that fails if the newest row is too old, or if there is none."""
    node = table.node
    if not node.loaded_at_field or node.loaded_at_query:
        raise NotCarriedError("it comes from a query or from the warehouse's metadata, not from a loaded_at_field")
    age = exp.Interval(this=exp.Literal.string(period.count), unit=exp.var(period.period.upper()))
    earliest = exp.Sub(this=exp.CurrentTimestamp(), expression=age).sql(table.project.dialect)
    where = f" where {node.freshness.filter}" if node.freshness.filter else ""
    newest = f"select max({node.loaded_at_field}) as newest from {OWN_TABLE}{where}\n"
    text = f"select newest from ({newest}) loads where newest is null or newest < {earliest}"
    description = f"1 if the newest row is over {period.count} {_UNITS[period.period]} old"
    rule = TableQuery(table, text, []).to_query() | {"mustBe": 0, "description": description}
    return rule | {"severity": "warning"} if is_warning else rule
