"""Find the DDL that a statement holds in strings, to run it as dynamic SQL."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from contract_ops.contracts.interop.sql.dialects import MYSQL_FAMILY, TSQL_FAMILY
from contract_ops.contracts.interop.sql.lexer import lexer_for
from contract_ops.contracts.interop.sql.statements import Certainty, Statement, defines_routine, read_heading
from contract_ops.contracts.interop.sql.tokens import UNKNOWN, Cursor, Kind, Token, flatten, nest

_VARIABLE = re.compile(r"\$[{(]")
_FORMAT_SPECIFIER = re.compile(r"%(?:\d+\$)?[IsL]|\?")
_DDL_START = re.compile(
    r"(?i)\b(?:(?:alter|create|drop|rename)\s+(?:(?!alter|create|drop)\w+\s+){0,3}?table"
    r"|(?:alter|drop)\s+(?:domain|schema|type)|drop\s+index|create\s+unique|(?:exec\w*\s+)?sp_rename)\b"
)
_SQL_TEXT = re.compile(r"(?i)\s*(?:[a-z]+\s+[^\s,]|(?:alter|create|drop|exec|insert|select|update)\s)")


def find_dynamic_ddl(tokens: Sequence[Token], dialect: str) -> Iterator[Sequence[Token]]:
    """Yield each statement about tables in a statement's strings, with `UNKNOWN` for what is joined to them."""
    text = _FORMAT_SPECIFIER.sub(UNKNOWN, _join_strings(tokens))
    if not _DDL_START.search(text):
        return
    lexer = lexer_for(dialect)
    if defines_routine(read_heading(lexer.read_all(text))):
        return
    for part in text.split(";"):
        starts = [match.start() for match in _DDL_START.finditer(part)]
        for start, end in pairwise([*starts, len(part)]):
            yield nest(lexer.read_all(part[start:end]))


def holds_sql_text(tokens: Sequence[Token]) -> bool:
    """Return whether one of a statement's strings starts as a statement does."""
    return any(token.kind is Kind.STRING and _SQL_TEXT.match(token.value) for token in flatten(tokens))


def runs_text(statement: Statement, dialect: str) -> bool:
    """Return whether a statement runs text as SQL, as `EXEC (@sql)` and `PREPARE s FROM @sql` do."""
    cursor = Cursor(statement.tokens)
    if cursor.accept("PREPARE"):
        return cursor.peek(1).word == "FROM"
    is_plpgsql = statement.certainty is not Certainty.CERTAIN and dialect not in (*MYSQL_FAMILY, *TSQL_FAMILY)
    if cursor.at("EXEC (", "EXECUTE (", "EXECUTE IMMEDIATE") or (is_plpgsql and cursor.at("EXECUTE")):
        return True
    return bool(cursor.seek("SP_EXECUTESQL"))


def known_prefix(name: str) -> str | None:
    """Return what comes before the first variable in a name, or None if it has no variable."""
    variable = _VARIABLE.search(name)
    return name[: variable.start()] if variable else None


def _join_strings(tokens: Sequence[Token]) -> str:
    """Return the values of the strings among tokens, with `UNKNOWN` for whatever else is joined to them."""
    text = ""
    for token in flatten(tokens):
        if token.kind is Kind.STRING:
            text += token.value
        elif token.word == ",":
            text += f"{UNKNOWN} "
        elif token.kind in (Kind.WORD, Kind.QUOTED) and text and not text.endswith(UNKNOWN):
            text += UNKNOWN
    return f"{text} {UNKNOWN}"  # a later statement may add to the text
