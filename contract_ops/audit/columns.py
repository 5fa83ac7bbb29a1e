"""Which fields of a contract a query reads, through aliases, CTEs, subqueries and stars."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.optimizer.scope import Scope, traverse_scope

from contract_ops.contracts.model import Contract, Table, chains
from contract_ops.errors import ContractOpsError
from contract_ops.phrases import quoted, suggestion

Name = tuple[str, str]  # an object, and a field's path
Parts = tuple[str, ...]  # of a column's name, in lower case: a table, the column and its members, as far as given

_DECIDING = (exp.Where, exp.Join, exp.Group, exp.Having, exp.Qualify)
_DEEPEST = 60  # scopes; a recursive CTE leads back to itself

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # what it cannot parse is counted and shown instead


@dataclass
class Reading:
    read: set[Name] = field(default_factory=set)
    critical: set[Name] = field(default_factory=set)  # in a join, a filter or a grouping
    maybe: set[Name] = field(default_factory=set)  # mentioned by what could not be understood
    understood: bool = True


def check_dialect(dialect: str | None) -> None:
    known = [each.value for each in sqlglot.Dialects if each.value]
    if dialect and dialect not in known:
        raise ContractOpsError(f"unknown dialect {quoted(dialect)}; {suggestion(dialect, known)}")


def readings(contracts: Sequence[Contract], texts: Mapping[str, str], dialect: str | None) -> list[dict[str, Reading]]:
    """For each contract, what each of these queries reads. Each is parsed once, and its tree is not kept."""
    resolvers = [Resolver(contract) for contract in contracts]
    found: list[dict[str, Reading]] = [{} for _ in contracts]
    for key, text in texts.items():
        statements, lowered = parsed(text, dialect), text.lower()
        for resolver, own in zip(resolvers, found, strict=True):
            if statements is None or any(name in lowered for name in resolver.tables):
                own[key] = resolver.reading(text, statements)
    return found


def parsed(text: str, dialect: str | None) -> list[Any] | None:
    try:
        return [each for each in sqlglot.parse(text, read=dialect) if each]
    except (sqlglot.errors.SqlglotError, RecursionError):
        return None


class Resolver:
    def __init__(self, contract: Contract) -> None:
        self.contract = contract
        self.tables = {
            name.lower().rpartition(".")[2]: t for t in contract.tables for name in (t.name, t.physical_name)
        }
        self.schemas = {
            str(s.settings[key]).lower() for s in contract.servers for key in ("schema", "dataset") if key in s.settings
        }

    def reading(self, text: str, statements: list[Any] | None) -> Reading:
        found = Reading()
        try:
            for statement in statements or ():
                self._read(statement, found)
        except (sqlglot.errors.SqlglotError, RecursionError):
            found.understood = False
        if statements is None or not found.understood:
            words = set(re.findall(r"\w+", text.lower()))
            for table in self.contract.tables:
                star = "*" in text and words & {table.name.lower(), table.physical_name.lower()}
                named = (
                    c
                    for c in chains(table.fields)
                    if star or any(set(re.findall(r"\w+", n.lower())) <= words for n in (c[-1].name, c[-1].column) if n)
                )
                found.maybe |= {(table.name, chain[-1].path) for chain in named}
            found.understood = False
        return found

    def _read(self, statement: Any, found: Reading) -> None:
        scopes = traverse_scope(statement)
        seen = {id(table) for scope in scopes if isinstance(scope.expression, exp.Query) for table in scope.tables}
        target = statement.this.this if isinstance(statement.this, exp.Schema) else statement.this
        strays = any(self._ours(t) and id(t) not in seen and t is not target for t in statement.find_all(exp.Table))
        if strays or not isinstance(
            statement,
            exp.Query | exp.DML | exp.DDL | exp.Drop | exp.Set | exp.Use | exp.Transaction | exp.Commit | exp.Semicolon,
        ):
            found.understood = False
        for scope in (each for each in scopes if isinstance(each.expression, exp.Select)):
            for parts, decides in self._mentions(scope):
                names = set(self._resolve(scope, parts, 0))
                found.read |= names
                found.critical |= names if decides else set()
        for scope in (
            each for each in scopes if each.parent is None or not isinstance(each.parent.expression, exp.Query)
        ):
            found.read |= set(self._output(scope, None, 0))

    def _mentions(self, scope: Scope) -> Iterator[tuple[Parts, bool]]:
        select: Any = scope.expression
        for column in (each for each in scope.find_all(exp.Column) if not each.is_star):
            clause = column.find_ancestor(*_DECIDING, exp.Exists, exp.CTE, exp.From)
            joined = isinstance(clause, exp.Join) and any(each is column for each in clause.this.find_all(exp.Column))
            if not column.find_ancestor(exp.Star):
                yield _parts(column), isinstance(clause, _DECIDING) and not joined
        for join in select.args.get("joins") or ():
            yield from (((each.name.lower(),), True) for each in join.args.get("using") or ())
        if group := select.args.get("group"):
            numbers = {int(each.name) for each in group.expressions if each.is_int}
            for number, shown in enumerate(select.expressions, 1):
                if number in numbers or (group.args.get("all") and not shown.find(exp.AggFunc)):
                    yield from ((_parts(column), True) for column in shown.find_all(exp.Column))

    def _resolve(self, scope: Scope, parts: Parts, depth: int, aliases: bool = True) -> Iterator[Name]:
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

    def _in(self, source: Any, parts: Parts | None, depth: int) -> list[Name]:
        """What a column of a table or a subquery comes from; with no column, what all of them do."""
        if isinstance(source, Scope):
            return list(self._output(source, parts, depth + 1)) if depth < _DEEPEST else []
        if not (table := self._ours(source)):
            return []
        found = []
        for chain in chains(table.fields):
            named = [each for each in chain if each.name]
            if all(
                part in (each.name.lower(), each.column.lower()) for part, each in zip(parts or (), named, strict=False)
            ):
                found.append((table.name, chain[-1].path))
        return found

    def _output(self, scope: Scope, parts: Parts | None, depth: int, position: int | None = None) -> Iterator[Name]:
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

    def _star(self, scope: Scope, shown: Any, parts: Parts | None, depth: int) -> Iterator[Name]:
        star, only = (shown.this, shown.table.lower()) if isinstance(shown, exp.Column) else (shown, None)
        excepted = [(each.name.lower(),) for each in star.args.get("except_") or star.args.get("except") or ()]
        for name, (_, source) in scope.selected_sources.items():
            if only in (None, name.lower()):
                left_out = {each for column in excepted for each in self._in(source, column, depth)}
                yield from (each for each in self._in(source, parts, depth) if each not in left_out)

    def _ours(self, source: Any) -> Table | None:
        if not isinstance(source, exp.Table) or (source.db and self.schemas and source.db.lower() not in self.schemas):
            return None
        return self.tables.get(source.name.lower())


def _parts(column: Any) -> Parts:
    return tuple(part.name.lower() for part in column.parts)
