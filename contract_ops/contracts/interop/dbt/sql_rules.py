"""Write SQL of a dbt project as a contract's condition or query.

A test's compiled SQL is what `dbt test` runs, so this holds for any test, and for any version of a package's macros.
"""

from __future__ import annotations

from functools import lru_cache

from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from contract_ops.contracts.extensions import VENDOR
from contract_ops.contracts.interop.dbt.dialects import parse_one, quote_name, replace_relation, tidy
from contract_ops.contracts.interop.dbt.nodes import Node
from contract_ops.contracts.interop.dbt.row_conditions import to_condition
from contract_ops.contracts.interop.dbt.table_draft import Entry, NotCarriedError, TableDraft
from contract_ops.contracts.model import NUMERIC_TYPES
from contract_ops.contracts.variables import SQL_PLACEHOLDER

OWN_TABLE = "contract_ops_own_table"  # stands for `{object}` while the SQL is parsed

_EPHEMERAL_PREFIX = "__dbt__cte__"
_ORDERINGS = (exp.GT, exp.GTE, exp.LT, exp.LTE, exp.Between)
# What every database computes alike. Functions, casts, division and patterns are not among it.
_PORTABLE = (
    *(exp.Column, exp.Identifier, exp.Literal, exp.Boolean, exp.Null, exp.Paren, exp.Case, exp.If),
    *(exp.And, exp.Or, exp.Not, exp.Is, exp.In, exp.EQ, exp.NEQ, *_ORDERINGS, exp.Add, exp.Sub, exp.Mul, exp.Neg),
)
_LOOSE_DIALECTS = ("mysql", "tsql")  # which ignore case in text, and have numbers for booleans
_TABLE_FUNCTIONS = (exp.GenerateSeries, exp.Unnest)

# Without its table's name, a generic test has the same SQL on many tables. No shared tree may be changed.
_parse_shared = lru_cache(maxsize=1024)(parse_one)
_tidy_shared = lru_cache(maxsize=1024)(tidy)


def differs_only_in_ephemeral_models(first: str, second: str, dialect: str) -> bool:
    """Return whether two rules' queries are the same, apart from the SQL of the ephemeral models that dbt inlines."""
    if _EPHEMERAL_PREFIX not in first:
        return False
    trees = [parse_one(query.replace("{object}", OWN_TABLE), dialect) for query in (first, second)]
    for tree in filter(None, trees):
        for cte in [cte for cte in tree.find_all(exp.CTE) if cte.alias.startswith(_EPHEMERAL_PREFIX)]:
            cte.pop()
    return trees[0] is not None and bool(trees[0] == trees[1])


class TableQuery:
    """A query over a draft's table, and maybe others. Raises NotCarriedError if a contract cannot run it."""

    def __init__(self, table: TableDraft, text: str, others: list[Node]) -> None:
        """`text` has `OWN_TABLE` or dbt's own name for the table, and dbt's names for the `others`."""
        self._table = table
        self._dialect = table.project.dialect
        if "${" in text or SQL_PLACEHOLDER.search(text):
            raise NotCarriedError("a contract would read a part of its SQL as a placeholder")
        text = replace_relation(text, table.node.relation_name, OWN_TABLE)
        self._others = {other.id: table.describe_other_table(other) for other in others}
        markers = {f"{OWN_TABLE}_{index}_": other for index, other in enumerate(others)}
        for marker, other in markers.items():
            text = replace_relation(text, other.relation_name, marker)
        self._tree = _parse_shared(text, self._dialect)
        if not isinstance(self._tree, exp.Query):
            raise NotCarriedError("its SQL could not be parsed as one query")
        self._text = text
        self._names_by_marker = {marker: self._others[other.id]["name"] for marker, other in markers.items()}
        self._check_tables({OWN_TABLE: table.node.table_name, **self._names_by_marker})

    def _check_tables(self, names_by_marker: dict[str, str]) -> None:
        """Raise NotCarriedError unless the query reads just the contract's objects, and no CTE would hide one."""
        ctes = {cte.alias.lower(): cte for cte in self._tree.find_all(exp.CTE)}
        tables = [table for table in self._tree.find_all(exp.Table) if not isinstance(table.this, _TABLE_FUNCTIONS)]
        for table in tables:
            name = table.name.lower()
            if table.db or (name not in names_by_marker and name not in ctes):
                raise NotCarriedError("it reads something that is no table of the project")
            namesake = ctes.get(names_by_marker.get(name, "").lower())
            if namesake and table.find_ancestor(exp.CTE) is not namesake:
                raise NotCarriedError("one of its CTEs has the name of a table that it also reads")
        if not any(table.name.lower() in names_by_marker for table in tables):
            raise NotCarriedError("dbt decides it while compiling, without reading rows")

    def to_condition(self) -> Entry | None:
        """Return the rule that fails for just the rows that the query returns, or None if it has to stay a query."""
        if self._others:
            return None
        condition = to_condition(self._tree, OWN_TABLE, self._table.fields)
        if condition is None or not self._means_the_same(condition):
            return None
        try:
            expression = condition.sql("duckdb", comments=False, unsupported_level=ErrorLevel.RAISE)
        except SqlglotError:
            return None
        return {"type": "custom", "engine": VENDOR, "implementation": {"check": "condition", "expression": expression}}

    def _means_the_same(self, condition: exp.Expr) -> bool:
        """Return whether a condition, which DuckDB evaluates on every server, gives what dbt's database would."""
        types = [self._table.types[column.name.lower()] for column in condition.find_all(exp.Column)]
        has_ordering = condition.find(*_ORDERINGS) is not None
        if has_ordering and any(known and known.is_float for known in types):
            return False  # NaN meets no comparison in a condition, and in SQL it is above every number
        if self._dialect == "duckdb":
            return True
        is_portable = all(isinstance(node, _PORTABLE) for node in condition.walk())
        are_numbers = all(known and known.logical in NUMERIC_TYPES for known in types)  # text has its collation
        return is_portable and self._dialect not in _LOOSE_DIALECTS and (are_numbers or not has_ordering)

    def to_query(self, measure: str = "count(*)", limit: int | None = None) -> Entry:
        """Return the rule, without its operator, that measures the query's rows. The other tables join the contract."""
        self._table.other_tables |= self._others
        text = _tidy_shared(self._text, self._dialect)
        for marker, name in self._names_by_marker.items():
            text = text.replace(marker, quote_name(name, self._dialect))
        lines = [f"select {measure} from (", text, *([] if limit is None else [f"limit {limit}"]), ") failures"]
        return {"type": "sql", "query": "\n".join(lines).replace(OWN_TABLE, "{object}")}
