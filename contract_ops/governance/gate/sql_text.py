"""Read the SQL of a condition or a query as tokens, to compare it and to see what it names. Nothing is run."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from contract_ops.common.sql_comments import find_comment_end
from contract_ops.contracts.model import Contract, FieldPath, Table, iter_field_paths
from contract_ops.contracts.variables import SQL_PLACEHOLDER
from contract_ops.engines.server_sql import tokens as server_tokens
from contract_ops.engines.server_sql.dialects import Dialect, main_dialect

# The argument that holds the SQL about the rule's own object, by the kind of rule.
SQL_ARGUMENTS = {"condition": "expression", "sql": "query", "metric": "expression", "reconcile": "expression"}

_TOKEN = re.compile(
    r"""(?P<space>\s+|--[^\r\n]*)
    |(?P<comment>/\*)
    |(?P<literal>[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|(?P<tag>\$\w*\$).*?(?P=tag)|\$\{[^}]*\})
    |"(?P<quoted>(?:[^"]|"")*)"
    |(?P<word>\w+)
    |(?P<symbol>->>?|(?:[<>=!~*%^&|@:]|/(?!\*))+|.)""",
    re.VERBOSE | re.DOTALL,
)
_SYMBOL = re.compile(r"->>?|[<>=!~*%^&|@:/]+|.")
_POSITION_IN_TREE = re.compile(r'"query_location\w*":\d+')
_GROUPING_PARENTHESIS = re.compile(r"(?<!\w)\(|\b(?:and|or|not|where)\(", re.IGNORECASE)
_NAME_KINDS = ("word", "quoted")
_BEFORE_A_TYPE_OR_ALIAS = ("as", "::")
_BEFORE_ALL_COLUMNS = ("select", "distinct", ",", ".")  # where `*` is neither a product nor the one of count(*)
_COMPARES_ROWS = ("distinct", "union", "except", "intersect", "all")


class Token(NamedTuple):
    """A word, a quoted name, a literal or a symbol. Words and names are in lower case, as DuckDB ignores theirs."""

    kind: str
    text: str


@dataclass(frozen=True)
class SqlText:
    """Some SQL without layout, comments, needless parentheses and the case of words. Equal ones mean the same."""

    tokens: tuple[Token, ...]

    @classmethod
    def parse(cls, sql: str, table: Table, field_path: FieldPath) -> SqlText:
        """Read the SQL of a rule on an object or a field, which `{object}` and `{property}` stand for."""

        def fill(placeholder: re.Match[str]) -> str:
            names = [table.name] if placeholder["table"] else [field.name for field in field_path]
            return ".".join('"' + name.replace('"', '""') + '"' for name in names)

        tokens = tuple(token for _, token in _tokenize(_drop_needless_parentheses(SQL_PLACEHOLDER.sub(fill, sql))))
        return cls(tokens[:-1] if tokens[-1:] == (Token("symbol", ";"),) else tokens)

    @classmethod
    def parse_for_server(cls, sql: str, table: Table, field_path: FieldPath, dialect: Dialect) -> SqlText:
        """Read a query in a server's dialect, whose quotes and comments are its own. All its parentheses are kept."""
        tokens: list[Token] = []
        filled = server_tokens.fill_placeholders(sql, table, field_path, dialect)
        for kind, run in groupby(server_tokens.tokenize(filled, dialect), lambda token: token.kind):
            if kind == "symbol":  # which come one character at a time
                tokens += (Token(kind, symbol) for symbol in _SYMBOL.findall("".join(token.text for token in run)))
            elif kind != "space":
                tokens += (Token(kind, token.name.lower() if kind in _NAME_KINDS else token.text) for token in run)
        return cls(tuple(tokens[:-1] if tokens[-1:] == [Token("symbol", ";")] else tokens))

    @property
    def names(self) -> set[str]:
        """The words that may be names of objects or fields."""
        return {token.text for index, token in enumerate(self.tokens) if self._may_be_name(index)}

    @property
    def depends_on_all_columns(self) -> bool:
        """Whether another column could change the result, as it can with `DISTINCT *` or `COLUMNS(...)`."""
        neighbours = {(self._text_at(index - 1), token.text) for index, token in enumerate(self.tokens)}
        selects_all = any((before, "*") in neighbours for before in _BEFORE_ALL_COLUMNS)
        compares_rows = any(token.text in _COMPARES_ROWS for token in self.tokens)
        return (selects_all and compares_rows) or ("columns", "(") in neighbours

    def names_table(self, table: Table) -> bool:
        """Return whether the SQL holds either of an object's names."""
        return bool({table.name.lower(), table.physical_name.lower()} & self.names)

    def find_fields(self, table: Table) -> list[FieldPath]:
        """Return the fields of an object that the SQL names. For `address.zip`, that is the member alone."""
        names = self.names
        named = [
            field_path
            for field_path in iter_field_paths(table.fields)
            if all(field.name.lower() in names or field.column.lower() in names for field in field_path)
        ]
        parents = {field_path[:-1] for field_path in named}
        return [field_path for field_path in named if field_path not in parents]

    def rename(self, new_names: Mapping[str, str]) -> SqlText:
        """Return the SQL with other names. Both the old and the new ones are given in lower case."""
        return SqlText(
            tuple(
                Token(token.kind, new_names.get(token.text, token.text)) if self._may_be_name(index) else token
                for index, token in enumerate(self.tokens)
            )
        )

    def _may_be_name(self, index: int) -> bool:
        """Return whether a token is a word or a quoted name, and not a function, a type or a new alias."""
        is_called = self._text_at(index + 1) == "("
        is_type_or_alias = self._text_at(index - 1) in _BEFORE_A_TYPE_OR_ALIAS
        return self.tokens[index].kind in _NAME_KINDS and not is_called and not is_type_or_alias

    def _text_at(self, index: int) -> str:
        """Return a token's text, or nothing beyond either end."""
        return self.tokens[index].text if 0 <= index < len(self.tokens) else ""


def find_sql(
    contract: Contract, kind: str, arguments: Mapping[str, Any], table: Table, field_path: FieldPath
) -> SqlText | None:
    """Return the SQL among a quality rule's arguments, or None for a rule of a kind that has none."""
    sql = arguments.get(SQL_ARGUMENTS.get(kind, ""))
    if sql is None:
        return None
    dialect = main_dialect(contract) if kind == "sql" else None
    if dialect:
        return SqlText.parse_for_server(sql, table, field_path, dialect)
    return SqlText.parse(sql, table, field_path)


@lru_cache(maxsize=1024)
def _drop_needless_parentheses(sql: str) -> str:
    """Return a query or a condition with spaces for each pair of parentheses that DuckDB's parser makes nothing of."""
    if not _GROUPING_PARENTHESIS.search(sql):
        return sql
    import duckdb  # slow to import, and most comparisons do without it

    with duckdb.connect(config={"threads": 1}) as connection:

        def parse(text: str) -> str | None:
            tree = connection.execute("SELECT json_serialize_sql(?)", [text]).fetchall()[0][0]
            return _POSITION_IN_TREE.sub("", tree) if tree.startswith('{"error":false') else None

        prefix = "" if parse(sql) else "SELECT "
        tree = parse(prefix + sql)
        for start, end in list(_pair_parentheses(sql)) if tree else ():
            without = f"{sql[:start]} {sql[start + 1 : end]} {sql[end + 1 :]}"
            if parse(prefix + without) == tree:
                sql = without
    return sql


def _pair_parentheses(sql: str) -> Iterator[tuple[int, int]]:
    """Yield the positions of each opening parenthesis and of the one that closes it."""
    starts = []
    for position, token in _tokenize(sql):
        if token == Token("symbol", "("):
            starts.append(position)
        elif token == Token("symbol", ")") and starts:
            yield starts.pop(), position


def _tokenize(sql: str) -> Iterator[tuple[int, Token]]:
    """Yield the tokens of some SQL in DuckDB's dialect with their positions, without white space and comments."""
    position = 0
    while match := _TOKEN.match(sql, position):
        position = match.end()
        kind = str(match.lastgroup)
        if kind == "comment":
            end = find_comment_end(sql, position)
            if end is None:
                yield match.start(), Token("symbol", match[0])  # DuckDB refuses this, so no valid SQL may equal it
                return
            position = end
        elif kind in _NAME_KINDS:
            yield match.start(), Token(kind, match[kind].replace('""', '"').lower())
        elif kind != "space":
            yield match.start(), Token(kind, match[0])
