"""Divide SQL in a server's dialect into tokens, and fill in a rule's placeholders."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from contract_ops.common.sql_comments import find_comment_end
from contract_ops.contracts.model import FieldPath, Table
from contract_ops.contracts.variables import SQL_PLACEHOLDER
from contract_ops.engines.server_sql.dialects import Dialect

_PLACEHOLDER = re.compile(rf"(?P<backtick>`?){SQL_PLACEHOLDER.pattern}(?P=backtick)")


class Token(NamedTuple):
    """A `word`, a `quoted` name, a `literal` text, a `symbol`, a `directive` in a comment, or `space`."""

    kind: str
    text: str

    @property
    def name(self) -> str:
        """The text, without the quotes of a name."""
        if self.kind != "quoted":
            return self.text
        closing = self.text[-1]
        return self.text[1:-1].replace(closing * 2, closing)


def fill_placeholders(sql: str, table: Table, field_path: FieldPath, dialect: Dialect) -> str:
    """Return SQL with quoted names for `{object}`, `{property}` and their synonyms."""

    def fill(placeholder: re.Match[str]) -> str:
        names = [table.name] if placeholder["table"] else [field.name for field in field_path]
        return ".".join(map(dialect.quote, names))

    return _PLACEHOLDER.sub(fill, sql)


def tokenize(sql: str, dialect: Dialect) -> Iterator[Token]:
    """Yield the tokens of some SQL. A comment is a space, and a quote or comment that is never closed is a symbol."""
    position = 0
    while match := _token_pattern(dialect).match(sql, position):
        kind, position = str(match.lastgroup), match.end()
        if kind != "comment":
            yield Token(kind, " " if kind == "space" else match[0])
        elif (end := find_comment_end(sql, position, dialect.nests_comments)) is None:
            yield Token("symbol", match[0])
        else:
            comment, position = sql[match.start() : end], end
            yield Token("directive", comment) if re.match(r"/\*(M?!|\+)", comment) else Token("space", " ")


@cache
def _token_pattern(dialect: Dialect) -> re.Pattern[str]:
    """Return the pattern of one token, in a group that is named after its kind."""
    return re.compile(
        rf"(?P<space>\s+|(?:{dialect.line_comment_pattern})[^\r\n]*)|(?P<comment>/\*)"
        rf"|(?P<literal>{dialect.text_pattern})|(?P<quoted>{dialect.name_pattern})|(?P<word>\w+)|(?P<symbol>.)",
        re.DOTALL,
    )
