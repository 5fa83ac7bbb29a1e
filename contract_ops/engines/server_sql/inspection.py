"""Confine a SQL rule that will run on a server to one SELECT, over its contract's objects, with listed functions.

The server gets the author's own tokens, and never SQL that sqlglot has generated, which may mean something else. For
the server to read them as they were inspected, comments are dropped, quotes must end where both sqlglot and `tokens`
say that they do, and no name of a table is passed on: each object's is replaced by a subquery, and each common table
expression is renamed.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import accumulate

import sqlglot
from sqlglot import exp

from contract_ops.common.formatting import quote_value, truncate
from contract_ops.contracts.model import Table
from contract_ops.contracts.variables import SQL_PLACEHOLDER, substitute_variables
from contract_ops.engines.duckdb.sandbox import RejectedSqlError, require_nameable_field
from contract_ops.engines.server_sql.dialects import USE_DUCKDB, Dialect
from contract_ops.engines.server_sql.functions import (
    CLOCK_BY_DEFAULT,
    CLOCK_CALLS,
    CLOCK_WORDS,
    FUNCTIONS,
    SQLITE_TIME_FUNCTIONS,
)
from contract_ops.engines.server_sql.tokens import Token, fill_placeholders, tokenize
from contract_ops.rules.rule import Rule

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it would log the text of what is refused

_NOT_ONE_SELECT = "a contract's SQL must be a single SELECT, which changes and locks nothing"
_ONLY_OBJECTS = "a contract's SQL reads only that contract's objects"
_OPERATOR_CHARACTERS = frozenset("()[],.+-*/%<>=!~^&|:")
_JSON_OPERATOR_CHARACTERS = frozenset("@#?")  # in PostgreSQL; elsewhere they begin variables, comments and parameters
# The words that may come before a bracket and are no functions.
_KEYWORDS = frozenset(
    """all and any as between by case cube distinct div else escape except exists filter from group having ilike in
    intersect interval is join lateral like limit materialized not offset on or over qualify regexp rlike rollup select
    sets some then to union using values when where xor zone""".split()
)
_SIZED_TYPES = re.compile("(big)?numeric|number|dec(imal)?|float|n?(var)?char|character|varying|(date)?time(stamp)?")
_REFUSED_PHRASES = re.compile(
    r"(?<!\S)(table|into|procedure|nextval|currval|value for|: =|(current|session|system)_(user|role))(?!\S)"
)
_REFUSED_NODES = (exp.DML, exp.DDL, exp.Command, exp.Into, exp.Lock, exp.Hint, exp.Describe, exp.Set)
_PARTS_OF_A_TABLE = {"this", "alias", "joins"}


@dataclass(frozen=True)
class InspectedQuery:
    """A query that may be sent. Each mapping is by the index of a token, which is replaced when it is."""

    dialect: Dialect
    tokens: Sequence[Token]
    tree: exp.Expr
    objects: Mapping[int, Table]
    renamed: Mapping[int, str]  # the common table expressions, where they are defined and where they are read
    unaliased: frozenset[int]  # those of the above that are read without an alias, and so keep their name as one
    clocks: Mapping[int, str]  # the attribute of the dialect that makes the literal

    @property
    def tables(self) -> list[Table]:
        """The objects that the query reads."""
        return list(dict.fromkeys(self.objects.values()))

    @property
    def names(self) -> set[str]:
        """The query's names of columns, tables and aliases, in lower case."""
        return {identifier.name.lower() for identifier in self.tree.find_all(exp.Identifier)}

    @property
    def row_names(self) -> set[str]:
        """The names and aliases of what the query selects from. In place of a column, each gives a whole row."""
        return {node.name.lower() for node in self.tree.find_all(exp.Table, exp.TableAlias)}

    @property
    def reads_unnamed_columns(self) -> bool:
        """Whether the query may depend on a column that it does not name."""
        has_star = any(not isinstance(star.parent, exp.Count) for star in self.tree.find_all(exp.Star))
        has_row = any(column.name.lower() in self.row_names for column in self.tree.find_all(exp.Column))
        is_natural = any(join.method for join in self.tree.find_all(exp.Join))
        has_column_list = any(table.alias_column_names for table in self.tree.find_all(exp.Table))
        return has_star or has_row or is_natural or has_column_list

    def to_sql(self, rows: Mapping[Table, str], now: datetime) -> str:
        """Return what to send, given a subquery for each object, and the time that `now()` stands for."""
        moment = now.astimezone(UTC).replace(tzinfo=None)
        texts = [token.text for token in self.tokens]
        for index, replacement in {**self.renamed, **{at: rows[table] for at, table in self.objects.items()}}.items():
            texts[index] = f" {replacement} AS {texts[index]}" if index in self.unaliased else f" {replacement} "
        for index, kind in self.clocks.items():
            literal = getattr(self.dialect, kind).format(moment.date() if kind == "date" else moment)
            texts[index] = f"({literal})"
        return "".join(texts)


def expand_query(rule: Rule, dialect: Dialect) -> str:
    """Return a SQL rule's text with its placeholders and variables filled in. Raises RejectedSqlError."""
    assert rule.table
    text = rule.argument["query"]
    if any(not placeholder["table"] for placeholder in SQL_PLACEHOLDER.finditer(text)):
        require_nameable_field(rule)
    try:
        return substitute_variables(fill_placeholders(text, rule.table, rule.field_path, dialect), os.environ)
    except ValueError as error:
        raise RejectedSqlError(str(error)) from None


def inspect_query(sql: str, tables: Sequence[Table], dialect: Dialect) -> InspectedQuery:
    """Return a query that may be sent to a server. Raises RejectedSqlError with the cause and the remedy."""
    tokens = _read_tokens(sql, dialect)
    tokens, clocks = _find_clocks(_add_default_clocks(tokens, dialect), dialect)
    tree = _parse(tokens, dialect)
    for node in tree.walk():
        _check_node(node, dialect)
    starts = accumulate((len(token.text) for token in tokens), initial=0)
    index_by_start = {start: index for index, start in enumerate(starts)}

    def index_of(identifier: exp.Expr) -> int:
        index = index_by_start.get(identifier.meta.get("start", -1))
        if index is None or tokens[index].name != identifier.name:
            raise RejectedSqlError(f"the name {quote_value(identifier.name)} is unclear; put it in quotes")
        return index

    column_lists = [alias.this for alias in tree.find_all(exp.TableAlias) if alias.this and alias.columns]
    _check_calls(tokens, set(map(index_of, column_lists)), dialect)
    new_names = {id(cte): f"contract_ops_cte{number}" for number, cte in enumerate(tree.find_all(exp.CTE))}
    renamed = {index_of(cte.args["alias"].this): new_names[id(cte)] for cte in tree.find_all(exp.CTE)}
    objects = {}
    for reference in tree.find_all(exp.Table):
        if cte := _find_cte(reference):
            renamed[index_of(reference.this)] = new_names[id(cte)]
        else:
            objects[index_of(reference.this)] = _find_object(reference.name, tables)
    unaliased = frozenset(index_of(reference.this) for reference in tree.find_all(exp.Table) if not reference.alias)
    return InspectedQuery(dialect, tokens, tree, objects, renamed, unaliased, clocks)


def _read_tokens(sql: str, dialect: Dialect) -> list[Token]:
    """Return the tokens to send, with no comment, no final semicolon, and one kind of quotes around names."""
    tokens: list[Token] = []
    for token in tokenize(sql, dialect):
        previous = tokens[-1] if tokens else Token("space", " ")
        if token.kind == "quoted":
            token = Token("quoted", dialect.quote(token.name))
        if token.text == "(" and tokens[1:] and previous.kind == "space" and tokens[-2].kind == "word":
            tokens.pop()  # MySQL takes `count (x)` for a call of a user's function
        elif previous.text + token.text in ("--", "//"):
            tokens.append(Token("space", " "))
        if not token.kind == previous.kind == "space":
            tokens.append(token)
    while tokens and tokens[-1].text in (" ", ";"):
        tokens.pop()
    for token in tokens:
        _check_token(token, dialect)
    words = " ".join(
        token.text.lower() if token.kind in ("word", "symbol") else "'" for token in _without_space(tokens)
    )
    if phrase := _REFUSED_PHRASES.search(words):
        spelled = phrase[0].upper().replace(": ", ":")
        raise RejectedSqlError(f"{spelled} is not allowed: {_NOT_ONE_SELECT}; if that is a name, put it in quotes")
    return tokens


def _check_token(token: Token, dialect: Dialect) -> None:
    """Raise RejectedSqlError for a token that does more than a SELECT may, or that servers read in several ways."""
    if token.kind == "directive":
        raise RejectedSqlError("a comment that the server would act on, as /*! */ or /*+ */, is not allowed; remove it")
    if "\0" in token.text or ("${" in token.text and dialect.sqlglot_name == "databricks"):
        raise RejectedSqlError("a text holds a null character, or a variable of the server's; remove it")
    is_json_operator = token.text in _JSON_OPERATOR_CHARACTERS and dialect.sqlglot_name == "postgres"
    if token.kind != "symbol" or token.text in _OPERATOR_CHARACTERS or is_json_operator:
        return
    if token.text == ";":
        raise RejectedSqlError(_NOT_ONE_SELECT)
    if token.text in ("'", '"', "`", "/*"):
        raise RejectedSqlError(f"{dialect.name} has no such quotes or comment as {token.text} begins here; correct it")
    raise RejectedSqlError(
        f"{quote_value(token.text)} is not allowed outside quotes, as a contract's SQL has none of the server's "
        "variables or parameters; write a text in single quotes, and a variable as ${NAME}"
    )


def _without_space(tokens: Sequence[Token]) -> list[Token]:
    """Return the tokens that are not white space."""
    return [token for token in tokens if token.kind != "space"]


def _add_default_clocks(tokens: Sequence[Token], dialect: Dialect) -> list[Token]:
    """Return the tokens with `CURRENT_TIMESTAMP` in each call that lacks its time, and so would read the clock."""
    kept: list[Token] = []
    for token in tokens:
        if token.text == ")":
            last = [each.text.lower() if each.kind != "literal" else "'" for each in _without_space(kept[-6:])]
            if last[-2:] in ([name, "("] for name in CLOCK_BY_DEFAULT.get(dialect.sqlglot_name, ())):
                kept.append(Token("word", "CURRENT_TIMESTAMP"))
            elif last[-3:] == ["strftime", "(", "'"] and dialect.sqlglot_name == "sqlite":
                kept += [Token("symbol", ","), Token("word", "CURRENT_TIMESTAMP")]
        kept.append(token)
    return kept


def _find_clocks(tokens: Sequence[Token], dialect: Dialect) -> tuple[list[Token], dict[int, str]]:
    """Return the tokens with one in place of each reading of the clock, and the kind of time at each such index."""
    kept: list[Token] = []
    clocks = {}
    callers: list[str] = []  # the word before each bracket that is open
    index = 0
    while index < len(tokens):
        text, before = tokens[index].text.lower(), kept[-1].text.lower() if kept else ""
        following = "".join(token.text for token in tokens[index + 1 : index + 6])
        brackets = re.match(r"\( ?\d? ?\)", following)  # which may hold a precision
        kind = CLOCK_WORDS.get(text) or (CLOCK_CALLS.get(text) if brackets else None)
        if text == "'now'" and dialect.sqlglot_name == "sqlite" and callers and callers[-1] in SQLITE_TIME_FUNCTIONS:
            kind = "instant"
        if kind and before != "." and (brackets or not following.startswith("(")):
            clocks[len(kept)] = kind
            kept.append(Token("word", "CURRENT_DATE" if kind == "date" else "CURRENT_TIMESTAMP"))
            kept.append(Token("space", " "))
            index += 1 + (len(brackets[0]) if brackets else 0)  # each of its characters is a token
            continue
        callers = [*callers, before] if text == "(" else callers[:-1] if text == ")" else callers
        kept.append(tokens[index])
        index += 1
    return kept, clocks


def _parse(tokens: Sequence[Token], dialect: Dialect) -> exp.Expr:
    """Return the syntax tree of one query. Raises RejectedSqlError."""
    sql = "".join(token.text for token in tokens)
    try:
        tree = sqlglot.parse_one(sql, read=dialect.sqlglot_name)
        parsed_tokens = sqlglot.tokenize(sql, read=dialect.sqlglot_name)
    except RecursionError:
        raise RejectedSqlError("the SQL nests too deeply; simplify it") from None
    except Exception as error:  # sqlglot's builders of functions raise all sorts on wrong arguments
        near = next((problem["highlight"] for problem in getattr(error, "errors", ())), None)
        place = f" near {quote_value(near)}" if near else ""
        remedy = f"correct it, or if it is written for DuckDB, {USE_DUCKDB}"
        raise RejectedSqlError(f"the SQL cannot be read in {dialect.name}'s dialect{place}; {remedy}") from None
    if not isinstance(tree, exp.Query) or _without_space(tokens)[0].text.lower() not in ("select", "with", "("):
        raise RejectedSqlError(_NOT_ONE_SELECT)
    ends = accumulate(len(token.text) for token in tokens)
    quote_ends = {end - 1 for token, end in zip(tokens, ends, strict=True) if token.kind in ("literal", "quoted")}
    parsed_quote_ends = {token.end for token in parsed_tokens if sql[token.end] in "'\"`"}
    if quote_ends != parsed_quote_ends or any(token.comments for token in parsed_tokens):
        raise RejectedSqlError("it is unclear where a text or a quoted name ends; write it with plain quotes")
    return tree


def _check_node(node: exp.Expr, dialect: Dialect) -> None:
    """Raise RejectedSqlError if a node, without its children, is not allowed."""
    if isinstance(node, _REFUSED_NODES):
        raise RejectedSqlError(_NOT_ONE_SELECT)
    if isinstance(node, exp.Table):
        _check_table(node, dialect)
    elif isinstance(node, exp.Unnest) or (isinstance(node, exp.Lateral) and not isinstance(node.this, exp.Subquery)):
        raise RejectedSqlError(f"a table function is not allowed: {_ONLY_OBJECTS}; to use UNNEST, {USE_DUCKDB}")
    elif isinstance(node, exp.In) and node.args.get("field"):  # SQLite takes a table there
        raise RejectedSqlError("IN needs a list or a subquery; put it in brackets")
    elif isinstance(node, exp.Anonymous):
        _check_function(node.name, dialect)
    elif dialect.sqlglot_name == "postgres" and _may_call_without_brackets(node):
        raise RejectedSqlError(
            f"{quote_value(node.sql('postgres'))} is not allowed, as PostgreSQL may call any function for it; "
            "use built-in types, and to_char() or -> to take a value apart"
        )


def _may_call_without_brackets(node: exp.Expr) -> bool:
    """Return whether a node is PostgreSQL's `(argument).function`, or a cast that reads the catalog or is a user's."""
    is_user_type = isinstance(node, exp.DataType) and node.this == exp.DataType.Type.USERDEFINED
    return is_user_type or isinstance(node, exp.Dot | exp.ObjectIdentifier)


def _check_table(reference: exp.Table, dialect: Dialect) -> None:
    """Raise RejectedSqlError unless what follows FROM or JOIN is a bare name, with or without an alias."""
    if not isinstance(reference.this, exp.Identifier):
        raise RejectedSqlError(f"a table function is not allowed: {_ONLY_OBJECTS}")
    if reference.db:
        raise _not_an_object(".".join(part.name for part in reference.parts))
    if any(value for key, value in reference.args.items() if key not in _PARTS_OF_A_TABLE):
        written = quote_value(reference.sql(dialect.sqlglot_name))
        raise RejectedSqlError(f"{written} is not allowed; an object may have an alias, and no other clause")


def _check_calls(tokens: Sequence[Token], column_lists: set[int], dialect: Dialect) -> None:
    """Raise RejectedSqlError if a name before a bracket may be that of a function which is not listed.

    This goes by the tokens, as sqlglot's tree has one node for several functions. `column_lists` are the indexes of
    the aliases that a list of columns follows.
    """
    indexes = [index for index, token in enumerate(tokens) if token.kind != "space"]
    texts = ["", *(tokens[index].text.lower() for index in indexes), "", ""]
    for position, index in enumerate(indexes):
        before, word, after, argument = texts[position : position + 4]
        if after != "(" or tokens[index].kind not in ("word", "quoted") or index in column_lists:
            continue
        if before == "." or tokens[index].kind == "quoted":
            problem = f"{truncate(tokens[index].name)}() is not allowed with a qualifier or in quotes"
            raise RejectedSqlError(f"{problem}, as it may be a user's function; call a built-in one by its bare name")
        if word not in _KEYWORDS and not (_SIZED_TYPES.fullmatch(word) and argument.isdigit()):
            _check_function(word, dialect)


def _check_function(name: str, dialect: Dialect) -> None:
    """Raise RejectedSqlError unless a function is listed for a dialect."""
    if name.lower() not in FUNCTIONS[dialect.sqlglot_name]:
        raise RejectedSqlError(
            f"{truncate(name)}() is not among the functions that a contract's SQL may call on {dialect.name}; "
            f"use another, compute it in a view, or {USE_DUCKDB}"
        )


def _find_cte(reference: exp.Table) -> exp.CTE | None:
    """Return the common table expression that a name stands for, if it stands for one."""
    return next((cte for cte in _list_visible_ctes(reference) if cte.alias.lower() == reference.name.lower()), None)


def _list_visible_ctes(node: exp.Expr) -> Iterator[exp.CTE]:
    """Yield the common table expressions that a node can read, the nearest first."""
    while parent := node.parent:
        if isinstance(parent, exp.With):
            yield from parent.expressions if parent.recursive else parent.expressions[: node.index]
        elif isinstance(parent, exp.Query) and not isinstance(node, exp.With):
            yield from parent.ctes
        node = parent


def _find_object(name: str, tables: Sequence[Table]) -> Table:
    """Return the object that has a name, or else the only one that has it in another case."""
    for matches in (
        [table for table in tables if name == table.name],
        [table for table in tables if name == table.physical_name],
        [table for table in tables if name.lower() in (table.name.lower(), table.physical_name.lower())],
    ):
        if len(matches) == 1:
            return matches[0]
    raise _not_an_object(name)


def _not_an_object(name: str) -> RejectedSqlError:
    """Return the error for a table that is none of the contract's."""
    return RejectedSqlError(
        f"{quote_value(name)} is not an object of this contract; write {{object}}, or an object's name"
    )
