"""The tokens of a SQL statement, and a cursor that reads them from left to right."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from contract_ops.common.formatting import quote_value

Name = tuple[str, ...]  # the parts of a dotted name

UNKNOWN = "${}"  # stands for a part of a statement that is only known when it runs

_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_TYPES_WITH_ANGLES = ("ARRAY", "MAP", "RANGE", "STRUCT")


class Kind(Enum):
    """The kinds of token."""

    WORD = auto()  # a keyword, a bare name or a number
    QUOTED = auto()  # a name in quotes
    STRING = auto()
    SYMBOL = auto()
    GROUP = auto()  # brackets, with the tokens between them
    END = auto()  # the delimiter after a statement
    UNCLOSED = auto()  # a quote, a comment or a bracket that never closes


class Token(NamedTuple):
    """One token. `word` is a bare word in upper case, a symbol or a group's opening bracket, and otherwise empty."""

    kind: Kind
    text: str
    word: str
    value: str  # the text without its quotes
    start: int
    follows_space: bool = False
    children: Sequence[Token] = ()

    @property
    def end(self) -> int:
        """The position after the token's own text."""
        return self.start + len(self.text)

    @property
    def is_name(self) -> bool:
        """Whether the token can be a name. SQLite, and MySQL in its ANSI mode, take a string for one."""
        return self.kind in (Kind.WORD, Kind.QUOTED, Kind.STRING)


NO_TOKEN = Token(Kind.END, "", "", "", 0)


class NotUnderstoodError(Exception):
    """What a statement does to a table is not known. The message goes on from the statement, and ends in a remedy."""


class SqlSyntaxError(Exception):
    """A statement has a token where none of its kind can be."""

    def __init__(self, token: Token) -> None:
        super().__init__(f"at {quote_value(token.text)}" if token.text else "at its end")


class Cursor:
    """Reads tokens in order. A phrase is keywords or symbols with spaces between them, such as `IF NOT EXISTS`."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._tokens = tokens
        self._index = 0

    def __bool__(self) -> bool:
        return self._index < len(self._tokens)

    def peek(self, ahead: int = 0) -> Token:
        """Return a token that is yet to be read, or `NO_TOKEN` past the last."""
        return token_at(self._tokens, self._index + ahead)

    def rest(self) -> Sequence[Token]:
        """Return the tokens that are yet to be read."""
        return self._tokens[self._index :]

    def take(self) -> Token:
        """Read one token."""
        token = self.peek()
        self._index += 1
        return token

    def at(self, *phrases: str) -> str | None:
        """Return the first of the phrases that comes next, or None."""
        first_word = self.peek().word
        for phrase in phrases:
            words = phrase.split()
            if words[0] == first_word and all(self.peek(ahead).word == word for ahead, word in enumerate(words)):
                return phrase
        return None

    def accept(self, *phrases: str) -> str | None:
        """Read and return the first of the phrases that comes next, or return None."""
        if phrase := self.at(*phrases):
            self._index += len(phrase.split())
        return phrase

    def seek(self, *phrases: str) -> str | None:
        """Read up to and including the first of the phrases to occur, and return it. Read all if none does."""
        while self:
            if phrase := self.accept(*phrases):
                return phrase
            self.take()
        return None

    def identifier(self) -> str:
        """Read a name of one part. One with bytes that could not be decoded is refused."""
        token = self.take()
        if not token.is_name or "\ufffd" in token.value:
            raise SqlSyntaxError(token)
        return token.value

    def name(self) -> Name:
        """Read a dotted name. T-SQL may leave a part out, and BigQuery may have hyphens in one."""
        if self.accept("IDENTIFIER ("):  # Snowflake's and Spark's way to compute a name
            return (UNKNOWN,)
        is_path = self.peek().text.startswith("`")  # BigQuery puts all the parts in one pair of quotes
        parts = self.identifier().split(".") if is_path else [self.identifier()]
        while not (self.at("-") and self.peek().follows_space) and (separator := self.accept(".", "-")):
            if separator == "-":
                parts[-1] += f"-{self.identifier()}"
            else:
                parts.append("" if self.at(".") else self.identifier())
        return tuple(parts)

    def group(self) -> Sequence[Token]:
        """Read parentheses, and return the tokens between them."""
        token = self.take()
        if token.word != "(":
            raise SqlSyntaxError(token)
        return token.children


def token_at(tokens: Sequence[Token], index: int) -> Token:
    """Return the token at an index, or `NO_TOKEN` before the first and after the last."""
    return tokens[index] if 0 <= index < len(tokens) else NO_TOKEN


def nest(tokens: Sequence[Token]) -> list[Token]:
    """Return tokens with each pair of brackets made into one group. A bracket that never closes ends the list."""
    levels: list[list[Token]] = [[]]
    for token in tokens:
        if token.word in _CLOSING_BRACKETS:
            levels[-1].append(token)
            levels.append([])
        elif len(levels) > 1 and token.word == _CLOSING_BRACKETS[levels[-2][-1].word]:
            children = levels.pop()
            levels[-1][-1] = levels[-1][-1]._replace(kind=Kind.GROUP, children=children)
        else:
            levels[-1].append(token)
    if len(levels) > 1:
        levels[0][-1] = levels[0][-1]._replace(kind=Kind.UNCLOSED)
    return levels[0]


def flatten(tokens: Sequence[Token]) -> Iterator[Token]:
    """Yield tokens at every depth, in the order of the text."""
    for token in tokens:
        yield token
        yield from flatten(token.children)


def find_outside_types(tokens: Sequence[Token], words: Collection[str]) -> Iterator[int]:
    """Yield the index of each of these words that is not inside a type such as `STRUCT<a INT NOT NULL, b INT>`."""
    depth = 0
    for index, token in enumerate(tokens):
        if token.word == "<" and token_at(tokens, index - 1).word in _TYPES_WITH_ANGLES:
            depth += 1
        elif token.word == ">" and depth:
            depth -= 1
        elif token.word in words and not depth:
            yield index


def split_at(tokens: Sequence[Token], separators: Iterable[int]) -> list[Sequence[Token]]:
    """Return the runs of tokens between those at some indexes, without the empty ones."""
    runs = (tokens[before + 1 : after] for before, after in pairwise([-1, *separators, len(tokens)]))
    return [run for run in runs if run]


def split_list(tokens: Sequence[Token]) -> list[Sequence[Token]]:
    """Return the items between commas. An empty one, as after a last comma, is left out."""
    return split_at(tokens, find_outside_types(tokens, (",",)))


def render(tokens: Sequence[Token]) -> str:
    """Return tokens as SQL, without comments, and with one space wherever the text had any."""
    pieces = []
    for token in tokens:
        pieces.append(f" {token.text}" if token.follows_space else token.text)
        if token.kind is Kind.GROUP:
            pieces.append(render(token.children) + _CLOSING_BRACKETS[token.word])
    return "".join(pieces).strip()
