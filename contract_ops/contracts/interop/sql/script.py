"""Split a script into statements, as psql, mysql, sqlcmd, SQL*Plus or sqlite3 would."""

from __future__ import annotations

import re
from collections.abc import Iterator

from contract_ops.contracts.interop.sql import blocks
from contract_ops.contracts.interop.sql.dialects import MYSQL_FAMILY, TSQL_FAMILY
from contract_ops.contracts.interop.sql.lexer import lexer_for
from contract_ops.contracts.interop.sql.statements import (
    Certainty,
    Script,
    Statement,
    defines_routine,
    read_heading,
    unclosed_error,
)
from contract_ops.contracts.interop.sql.tokens import Cursor, Kind, Token, nest

INCLUDE = "\\INCLUDE"  # the verb of a client's command that runs another file
CLIENT_COMMAND = "\\COMMAND"  # the verb of any other

# Commands that take the rest of their line, and can only come between statements.
_SQL_PLUS_COMMAND = (
    r"@|(?:rem|remark|pro|prompt|set|spo|spool|whenever|def|define|undef|undefine|col|column|conn|connect|disconnect"
    r"|acc|accept|pause|sho|show|exit|quit|host|start|ttitle|btitle|break|clear|var|variable|print|timing|desc"
    r"|describe|exec|execute)\b"
)
_COMMANDS = {
    **dict.fromkeys(MYSQL_FAMILY, r"(?:source|use)\s"),
    **dict.fromkeys(("duckdb", "sqlite"), r"\.[a-z]"),
    "oracle": _SQL_PLUS_COMMAND,
    "snowflake": "![a-z]",
}
_INCLUDE = re.compile(r"(?i)@|(?:\\ir?|\\include\w*|\\\.|:r|\.read|!?source|!load|start)\s")
_SQL_IN_COMMAND = re.compile(r"(?i)(?:use|exec|execute)\s")
_CONNECT = re.compile(r"\\c(?:onnect)?\s+(?=[\w\"])")
_DELIMITER = re.compile(r"(?i)delimiter[ \t]+(\S+)")
_GO = re.compile(r"(?im)go(?:[ \t]+\d+)?[ \t;]*(?:--.*|/\*.*\*/[ \t]*)?$")
_SLASH = re.compile(r"(?m)/[ \t]*$")
_SQLCMD_COMMAND = re.compile(r"(?i):(?:r|setvar|on|connect|out|error|exit|quit|reset|list\w*|xml)\b|!!")
_END_OF_COPY_DATA = re.compile(r"(?m)^\\\.[ \t]*$")


def split_script(script: Script, dialect: str) -> Iterator[Statement]:
    """Yield a script's statements in order. Raise if a quote, a comment, a bracket or a block never closes."""
    return _Client(script, dialect).run()


class _Client:
    """Gathers tokens until the database's client would send them, and runs the client's own commands."""

    def __init__(self, script: Script, dialect: str) -> None:
        self._script = script
        self._text = script.text
        self._dialect = dialect
        self._between_statements = re.compile(_COMMANDS.get(dialect, "(?!)"), re.IGNORECASE)
        self._lexer = lexer_for(dialect)
        self._position = 0
        self._pending: list[Token] = []
        self._open_conditions = 0  # psql's \if

    def run(self) -> Iterator[Statement]:
        """Yield every statement."""
        while token := self._lexer.read(self._text, self._position):
            self._position = token.end
            if self._skip_whole_insert(token):
                yield Statement([token], self._script, token.start)
            elif self._is_command(token):
                yield from self._run_command(token)
            elif separator := self._match_separator(token):
                self._position = separator.end()
                yield from self._send()
            elif token.kind is Kind.UNCLOSED:
                raise unclosed_error(self._script, token, self._dialect)
            elif token.kind is Kind.END and (token.text != ";" or self._ends_at_semicolon()):
                yield from self._send()
            else:
                self._pending.append(token)
                if token.word in ("INSERT", "REPLACE"):
                    self._position = self._lexer.skip_insert(self._text, self._position)
        if self._hides_statements(nest(self._pending)):
            raise unclosed_error(self._script, self._pending[0], self._dialect)
        yield from self._send()

    def _skip_whole_insert(self, token: Token) -> bool:
        """Move past an INSERT of plain rows and its semicolon, if the token starts one. A dump has millions."""
        if token.word != "INSERT" or self._pending:
            return False
        end = self._lexer.skip_insert(self._text, self._position)
        if not self._text.startswith(";\n", end):
            return False
        self._position = end + 1
        return True

    def _is_command(self, token: Token) -> bool:
        """Return whether a token starts a command to the client."""
        if token.word == "\\":
            return True
        if token.word in (":", "!") and self._dialect in TSQL_FAMILY:
            return self._starts_line(token) and bool(_SQLCMD_COMMAND.match(self._text, token.start))
        if self._pending:
            return False
        return any(pattern.match(self._text, token.start) for pattern in (_DELIMITER, self._between_statements))

    def _match_separator(self, token: Token) -> re.Match[str] | None:
        """Return the line that ends a batch, if the token starts one: GO, or Oracle's lone slash."""
        if token.word == "GO" and self._starts_line(token) and not self._is_inside_brackets():
            return _GO.match(self._text, token.start)
        if token.word == "/" and self._dialect == "oracle" and self._starts_line(token):
            return _SLASH.match(self._text, token.start)
        return None

    def _starts_line(self, token: Token) -> bool:
        """Return whether only spaces come before a token on its line."""
        return not self._text[self._text.rfind("\n", 0, token.start) + 1 : token.start].strip()

    def _is_inside_brackets(self) -> bool:
        """Return whether the pending tokens leave a bracket open."""
        return any(token.kind is Kind.UNCLOSED for token in nest(self._pending))

    def _ends_at_semicolon(self) -> bool:
        """Return whether a semicolon ends the pending tokens, and is not part of a batch, a block or a rule."""
        if self._dialect in TSQL_FAMILY:
            return False
        heading = read_heading(self._pending)
        if heading.kind == "RULE":
            return not self._is_inside_brackets()
        creates_routine = heading.verb == "CREATE" and defines_routine(heading)
        if not creates_routine and not blocks.starts_block(self._pending, self._dialect):
            return True
        return self._dialect != "oracle" and not blocks.leaves_block_open(nest(self._pending))

    def _run_command(self, token: Token) -> Iterator[Statement]:
        """Read the client's command that starts at a token, and yield what it amounts to."""
        line = self._text[token.start : self._find_line_end(token)]
        self._position = token.start + len(line)
        if delimiter := _DELIMITER.match(line):
            self._lexer = lexer_for(self._dialect, delimiter[1])
        elif _SQL_IN_COMMAND.match(line):
            yield from self._read_line_as_sql(token, line)
            return
        elif _CONNECT.match(line):
            yield from self._read_line_as_sql(token, _CONNECT.sub("USE DATABASE ", line))
            return
        is_include = _INCLUDE.match(line)
        if is_include or line.lower().startswith("\\g"):
            yield from self._send()
        self._follow_psql_command(line)
        command = token._replace(kind=Kind.WORD, text=line, word=INCLUDE if is_include else CLIENT_COMMAND)
        yield Statement([command], self._script, token.start)

    def _find_line_end(self, token: Token) -> int:
        """Return the position at which a token's line ends."""
        end = self._text.find("\n", token.start)
        return end if end >= 0 else len(self._text)

    def _read_line_as_sql(self, token: Token, line: str) -> Iterator[Statement]:
        """Yield the statement of a command that needs no delimiter, such as MySQL's USE, and go on after it."""
        tokens = self._lexer.read_all(line)
        end = next((index for index, other in enumerate(tokens) if other.kind is Kind.END), len(tokens))
        if end < len(tokens) and token.word != "\\":
            self._position = token.start + tokens[end].end
        yield Statement(nest(tokens[:end]), self._script, token.start)

    def _follow_psql_command(self, line: str) -> None:
        """Keep track of the commands of psql that govern the lines after them."""
        command = line.split()[0]
        if command == "\\if":
            self._open_conditions += 1
        elif command == "\\endif":
            self._open_conditions -= 1
        elif command == "\\copy" and re.search(r"(?i)\bfrom\s+stdin\b", line):
            self._skip_copy_data()

    def _skip_copy_data(self) -> None:
        """Move past the rows that follow COPY ... FROM stdin, which run to the end of the file if nothing ends them."""
        end = _END_OF_COPY_DATA.search(self._text, self._position)
        self._position = end.end() if end else len(self._text)

    def _send(self) -> Iterator[Statement]:
        """Yield the statements in the pending tokens."""
        tokens, self._pending = nest(self._pending), []
        if not tokens:
            return
        if tokens[-1].kind is Kind.UNCLOSED:
            raise unclosed_error(self._script, tokens[-1], self._dialect)
        if tokens[0].word == "COPY" and Cursor(tokens).seek("FROM STDIN"):
            self._skip_copy_data()
        at_best = Certainty.UNCERTAIN if self._open_conditions else Certainty.CERTAIN
        for piece, certainty in blocks.split_batch(tokens, self._dialect):
            yield Statement(piece, self._script, piece[0].start, max(at_best, certainty))

    def _hides_statements(self, tokens: list[Token]) -> bool:
        """Return whether tokens are a routine whose BEGIN has no END, so that all that follows is part of it."""
        ends_by_itself = self._dialect not in (*TSQL_FAMILY, "oracle")
        return ends_by_itself and defines_routine(read_heading(tokens)) and blocks.leaves_block_open(tokens)
