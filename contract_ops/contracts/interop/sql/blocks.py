"""Find the statements in what a client sends at once: a T-SQL batch, a block of code, or DDL with no delimiters."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from contract_ops.contracts.interop.sql.dialects import TSQL_FAMILY
from contract_ops.contracts.interop.sql.statements import OBJECT_KINDS, Certainty, defines_routine, read_heading
from contract_ops.contracts.interop.sql.tokens import Cursor, Kind, Token, split_at, token_at

Piece = tuple[Sequence[Token], Certainty]

_DDL_VERBS = ("ALTER", "CREATE", "DROP")
_CONTROL_WORDS = ("FOR", "IF", "LOOP", "REPEAT", "WHILE")  # END and the same word closes each
_BRANCH_WORDS = (*_CONTROL_WORDS, "CASE", "ELSE", "ELSEIF", "ELSIF", "EXCEPTION", "FOREACH", "WHEN")
_BEFORE_STATEMENT = (";", "BEGIN", "DO", "ELSE", "LOOP", "THEN")
_AFTER_BEGIN_OF_TRANSACTION = (
    *("", ";", "DEFERRED", "DISTRIBUTED", "EXCLUSIVE", "IMMEDIATE", "ISOLATION", "NAME", "READ", "TRAN"),
    *("TRANSACTION", "WORK"),
)
_VERBS_IN_CODE = (*_DDL_VERBS, "CALL", "EXECUTE", "PERFORM", "RAISE", "RENAME")
_TSQL_VERBS = frozenset((
    *("BEGIN", "BULK", "CHECKPOINT", "CLOSE", "COMMIT", "CREATE", "DBCC", "DEALLOCATE", "DECLARE", "DELETE", "DENY"),
    *("ELSE", "END", "EXEC", "EXECUTE", "FETCH", "GOTO", "GRANT", "INSERT", "MERGE", "OPEN", "PRINT", "RAISERROR"),
    *("RETURN", "REVOKE", "ROLLBACK", "SELECT", "SET", "TRUNCATE", "UPDATE", "USE", "WAITFOR", "WHILE"),
))  # fmt: skip
_GRANTS = ("AUDIT", "DENY", "GRANT", "NOAUDIT", "REVOKE")
# These statements can hold the words CREATE TABLE or DROP TABLE, and do neither.
_QUOTES_DDL = (*_GRANTS, "ALTER DEFAULT", "ALTER EXTENSION", "ALTER PUBLICATION", "EXPLAIN", "SHOW")


def split_batch(tokens: Sequence[Token], dialect: str) -> Iterator[Piece]:
    """Yield each statement in what a client sends at once, with how sure it is to run."""
    if dialect in TSQL_FAMILY:
        yield from _follow_tsql_conditions(_split_tsql(tokens))
    elif defines_routine(read_heading(tokens)):
        # PL/SQL holds DDL only in strings, so any other comes after the routine, where a slash is missing.
        routine = next(_split_undelimited(tokens)) if dialect == "oracle" else tokens
        yield routine, Certainty.CERTAIN
        yield from _split_plain(tokens[len(routine) :])
    elif starts_block(tokens, dialect):
        yield from split_code(tokens)
    else:
        yield from _split_plain(tokens)


def starts_block(tokens: Sequence[Token], dialect: str) -> bool:
    """Return whether a statement is procedural code that runs at once."""
    if token_at(tokens, 0).word == "DECLARE":
        return dialect == "oracle"
    return token_at(tokens, 0).word in _CONTROL_WORDS or _opens_block(tokens, 0)


def leaves_block_open(tokens: Sequence[Token]) -> bool:
    """Return whether a BEGIN or a CASE, or the IF or the loop that a statement starts with, still lacks its END."""
    outer_word = tokens[0].word if tokens[0].word in _CONTROL_WORDS else None
    depth = 0
    for index, token in enumerate(tokens):
        previous, following = token_at(tokens, index - 1).word, token_at(tokens, index + 1).word
        if previous in (".", "END"):
            continue
        if token.word == "END":
            depth -= following not in _CONTROL_WORDS or following == outer_word
        elif token.word == outer_word:
            depth += index == 0 or previous in _BEFORE_STATEMENT
        else:
            depth += token.word == "CASE" or _opens_block(tokens, index) or (token.word, following) == ("BEGIN", "")
    return depth > 0


def split_code(tokens: Sequence[Token]) -> Iterator[Piece]:
    """Yield the statements of a block. From its first branch or loop on, none is sure to run."""
    certainty = Certainty.IF_ABSENT
    for piece in _split_at_words(tokens, (";",)):
        start = next((index for index, token in enumerate(piece) if token.word in _VERBS_IN_CODE), len(piece))
        lead = piece[:start]
        if piece[0].word != "END" and any(token.word in _BRANCH_WORDS for token in lead):
            certainty = max(certainty, _judge_condition(lead))
        yield from ((part, Certainty.UNCERTAIN) for part in _split_at_words(lead, _BEFORE_STATEMENT))
        if piece[start:]:
            yield piece[start:], certainty


def _opens_block(tokens: Sequence[Token], index: int) -> bool:
    """Return whether a token is the BEGIN of a block, and not that of a transaction."""
    is_begin = token_at(tokens, index).word == "BEGIN"
    return is_begin and token_at(tokens, index + 1).word not in _AFTER_BEGIN_OF_TRANSACTION


def _judge_condition(tokens: Sequence[Token]) -> Certainty:
    """Return how sure the statements under a condition are to run."""
    cursor = Cursor(tokens)
    if cursor.seek("IF"):
        looks_up_name = cursor.at("OBJECT_ID", "COL_LENGTH", "TO_REGCLASS", "TO_REGTYPE")
        if cursor.at("NOT EXISTS") or (looks_up_name and cursor.seek("IS NULL")):
            return Certainty.IF_ABSENT
    return Certainty.UNCERTAIN


def _split_plain(tokens: Sequence[Token]) -> Iterator[Piece]:
    """Yield statements that are not in any code. A server takes several at once."""
    for part in _split_at_words(tokens, (";",)):
        yield from ((piece, Certainty.CERTAIN) for piece in _split_undelimited(part))


def _split_at_words(tokens: Sequence[Token], words: Collection[str]) -> list[Sequence[Token]]:
    """Return the runs of tokens between any of these words."""
    return split_at(tokens, (index for index, token in enumerate(tokens) if token.word in words))


def _split_undelimited(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """Yield statements of DDL that follow each other with no delimiter, as Oracle's DBMS_METADATA writes them."""
    start = 0
    for index, token in enumerate(tokens):
        if index and token.word in (*_DDL_VERBS, "COMMENT") and not Cursor(tokens[start : start + 2]).at(*_QUOTES_DDL):
            is_ddl = token.word == "CREATE" and read_heading(tokens[index:]).kind
            if is_ddl or Cursor(tokens[index:]).at("ALTER TABLE", "DROP TABLE", "COMMENT ON"):
                yield tokens[start:index]
                start = index
    yield tokens[start:]


def _split_tsql(tokens: Sequence[Token]) -> Iterator[Sequence[Token]]:
    """Yield the statements of a T-SQL batch, which need no semicolons. IF, ELSE, BEGIN and END each start one."""
    start = 0
    while start < len(tokens):
        if tokens[start].kind is Kind.END:
            start += 1
            continue
        is_routine = defines_routine(read_heading(tokens[start : start + 4]))
        end = _find_routine_end(tokens, start) if is_routine else _find_tsql_end(tokens, start)
        yield tokens[start:end]
        start = end


def _find_tsql_end(tokens: Sequence[Token], start: int) -> int:
    """Return the index after the T-SQL statement that starts at `start`."""
    open_cases = 0
    lists_permissions = tokens[start].word in _GRANTS
    for index in range(start + 1, len(tokens)):
        word = tokens[index].word
        if tokens[index].kind is Kind.END:
            return index
        if lists_permissions:
            lists_permissions = word not in ("FROM", "TO")
        elif word == "CASE" or open_cases:
            open_cases += (word == "CASE") - (word == "END")
        elif _starts_tsql_statement(tokens, index):
            return index
    return len(tokens)


def _starts_tsql_statement(tokens: Sequence[Token], index: int) -> bool:
    """Return whether a word starts a statement, and is not a clause such as `ON DELETE SET NULL` or `DROP COLUMN`."""
    word, previous = tokens[index].word, tokens[index - 1].word
    following = Cursor(tokens[index + 1 : index + 4])
    if word in ("ALTER", "DROP"):
        return following.peek().word in OBJECT_KINDS
    if word == "IF":
        return not following.accept("EXISTS", "NOT EXISTS") or bool(following.at("("))
    if word in ("DELETE", "UPDATE"):
        return previous != "ON" or not following.at("CASCADE", "NO", "SET")
    if word == "SET":
        return not following.at("(", "DEFAULT", "NULL")
    return word in _TSQL_VERBS and (previous, word) not in (("AS", "SELECT"), ("WITH", "GRANT"), ("ROW", "END"))


def _find_routine_end(tokens: Sequence[Token], start: int) -> int:
    """Return the index after a T-SQL routine, whose body is the rest of its batch.

    Where a script lacks its GO lines, DDL after the routine's END is not taken for part of it.
    """
    depth = 0
    follows_body = start > 0
    for index in range(start + 3, len(tokens)):
        word = tokens[index].word
        if word in _DDL_VERBS and depth == 0 and follows_body and _starts_tsql_statement(tokens, index):
            return index
        if word == "CASE" or _opens_block(tokens, index):
            follows_body = follows_body or tokens[index - 1].word == "AS"
            depth += 1
        elif word == "END":
            depth -= 1
    return len(tokens)


def _follow_tsql_conditions(pieces: Iterator[Sequence[Token]]) -> Iterator[Piece]:
    """Yield T-SQL statements with how sure each is to run. A condition governs one statement, or one block."""
    open_blocks = [Certainty.CERTAIN]
    condition = Certainty.CERTAIN
    for piece in pieces:
        word = piece[0].word
        certainty = max(open_blocks[-1], condition)
        condition = Certainty.CERTAIN
        if word in ("ELSE", "IF", "WHILE"):
            condition = max(certainty, _judge_condition(piece))
        elif word == "BEGIN" and not Cursor(piece[1:]).at("TRAN", "TRANSACTION", "DISTRIBUTED"):
            open_blocks.append(Certainty.UNCERTAIN if token_at(piece, 1).word == "CATCH" else certainty)
        elif word == "END":
            open_blocks = open_blocks[:-1] or open_blocks
        else:
            yield piece, certainty
