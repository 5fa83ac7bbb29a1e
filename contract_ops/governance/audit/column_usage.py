"""Which fields of a contract a query reads, through aliases, CTEs, subqueries and stars."""

from __future__ import annotations

import logging
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.model import Contract, Table, iter_field_paths
from contract_ops.governance.audit.findings import FieldKey

Parts = tuple[str, ...]  # of a column's name, in lower case: a table, the column and its members, as far as given

_DECIDING = (exp.Where, exp.Join, exp.Group, exp.Having, exp.Qualify)
_KNOWN = (
    exp.Query,
    exp.DML,
    exp.DDL,
    exp.Drop,
    exp.Set,
    exp.Use,
    exp.Transaction,
    exp.Commit,
    exp.Semicolon,
    exp.Summarize,
)
_UNNAMED = (exp.Columns, exp.PositionalColumn, exp.TableFromRows)  # which read columns or tables that they do not name
_MACRO = re.compile(r"(?<!')\{\{(?!-?\s*(?:ref|source|config|var|this)\b)")  # of a model that is not compiled
_DEEPEST = 60  # scopes; a recursive CTE leads back to itself

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # what it cannot parse is counted and shown instead


@dataclass
class Reading:
    read: set[FieldKey] = field(default_factory=set)
    critical: set[FieldKey] = field(default_factory=set)  # in a join, a filter or a grouping
    maybe: set[FieldKey] = field(default_factory=set)  # mentioned by what could not be understood
    understood: bool = True


def check_dialect(dialect: str | None) -> None:
    known = [each.value for each in sqlglot.Dialects if each.value]
    if dialect and dialect not in known:
        raise ContractOpsError(f"unknown dialect {quote_value(dialect)}; {suggest_alternative(dialect, known)}")


def readings(contracts: Sequence[Contract], texts: Iterable[str], dialect: str | None) -> list[dict[str, Reading]]:
    """For each contract, what each of these queries reads. Each is parsed once, and its tree is not kept."""
    resolvers = [ColumnResolver(contract) for contract in contracts]
    found: list[dict[str, Reading]] = [{} for _ in contracts]
    for text in dict.fromkeys(texts):
        composed = unicodedata.normalize("NFC", text)
        statements, lowered = parse_statements(composed, dialect), composed.lower()
        for resolver, own in zip(resolvers, found, strict=True):
            if statements is None or any(name in lowered for name in resolver.tables):
                own[text] = resolver.reading(composed, statements)
    return found


def parse_statements(text: str, dialect: str | None) -> list[Any] | None:
    try:
        return [each for each in sqlglot.parse(text, read=dialect) if each]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None


class ColumnResolver:
    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self.tables = {
            name.lower().rpartition(".")[2]: t for t in contract.tables for name in (t.name, t.physical_name)
        }
        self.schemas = {
            str(s.settings[key]).lower() for s in contract.servers for key in ("schema", "dataset") if key in s.settings
        }

    def reading(self, text: str, statements: list[Any] | None) -> Reading:
        found = Reading(understood=statements is not None)
        blind = bool(_MACRO.search(text)) or any(each.find(*_UNNAMED) for each in statements or ())
        try:
            for statement in statements or ():
                self._read(statement, found)
        except (sqlglot.errors.SqlglotError, RecursionError):
            found.understood = False
        if blind or not found.understood:
            found.maybe |= set(self._mentioned(text, everything=blind or "*" in text))
            found.understood = False
        return found

    def _mentioned(self, text: str, everything: bool) -> Iterator[FieldKey]:
        words = set(re.findall(r"\w+", text.lower()))

        def has(name: str) -> bool:
            return bool(name) and set(re.findall(r"\w+", name.lower())) <= words

        whole = [table for name, table in self.tables.items() if everything and has(name)]
        for table in self.contract.tables:
            for *_, each in iter_field_paths(table.fields):
                if table in whole or has(each.name) or has(each.column):
                    yield table.name, each.path

    def _read(self, statement: Any, found: Reading) -> None:
        for identifier in statement.find_all(exp.Identifier):  # sqlglot would not take S for the CTE s
            identifier.set("this", identifier.name.lower())
        scopes = {id(s.expression): s for s in traverse_scope(statement) if isinstance(s.expression, exp.Select)}
        for scope in scopes.values():
            for parts, decides in self._mentions(scope):
                names = set(self._resolve(scope, parts, 0))
                found.read |= names
                found.critical |= names if decides else set()
            found.read |= set(self._read_whole(scope))
            found.maybe |= set(self._correlated(scope))
        self._outside_selects(statement, scopes, found)

    def _outside_selects(self, statement: Any, followed: Container[int], found: Reading) -> None:
        """Writing to a table is no use of it. Copying it is, and so may the filter of an UPDATE or a DELETE be."""
        target = statement.this.this if isinstance(statement.this, exp.Schema) else statement.this
        loose = [t for t in statement.find_all(exp.Table) if self._ours(t) and id(t.parent_select) not in followed]
        copies_out = isinstance(statement, exp.Copy) and not statement.args.get("kind")
        exports = copies_out or isinstance(statement, exp.Summarize)
        for table in loose:
            if exports or (table is not target and isinstance(statement, exp.Copy | exp.Create)):
                found.read |= set(self._in(table, None, 0))
            elif table is not target:
                found.understood = False
            elif clause := statement.args.get("where") or statement.args.get("on"):
                columns = (each for each in clause.find_all(exp.Column) if not each.find_ancestor(exp.Select))
                found.maybe |= {name for each in columns for name in self._in(table, (each.name,), 0)}
        has_body = isinstance(statement, exp.Create) and statement.kind in ("FUNCTION", "PROCEDURE")
        if has_body or not isinstance(statement, _KNOWN):
            found.understood = False

    def _mentions(self, scope: Scope) -> Iterator[tuple[Parts, bool]]:
        select: Any = scope.expression
        for column in (each for each in _own(select, exp.Column) if not each.is_star):
            clause = column.find_ancestor(*_DECIDING, exp.Exists, exp.CTE, exp.From)
            joined = isinstance(clause, exp.Join) and any(each is column for each in clause.this.find_all(exp.Column))
            if not (isinstance(column.parent, exp.Star) and column.arg_key in ("except", "except_")):
                yield _parts(column), isinstance(clause, _DECIDING) and not joined
        for join in select.args.get("joins") or ():
            yield from (((each.name.lower(),), True) for each in join.args.get("using") or ())
        if group := select.args.get("group"):
            numbers = {int(each.name) for each in group.expressions if each.is_int}
            for number, shown in enumerate(select.expressions, 1):
                if number in numbers or (group.args.get("all") and not shown.find(exp.AggFunc)):
                    yield from ((_parts(column), True) for column in shown.find_all(exp.Column))

    def _read_whole(self, scope: Scope) -> Iterator[FieldKey]:
        """A star reads all that it stands for, unless it only hands columns, by name, to a query that picks some."""
        select: Any = scope.expression
        holder = select.find_ancestor(exp.With, exp.From, exp.Join)
        picked = (
            (scope.is_cte or scope.is_derived_table) and holder and isinstance(holder.parent, exp.Query | exp.Insert)
        )
        by_name = picked and not (scope.outer_columns or select.args.get("distinct"))
        hands_on = by_name or isinstance(select.parent, exp.Exists)
        for star in _own(select, exp.Star):
            shown = star.parent if isinstance(star.parent, exp.Column | exp.Dot) else star
            counts = shown is star and isinstance(star.parent, exp.Count)
            if not (counts or (hands_on and shown.parent is select)):
                yield from self._star(scope, shown, None, 0)
        natural = any(join.method == "NATURAL" for join in select.args.get("joins") or ())
        for node, source in scope.selected_sources.values():
            if natural or node.alias_column_names or node.args.get("pivots"):
                yield from self._in(source, None, 0)

    def _correlated(self, scope: Scope) -> Iterator[FieldKey]:
        """In `WHERE u.k = b`, under a query of ours, only the columns of u could show whose b is."""
        for column in _own(scope.expression, exp.Column) if scope.parent and scope.can_be_correlated else ():
            test = column.parent
            sides = (test.left, test.right) if isinstance(test, exp.Binary) and isinstance(test, exp.Predicate) else ()
            if scope.parent and sides and all(isinstance(side, exp.Column) for side in sides) and not column.table:
                yield from self._resolve(scope.parent, _parts(column), 1, False)

    def _resolve(self, scope: Scope, parts: Parts, depth: int, aliases: bool = True) -> Iterator[FieldKey]:
        sources = {name.lower(): source for name, (_, source) in scope.selected_sources.items()}
        for index, part in enumerate(parts[:-1]):
            if part in sources:
                yield from self._in(sources[part], parts[index + 1 :], depth)
                return
        if (
            len(parts) == 1
            and parts[0] in sources
            and not any(self._in(each, parts, depth) for each in sources.values())
        ):
            yield from self._in(sources[parts[0]], None, depth)  # a whole row, as in to_json(o)
            return
        found = [name for source in sources.values() for name in self._in(source, parts, depth)]
        if not found and aliases and depth < _DEEPEST:
            shown = (
                each
                for each in scope.expression.expressions
                if isinstance(each, exp.Alias) and each.alias.lower() == parts[0]
            )
            found = [
                name
                for each in shown
                for c in each.find_all(exp.Column)
                for name in self._resolve(scope, _parts(c), depth + 1, False)
            ]
        yield from found
        # An unqualified name belongs to the nearest table that may have it, and an unknown table may have any.
        foreign = len(parts) == 1 and any(
            isinstance(each, exp.Table) and not self._ours(each) for each in sources.values()
        )
        if not (found or foreign) and scope.parent and not (scope.is_cte or depth >= _DEEPEST):
            yield from self._resolve(scope.parent, parts, depth + 1, False) if scope.can_be_correlated else ()

    def _in(self, source: Any, parts: Parts | None, depth: int) -> list[FieldKey]:
        """What a column of a table or a subquery comes from; with no column, what all of them do."""
        if isinstance(source, Scope):
            return list(self._output(source, parts, depth + 1)) if depth < _DEEPEST else []
        if not (table := self._ours(source)):
            return []
        found = []
        for chain in iter_field_paths(table.fields):
            named = [each for each in chain if each.name]
            if all(
                part in (each.name.lower(), each.column.lower()) for part, each in zip(parts or (), named, strict=False)
            ):
                found.append((table.name, chain[-1].path))
        return found

    def _output(self, scope: Scope, parts: Parts | None, depth: int, position: int | None = None) -> Iterator[FieldKey]:
        query: Any = scope.expression
        names = (
            [name.lower() for name in scope.outer_columns or query.named_selects]
            if isinstance(query, exp.Query)
            else []
        )
        if position is None and parts and parts[0] in names and not query.is_star:
            position = names.index(parts[0])
        if isinstance(query, exp.SetOperation):
            for branch in scope.set_operation_scopes if depth < _DEEPEST else ():
                yield from self._output(branch, parts, depth + 1, position)
            return
        for index, shown in enumerate(query.expressions if isinstance(query, exp.Select) else ()):
            if shown.is_star and not isinstance(shown.unalias(), exp.Subquery):
                yield from self._star(scope, shown, parts, depth)
            elif parts is None or index == position or (query.is_star and shown.alias_or_name.lower() == parts[0]):
                inner = parts[1:] if parts and isinstance(shown.unalias(), exp.Column) else ()
                for column in shown.find_all(exp.Column):
                    if column.find_ancestor(exp.Select) is query and not column.is_star:
                        yield from self._resolve(scope, (*_parts(column), *inner), depth + 1, False)

    def _star(self, scope: Scope, shown: Any, parts: Parts | None, depth: int) -> Iterator[FieldKey]:
        star = shown.find(exp.Star)
        above = tuple(each.name for each in shown.parts[:-1]) if isinstance(shown, exp.Column) else ()
        sources = {name: source for name, (_, source) in scope.selected_sources.items()}
        if above and above[-1] not in sources:  # the members of a column, as in address.*
            yield from self._resolve(scope, (*above, *(parts or ())), depth + 1, False)
            return
        excepted = [(each.name,) for each in star.args.get("except_") or star.args.get("except") or ()]
        for source in [sources[above[-1]]] if above else sources.values():
            left_out = {each for column in excepted for each in self._in(source, column, depth)}
            yield from (each for each in self._in(source, parts, depth) if each not in left_out)

    def _ours(self, source: Any) -> Table | None:
        """By its name, as one of its shards (`orders_*`), or by a step of its files' path."""
        if not isinstance(source, exp.Table):
            return None
        paths = [each.name for each in source.find_all(exp.Literal)] if isinstance(source.this, exp.Func) else []
        names = (step for name in (source.name, *paths) for step in re.split("[/.]", name.lower()))
        steps = (re.sub(r"[-_]?[0-9]*\*$", "", step) for step in names)
        if not (table := next((self.tables[step] for step in steps if step in self.tables), None)):
            return None
        schemas = self.schemas | set(table.physical_name.lower().split(".")[-2:-1])
        return None if source.db and schemas and source.db.lower() not in schemas else table


def _own(select: Any, kind: type) -> Iterator[Any]:
    """Not those of its subqueries, but those of its UNNEST, FLATTEN and LATERAL VIEW."""
    inside = select.walk(prune=lambda node: node is not select and isinstance(node, exp.Select))
    return (node for node in inside if isinstance(node, kind))


def _parts(column: Any) -> Parts:
    return tuple(part.name.lower() for part in column.parts)
