"""A statement of a script: where it is, what it is about, and how sure it is to run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.sql.dialects import SYNTAX_REMEDY
from contract_ops.contracts.interop.sql.tokens import Cursor, NotUnderstoodError, Token, render, token_at

DUMP_REMEDY = "write the change as plain DDL, or give a dump of the schema instead"
ROUTINES = frozenset(("EVENT", "FUNCTION", "MACRO", "PACKAGE", "PROC", "PROCEDURE", "TASK", "TRIGGER"))
OBJECT_KINDS = ROUTINES | {
    *("AGGREGATE", "DATABASE", "DOMAIN", "EXTENSION", "INDEX", "OWNED", "POLICY", "PUBLICATION", "ROLE", "RULE"),
    *("SCHEMA", "SEQUENCE", "SESSION", "STATISTICS", "STREAM", "SYNONYM", "TABLE", "TABLES", "TYPE", "USER", "VIEW"),
}

# Enough for MySQL's `CREATE OR REPLACE ALGORITHM = x DEFINER = u @ h SQL SECURITY DEFINER VIEW`.
_MAX_TOKENS_BEFORE_KIND = 16
_ENDS_MODIFIERS = ("(", "AS", "FOR", "GRANT", "ON", "REVOKE")


class Script(NamedTuple):
    """A file of SQL."""

    path: str
    text: str


class Certainty(IntEnum):
    """How sure a statement is to run. Of two nested conditions, the greater holds."""

    CERTAIN = 0
    IF_ABSENT = 1  # it is in code that at most tests whether something is missing, so what it adds will be there
    UNCERTAIN = 2


class Heading(NamedTuple):
    """The first words of a statement, such as CREATE, OR REPLACE and TABLE. `length` counts their tokens."""

    verb: str
    modifiers: tuple[str, ...] = ()
    kind: str = ""
    length: int = 1


@dataclass(frozen=True)
class Statement:
    """One statement, with its brackets nested. `position` is where it starts in the script's text."""

    tokens: Sequence[Token]
    script: Script
    position: int
    certainty: Certainty = Certainty.CERTAIN

    @cached_property
    def heading(self) -> Heading:
        """The statement's first words."""
        return read_heading(self.tokens)

    def body(self) -> Cursor:
        """Return a cursor on what follows the heading."""
        return Cursor(self.tokens[self.heading.length :])

    def inner(self, tokens: Sequence[Token], certainty: Certainty) -> Statement:
        """Return a statement that this one runs. It is reported at this one's line."""
        return replace(self, tokens=tokens, certainty=max(certainty, self.certainty))

    def require_certain(self, is_addition: bool = False) -> None:
        """Raise unless the statement is sure to take effect. Call this before it changes anything."""
        if self.certainty > (Certainty.IF_ABSENT if is_addition else Certainty.CERTAIN):
            raise NotUnderstoodError(f"is inside procedural code or dynamic SQL, which is not run; {DUMP_REMEDY}")

    def describe(self, problem: str) -> str:
        """Return a message that gives the statement's file, line and first words, and then a problem with it."""
        return f"{locate(self.script, self.position)}: {quote_value(' '.join(render(self.tokens).split()))} {problem}"


def read_heading(tokens: Sequence[Token]) -> Heading:
    """Return a statement's first word and, for CREATE, ALTER and DROP, the kind of object that it is about."""
    verb = token_at(tokens, 0).word
    if verb in ("ALTER", "CREATE", "DROP", "REPLACE"):
        words = [token.word for token in tokens[1:_MAX_TOKENS_BEFORE_KIND]]
        for index, word in enumerate(words):
            if word in _ENDS_MODIFIERS and words[index - 1] != "CURRENT_USER":
                break
            if word in OBJECT_KINDS and words[index : index + 2] != ["TABLE", "FUNCTION"]:
                return Heading(verb, tuple(words[:index]), word, index + 2)
    return Heading(verb)


def defines_routine(heading: Heading) -> bool:
    """Return whether a statement holds code that is stored, and does not run now."""
    return heading.verb in ("ALTER", "CREATE") and heading.kind in ROUTINES


def locate(script: Script, position: int) -> str:
    """Return the file and the line of a position in a script."""
    line = script.text.count("\n", 0, position) + 1
    return f"{script.path}: line {line}"


def unclosed_error(script: Script, token: Token, dialect: str) -> ContractOpsError:
    """Return the error for a quote, a comment, a bracket or a block that would hide the statements after it."""
    problem = f"{quote_value(token.text)} is never closed, so this is not valid {dialect} SQL"
    return ContractOpsError(f"{locate(script, token.start)}: {problem}; {SYNTAX_REMEDY}")
