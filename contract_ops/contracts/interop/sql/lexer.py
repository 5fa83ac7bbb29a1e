"""Cut SQL text into tokens, by each dialect's rules for quotes and comments.

The lexer reads from any position, as a script holds more than SQL: a client's commands, and rows of data.
"""

from __future__ import annotations

import re
from functools import cache

from sqlglot.dialects.dialect import Dialect

from contract_ops.common.sql_comments import find_comment_end
from contract_ops.contracts.interop.sql.dialects import MYSQL_FAMILY
from contract_ops.contracts.interop.sql.tokens import Kind, Token

_NOTHING = "(?!)"  # a pattern that never matches
_DOLLAR_QUOTE = r"\$(?:[^\W\d]\w*)?\$"
_DOLLAR_QUOTED = r"\$(?P<tag>(?:[^\W\d]\w*)?)\$.*?\$(?P=tag)\$"
_ORACLE_QUOTED = r"(?:(?<=\b[qQ])|(?<=\b[nN][qQ]))'(?:\[.*?\]|\{.*?\}|\(.*?\)|<.*?>|!.*?!|\#.*?\#|\|.*?\||~.*?~)'"
_VARIABLE = r"\$\{[^}\n]*\}|\$\(\w+\)"  # as Flyway and sqlcmd write one
_BACKSLASH_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}


class Lexer:
    """Reads the tokens of one dialect. `delimiter` ends a statement, and MySQL's client can change it."""

    def __init__(self, dialect: str, delimiter: str) -> None:
        rules = Dialect.get_or_raise(dialect).tokenizer_class
        self._nests_comments = rules.NESTED_COMMENTS
        self._has_backslash_escapes = "\\" in rules.STRING_ESCAPES
        string = _string_pattern(dialect, self._has_backslash_escapes)
        has_dollar_quotes = bool(rules.HEREDOC_STRINGS) or "$$" in rules.RAW_STRINGS
        dollar_quoted, dollar_quote = (_DOLLAR_QUOTED, _DOLLAR_QUOTE) if has_dollar_quotes else (_NOTHING, _NOTHING)
        end = re.escape(delimiter)
        patterns = {
            "END": end,
            "COMMENT": r"/\*",
            "STRING": rf"(?:[nN]?[qQ]|[nNeErR]|_\w+)?(?:{string})|{dollar_quoted}",
            "QUOTED": _identifier_pattern(dialect),
            "UNCLOSED": f"['\"]|{dollar_quote}",
            "WORD": rf"(?:(?!{end})(?:{_VARIABLE}|[\w$@\ufffd{'' if '#' in rules.COMMENTS else '#'}]))+",
            "SYMBOL": ".",
        }
        self._token = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in patterns.items()), re.DOTALL)
        self._blank = re.compile(_blank_pattern(dialect))
        self._insert = re.compile(_insert_pattern(string, _identifier_pattern(dialect)), re.DOTALL)

    def read(self, text: str, position: int) -> Token | None:
        """Return the first token at or after a position, or None at the end of the text."""
        start = position
        while match := self._token.match(text, _end_of(self._blank, text, start)):
            kind = match.lastgroup or ""
            if kind == "COMMENT":
                if (comment_end := find_comment_end(text, match.end(), self._nests_comments)) is not None:
                    start = comment_end
                    continue
                kind = "UNCLOSED"
            word = match[0].upper() if kind in ("WORD", "SYMBOL", "END") else ""
            value = self._unquote(match[0]) if kind in ("STRING", "QUOTED") else match[0]
            return Token(Kind[kind], match[0], word, value, match.start(), match.start() > position)
        return None

    def read_all(self, text: str) -> list[Token]:
        """Return every token of a text that holds nothing but SQL."""
        tokens: list[Token] = []
        while token := self.read(text, tokens[-1].end if tokens else 0):
            tokens.append(token)
        return tokens

    def skip_insert(self, text: str, position: int) -> int:
        """Return the position after the plain rows of an INSERT. They are most of a dump, and need no tokens."""
        return _end_of(self._insert, text, position)

    def _unquote(self, text: str) -> str:
        """Return what a string or a quoted name stands for."""
        if text.startswith("$"):
            width = text.index("$", 1) + 1
            return text[width:-width]
        quote = text[-1]
        prefix, _, inside = text[:-1].partition("[" if quote == "]" else quote)
        if prefix.lower().endswith("q"):
            return inside[1:-1]
        if inside.startswith(quote * 2) and inside.endswith(quote * 2) and self._has_backslash_escapes:
            inside = inside[2:-2]  # BigQuery's triple quotes
        if self._has_backslash_escapes or prefix.lower() == "e":
            inside = re.sub(r"\\(.)", lambda escape: _BACKSLASH_ESCAPES.get(escape[1], escape[1]), inside)
        return inside.replace(quote * 2, quote)


@cache
def lexer_for(dialect: str, delimiter: str = ";") -> Lexer:
    """Return the lexer of a dialect, whose patterns are compiled once."""
    return Lexer(dialect, delimiter)


def _end_of(pattern: re.Pattern[str], text: str, position: int) -> int:
    """Return the position after what a pattern matches there, or the same position."""
    match = pattern.match(text, position)
    return match.end() if match else position


def _quoted_pattern(opening: str, closing: str, has_backslash_escapes: bool = False) -> str:
    """Return the pattern of text in quotes, within which the closing quote may be doubled."""
    if has_backslash_escapes:
        return rf"{opening}(?:[^{closing}\\]++|\\.|{closing}{closing})*+{closing}"
    return rf"{opening}(?:[^{closing}]++|{closing}{closing})*+{closing}"


def _string_pattern(dialect: str, has_backslash_escapes: bool) -> str:
    """Return the pattern of a dialect's strings, from their opening quote."""
    patterns = [r"(?<=\b[eE])" + _quoted_pattern("'", "'", has_backslash_escapes=True)]
    if dialect == "oracle":
        patterns.append(_ORACLE_QUOTED)
    if dialect == "bigquery":
        patterns += [r"'''(?:\\.|[^\\])*?'''", r'"""(?:\\.|[^\\])*?"""']
    patterns.append(r"(?<!\b[eE])" + _quoted_pattern("'", "'", has_backslash_escapes))
    if '"' not in Dialect.get_or_raise(dialect).tokenizer_class.IDENTIFIERS:
        patterns.append(_quoted_pattern('"', '"', has_backslash_escapes))
    return "|".join(patterns)


def _identifier_pattern(dialect: str) -> str:
    """Return the pattern of a dialect's quoted names."""
    quotes = Dialect.get_or_raise(dialect).tokenizer_class.IDENTIFIERS
    pairs = [(quote, quote) if isinstance(quote, str) else quote for quote in quotes]
    return "|".join(_quoted_pattern(re.escape(opening), re.escape(closing)) for opening, closing in pairs)


def _insert_pattern(string: str, identifier: str) -> str:
    """Return the pattern of what follows INSERT: a table, its columns, and rows of literals and simple calls."""
    table = rf"\s++(?i:(?:ignore\s++)?(?:into\s++)?)(?:[\w.]++|{identifier})++\s*+"
    columns = rf"(?:\((?:[\w\s,]++|{identifier})++\)\s*+)?"
    value = rf"[\w\s,.:+=]++|-(?!-)|{string}"
    row = rf"\((?:{value}|\((?:{value}|\((?:{value})*+\))*+\))*+\)"
    return rf"{table}{columns}(?i:values)(?:\s*+,?\s*+{row})*+"


def _blank_pattern(dialect: str) -> str:
    """Return the pattern of spaces and line comments.

    MySQL runs what is inside `/*!50001 ... */`, so only the marks around it are blank. No server has a version of six
    nines, which MariaDB's dumps use to hide a line.
    """
    marks = [mark for mark in Dialect.get_or_raise(dialect).tokenizer_class.COMMENTS if isinstance(mark, str)]
    patterns = [r"[\s\ufeff]++", *(rf"{re.escape(mark)}[^\n]*+" for mark in marks)]
    if dialect in MYSQL_FAMILY:
        patterns += [r"/\*M?!(?!9{6})\d*", r"\*/"]
    return f"(?:{'|'.join(patterns)})*+"
