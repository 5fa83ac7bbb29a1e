"""Work out which columns a query returns, through its CTEs, subqueries, set operations and stars.

A table whose columns are not all known does not stop this. It makes the result incomplete, with the reason.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlglot import exp

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.dbt.column_types import ColumnType
from contract_ops.contracts.interop.dbt.expression_types import TypeInference, unify_branches


@dataclass(frozen=True)
class Column:
    """One column of a table or of a query's result."""

    name: str
    type: ColumnType | None = None
    is_current: bool = True  # or else only the catalog names it, which may be older than the project's code
    is_type_current: bool = True
    former_name: str | None = None  # in lower case, if the query gives another column's values this name


@dataclass(frozen=True)
class Output:
    """What is known of the columns of a table or of a query's result. Names that are keys are in lower case."""

    columns: Mapping[str, Column] = field(default_factory=dict)
    is_complete: bool = True
    obstacle: str | None = None  # why the project's code alone does not give every column
    absent: frozenset[str] = frozenset()  # the names that it lacks for certain, even if it is not complete

    @classmethod
    def of(cls, columns: Iterable[Column]) -> Output:
        """Return the output that has just these columns."""
        return cls(index_columns(columns))

    @classmethod
    def unknown(cls, obstacle: str) -> Output:
        """Return an output of which nothing is known."""
        return cls(is_complete=False, obstacle=obstacle)

    def lacks(self, name: str) -> bool:
        """Return whether there is known to be no such column."""
        return name.lower() not in self.columns and (self.is_complete or name.lower() in self.absent)


def type_of(column: Column | None) -> ColumnType | None:
    """Return the type of a column that may not be there."""
    return column.type if column else None


def index_columns(columns: Iterable[Column]) -> dict[str, Column]:
    """Return columns by their names in lower case. Of two with one name, as after a USING, the first stays."""
    indexed: dict[str, Column] = {}
    for column in columns:
        indexed.setdefault(column.name.lower(), column)
    return indexed


_Named = Mapping[str, Output]  # CTEs, or the sources of a SELECT, by their names in lower case


class ColumnFinder:
    """Finds the columns of parsed queries. `find_table` gives those of a table in the database."""

    def __init__(self, dialect: str, find_table: Callable[[exp.Table], Output]) -> None:
        self._dialect = dialect
        self._find_table = find_table

    def find(self, query: Any, ctes: _Named) -> Output:
        """Return the columns of a query, or of anything else that may follow FROM."""
        for cte in getattr(query, "ctes", ()):
            ctes = {**ctes, cte.alias.lower(): _rename_by_position(self.find(cte.this, ctes), cte.alias_column_names)}
        if query.args.get("pivots") or isinstance(query, exp.Pivot):
            return Output.unknown("a pivot gives its columns")
        if isinstance(query, exp.Select):
            return self._find_selected(query, ctes)
        if isinstance(query, exp.SetOperation):
            _name_items(query.right)
            return _combine_branches(self.find(query.left, ctes), self.find(query.right, ctes), query, self._dialect)
        if isinstance(query, exp.Values) and len(query.alias_column_names) == len(query.expressions[0].expressions):
            return Output.of(map(Column, query.alias_column_names))
        return _rename_by_position(self._find_source(query, ctes), query.alias_column_names)

    def _find_source(self, source: Any, ctes: _Named) -> Output:
        """Return the columns of a subquery, a CTE or a table, before any list of aliases renames them."""
        if isinstance(source, exp.Subquery | exp.Lateral) and isinstance(source.this, exp.Query):
            return self.find(source.this, ctes)
        if not (isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier)):
            return Output.unknown("it selects * from a table function")
        return ctes[source.name.lower()] if not source.db and source.name.lower() in ctes else self._find_table(source)

    def _find_selected(self, select: exp.Select, ctes: _Named) -> Output:
        """Return the columns of one SELECT."""
        sources = {
            source.alias_or_name.lower() or f"#{index}": self.find(source, ctes)
            for index, source in enumerate(_list_sources(select))
        }
        types = TypeInference(self._dialect, lambda column: type_of(_find_column(column, sources)))
        return _concatenate([_find_item(item, sources, types) for item in select.expressions])


def _list_sources(select: exp.Select) -> list[Any]:
    """Return what a SELECT takes columns from, which a semi or anti join adds none to."""
    first = select.args.get("from_")
    joined = [join.this for join in select.args.get("joins") or () if join.kind not in ("SEMI", "ANTI")]
    return [*([first.this] if first else []), *joined, *(select.args.get("laterals") or ())]


def _find_column(column: exp.Column, sources: _Named) -> Column | None:
    """Return the source's column that a name stands for, if just one can be meant."""
    name, table = column.name.lower(), column.table.lower()
    candidates = [output for alias, output in sources.items() if table in ("", alias) and name in output.columns]
    return candidates[0].columns[name] if len(candidates) == 1 and not column.db else None


def _find_item(item: Any, sources: _Named, types: TypeInference) -> Output:
    """Return the columns of one item of a select list."""
    if isinstance(item, exp.Star):
        return _apply_star_options(_concatenate(list(sources.values())), item, types)
    if isinstance(item, exp.Column) and item.is_star:
        starred = sources.get(item.table.lower()) or Output.unknown("it selects the members of a struct")
        return _apply_star_options(starred, item.this, types)
    if not isinstance(item, exp.Alias | exp.Column) or isinstance(item.unalias(), exp.Columns):
        return Output.unknown("the database names one of its columns, which has no alias")
    read = [item] if isinstance(item, exp.Column) else list(item.find_all(exp.Column))
    origins = [origin for column in read if (origin := _find_column(column, sources))]
    former_name = None
    if len(read) == 1:
        is_passed_on = origins and read[0].name.lower() == item.alias_or_name.lower()
        former_name = origins[0].former_name if is_passed_on else read[0].name.lower()
    known_type = types.infer(item)
    is_type_current = isinstance(item.unalias(), exp.Cast) or all(origin.is_type_current for origin in origins)
    return Output.of([Column(item.alias_or_name, known_type, is_type_current=is_type_current, former_name=former_name)])


def _apply_star_options(output: Output, star: exp.Star, types: TypeInference) -> Output:
    """Return a star's columns after its EXCLUDE or EXCEPT, REPLACE and RENAME."""
    if star.args.get("ilike"):
        return Output.unknown("it selects columns by a pattern")
    excluded = {column.name.lower() for column in star.args.get("except_") or ()}
    columns = {name: column for name, column in output.columns.items() if name not in excluded}
    for item in star.args.get("replace") or ():
        columns[item.alias.lower()] = Column(item.alias, types.infer(item))
    for item in star.args.get("rename") or ():
        name = item.this.name.lower()
        columns[name] = replace(columns.get(name, Column(name)), name=item.alias, former_name=name)
        excluded.add(name)
    return replace(output, columns=index_columns(columns.values()), absent=output.absent | excluded)


def _concatenate(parts: Sequence[Output]) -> Output:
    """Return the columns of several outputs, one after the other."""
    incomplete = [part for part in parts if not part.is_complete]
    excluded = frozenset[str]().union(*(part.absent for part in parts))
    return Output(
        index_columns(column for part in parts for column in part.columns.values()),
        is_complete=not incomplete,
        obstacle=next((part.obstacle for part in (*incomplete, *parts) if part.obstacle), None),
        absent=excluded.intersection(*(part.absent for part in incomplete)),
    )


def _name_items(branch: Any) -> None:
    """Give an alias to each expression that has none in a UNION's later branch, where only its position counts."""
    select = branch.unnest()
    if isinstance(select, exp.Select) and not branch.parent.args.get("by_name"):
        for position, item in enumerate(list(select.expressions)):
            if not isinstance(item, exp.Alias | exp.Column | exp.Star) and not item.find(exp.Columns):
                item.replace(exp.alias_(item, f"#{position}"))


def _combine_branches(left: Output, right: Output, operation: exp.SetOperation, dialect: str) -> Output:
    """Return the columns of a UNION or the like: the left branch's, or those of both if it goes BY NAME."""
    if operation.args.get("by_name"):
        both = _concatenate([left, right])
        return replace(both, columns={name: replace(column, type=None) for name, column in both.columns.items()})
    is_aligned = not (left.obstacle or right.obstacle) and len(left.columns) == len(right.columns)
    others = [other.type for other in right.columns.values()] if is_aligned else [None] * len(left.columns)
    columns = (
        replace(column, type=unify_branches(column.type, other, dialect))
        for column, other in zip(left.columns.values(), others, strict=True)
    )
    return replace(left, columns=index_columns(columns))


def _rename_by_position(output: Output, names: Sequence[str]) -> Output:
    """Return an output with its first columns renamed, as by `AS t(a, b)`."""
    if not names:
        return output
    remaining = list(output.columns.values())[len(names) :] if output.is_complete else []
    obstacle = output.obstacle and f"it renames columns by position, as {quote_value(names[0])}"
    return Output(index_columns([*map(Column, names), *remaining]), output.is_complete, obstacle)
