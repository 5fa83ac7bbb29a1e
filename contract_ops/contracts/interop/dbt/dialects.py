"""Parse the SQL of dbt's adapters."""

from __future__ import annotations

import logging
import re
from functools import lru_cache
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

_DIALECT_BY_ADAPTER = {"sqlserver": "tsql", "synapse": "tsql", "glue": "spark", "mariadb": "mysql"}
_CACHED_NAMES = 4096
_NAME_CHARACTER = re.compile(r"[\w$]")
_KNOWN_DIALECTS = {member.value for member in sqlglot.Dialects}

logging.getLogger("sqlglot").setLevel(logging.ERROR)  # what it cannot parse is listed instead


def dialect_of(adapter: str) -> str:
    """Return sqlglot's name for an adapter's dialect, or that of its generic one."""
    return adapter if adapter in _KNOWN_DIALECTS else _DIALECT_BY_ADAPTER.get(adapter, "")


def parse_one(text: str, dialect: str) -> Any:
    """Return the syntax tree of one query or expression, or None if the text is anything else."""
    try:
        trees = [tree for tree in sqlglot.parse(text, read=dialect) if tree and not isinstance(tree, exp.Semicolon)]
    except (SqlglotError, RecursionError):
        return None
    return trees[0] if len(trees) == 1 and not isinstance(trees[0], exp.Command) else None


def quote_name(name: str, dialect: str) -> str:
    """Return a name as SQL spells it in quotes."""
    return exp.to_identifier(name, quoted=True).sql(dialect)


@lru_cache(maxsize=_CACHED_NAMES)
def unquote_name(text: str) -> str:
    """Return a column's name without the quotes that a project may have put around it."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"|`([^`]*)`|\[([^]]*)\]', text.strip())
    return (quoted[1] or quoted[2] or quoted[3] or "").replace('""', '"') if quoted else text.strip()


def replace_relation(text: str, relation_name: str, replacement: str) -> str:
    """Replace each mention of a table in compiled SQL, where dbt has always rendered it alike."""
    first, *others = text.split(relation_name) if relation_name else [text]
    pieces = [first]
    for following in others:
        is_part_of_another = _NAME_CHARACTER.match(following) or _NAME_CHARACTER.match(pieces[-1][-1:])
        pieces += [relation_name if is_part_of_another else replacement, following]
    return "".join(pieces)


def tidy(text: str, dialect: str) -> str:
    """Return SQL that parses without its comments, blank lines and indentation, but otherwise as it is written."""
    pieces = []
    end = 0
    for token in sqlglot.tokenize(text, read=dialect):
        if token.start >= end:  # the tokenizer gives the parts of some literals, such as 1L, one place
            gap = text[end : token.start]
            pieces += ["\n" if "\n" in gap else " " if gap else "", text[token.start : token.end + 1]]
            end = token.end + 1
    return "".join(pieces).strip("\n ;")
