"""ECMA-262 regular expressions, rewritten for the engines that run them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

MATCH_TIMEOUT_SECONDS = 1.0  # for one value; only a pattern that backtracks without end needs more
_MAX_LENGTH = 10_000
_MAX_REPEATS = 100_000  # the backtracking engine unrolls counted repeats, and nested ones multiply

_SPACES = "\t\n\v\f\r \u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_NOT_SPACES = (
    "\x01-\x08\x0e-\x1f!-\u009f\u00a1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    "\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff"
)
_SETS = {
    "d": "0-9",
    "D": "\\x00-/:-\U0010ffff",
    "w": "A-Za-z0-9_",
    "W": "\\x00-/:-@\\[-\\^`{-\U0010ffff",
    "s": _SPACES,
    "S": "\\x00" + _NOT_SPACES,
}
_ANY = "\\x00-\U0010ffff"
_CHARACTER = (
    r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u\{[0-9a-fA-F]{1,6}\}|\\u[0-9a-fA-F]{4}"
    r"|\\x[0-9a-fA-F]{2}|\\c[A-Za-z]|\\[pP]\{[\w=]+\}|\\[0-9]+|\\.|."
)
_QUANTIFIER = re.compile(r"(?:[*+?]|\{([0-9]+)(?:,[0-9]*)?\})\??")
_OPENING = r"\((?:\?(?:<?[=!]|P?<\w+>|:)?)?"
_TOKEN = re.compile(rf"\[(?:\\.|[^\]\\])*\]|{_OPENING}|\\k<\w+>|(?:{_QUANTIFIER.pattern})|{_CHARACTER}", re.DOTALL)
_MEMBER = re.compile(f"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_REFERENCE = re.compile(r"\\(?:([1-9][0-9]*)|k<(\w+)>)")
_LOOKS = ("(?=", "(?!", "(?<=", "(?<!")
_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "b": "\b", "0": "\0"}


@dataclass(frozen=True)
class CompiledPattern:
    re2_source: str | None  # for RE2, unless the pattern looks around or refers back
    backtracking: Any  # compiled by the `regex` package

    def is_found_in(self, text: str) -> bool:
        return self.backtracking.search(text, timeout=MATCH_TIMEOUT_SECONDS) is not None


@lru_cache(maxsize=1024)
def compile_pattern(source: str) -> CompiledPattern:
    """Raises ValueError for a pattern that is not valid."""
    import regex

    tokens = [found[0] for found in _TOKEN.finditer(source[:_MAX_LENGTH])]
    if len(source) > _MAX_LENGTH or _unrolled(tokens) > _MAX_REPEATS:
        raise ValueError(f"the pattern is past the limit of {_MAX_LENGTH:,} characters or {_MAX_REPEATS:,} repeats")
    try:
        compiled = regex.compile(_rewritten(tokens, end=r"\Z", boundary=r"(?a:\{})"))
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"the pattern is not a valid regular expression ({getattr(error, 'msg', error)})") from None
    # RE2 finds \B between the bytes of one character.
    backtracks = any(token in (*_LOOKS, r"\B") or _REFERENCE.fullmatch(token) for token in tokens)
    return CompiledPattern(None if backtracks else _rewritten(tokens, end="$", boundary=r"\{}"), compiled)


def _unrolled(tokens: list[str]) -> int:
    """How many characters the pattern has with each counted repeat written out."""
    groups, last = [0], 0
    for token in tokens:
        if token[0] == "(":
            groups.append(0)
        elif quantifier := _QUANTIFIER.fullmatch(token):
            groups[-1] += last * max(int((quantifier[1] or "1")[:9]) - 1, 0)
        else:
            last = max(groups.pop(), 1) if token == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)


def _rewritten(tokens: list[str], end: str, boundary: str) -> str:
    """Nothing is passed on unread: the engines give meanings of their own to much that ECMA-262 does not."""
    fixed = {".": "[^\n\r\u2028\u2029]", "$": end, r"\b": boundary.format("b"), r"\B": boundary.format("B")}
    fixed |= {token: token for token in ("^", "|", "(", ")", "(?:", *_LOOKS)}
    output = []
    for previous, token in pairwise(["|", *tokens]):
        if not _QUANTIFIER.fullmatch(token):
            output.append(fixed.get(token) or _term(token))
        elif previous in ("|", "^", "$", r"\b", r"\B") or previous[0] == "(" or _QUANTIFIER.fullmatch(previous):
            raise ValueError(f"{token} has nothing to repeat")
        else:
            output.append(token)
    return "".join(output)


def _term(token: str) -> str:
    if token == "(?":
        raise ValueError("ECMA-262 has no flags such as (?i); write both cases, as in [Aa]")
    if token[0] == "(":
        return "(?P" + token[token.index("<") :]
    if token[0] == "[":
        return _class(token)
    if reference := _REFERENCE.fullmatch(token):  # a group that took no part matches the empty text
        group = reference[1] or reference[2]
        return f"(?({group})\\g<{group}>)"
    return f"[{members}]" if (members := _set(token)) else _character(token)


def _class(token: str) -> str:
    if token == "[":
        raise ValueError("a [ is never closed")
    if re.search(r"\[:[a-z]+:\]", token):
        raise ValueError("ECMA-262 has no classes such as [:alpha:]; write a range, as in [A-Za-z]")
    negated, members = token[1] == "^", ""
    for ends in _MEMBER.findall(token[1 + negated : -1]):
        dash = r"\-" if any(map(_set, ends)) else "-"  # a set cannot end a range
        members += dash.join(_set(each) or _character(each) for each in ends if each)
    return f"[{'^' * negated}{members}]" if members else f"[{'' if negated else '^'}{_ANY}]"


def _set(token: str) -> str | None:
    """What stands between brackets for an escape that means many characters."""
    if token.startswith((r"\p{", r"\P{")):
        return re.sub("(Script|sc|General_Category|gc)=", "", token)
    return _SETS.get(token[1:])


def _character(token: str) -> str:
    code = _code(token)
    return f"\\x{code:02x}" if code < 128 else chr(code)


def _code(token: str) -> int:
    escaped = token[1:]
    if token == "\\":
        raise ValueError("it ends in a backslash")
    if escaped in _CONTROLS:
        return ord(_CONTROLS[escaped])
    if not (escaped[:1].isascii() and escaped[:1].isalnum()):
        return ord(token[-1])
    if len(escaped) == 1 or escaped.isdigit():
        raise ValueError(f"ECMA-262 has no {token}; write ^ and $ for the ends, and \\xHH for a character")
    if escaped[0] == "c":
        return ord(token[2]) % 32
    if token.count("\\u") == 2:
        return 0x10000 + (int(token[2:6], 16) - 0xD800) * 0x400 + int(token[8:], 16) - 0xDC00
    return int(token[2:].strip("{}"), 16)
