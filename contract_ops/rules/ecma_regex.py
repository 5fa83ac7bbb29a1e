"""Translate ECMA-262 regular expressions, which ODCS uses, for the engines that run them.

A pattern runs on RE2, in linear time, unless it looks around or refers back. Then it runs on the backtracking `regex`
package, under a time limit.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

MATCH_TIMEOUT_SECONDS = 1.0  # for one value; only a pattern that backtracks without end needs more
_MAX_PATTERN_CHARACTERS = 10_000
_MAX_REPEATS = 100_000  # the backtracking engine unrolls counted repeats, and nested ones multiply

_SPACES = "\t\n\v\f\r \u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_NOT_SPACES = (
    "\x01-\x08\x0e-\x1f!-\u009f\u00a1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    "\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff"
)
_CLASS_ESCAPES = {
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
_BACKREFERENCE = re.compile(r"\\(?:([1-9][0-9]*)|k<(\w+)>)")
_LOOKAROUNDS = ("(?=", "(?!", "(?<=", "(?<!")
_CONTROLS = {"t": "\t", "n": "\n", "v": "\v", "f": "\f", "r": "\r", "b": "\b", "0": "\0"}


@dataclass(frozen=True)
class CompiledPattern:
    """A contract's pattern, in the syntax of each engine that can run it."""

    re2_source: str | None  # for RE2, unless the pattern looks around or refers back
    backtracking: Any  # compiled by the `regex` package

    def is_found_in(self, text: str) -> bool:
        """Return whether the pattern matches anywhere in the text. Raise `TimeoutError` if that takes too long."""
        return self.backtracking.search(text, timeout=MATCH_TIMEOUT_SECONDS) is not None


@lru_cache(maxsize=1024)
def compile_pattern(source: str) -> CompiledPattern:
    """Translate and compile an ECMA-262 pattern. Raise `ValueError` if it is invalid or too large."""
    import regex

    tokens = [found[0] for found in _TOKEN.finditer(source[:_MAX_PATTERN_CHARACTERS])]
    if len(source) > _MAX_PATTERN_CHARACTERS or _unrolled_length(tokens) > _MAX_REPEATS:
        limits = f"{_MAX_PATTERN_CHARACTERS:,} characters or {_MAX_REPEATS:,} repeats"
        raise ValueError(f"the pattern is past the limit of {limits}")
    try:
        compiled = regex.compile(_translate(tokens, end=r"\Z", boundary=r"(?a:\{})"))
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"the pattern is not a valid regular expression ({getattr(error, 'msg', error)})") from None
    # RE2 finds \B between the bytes of one character.
    backtracks = any(token in (*_LOOKAROUNDS, r"\B") or _BACKREFERENCE.fullmatch(token) for token in tokens)
    return CompiledPattern(None if backtracks else _translate(tokens, end="$", boundary=r"\{}"), compiled)


def _unrolled_length(tokens: list[str]) -> int:
    """Return how many characters the pattern would have with each counted repeat written out."""
    groups = [0]  # the length so far of each open group
    last = 0  # the length of what a quantifier would repeat
    for token in tokens:
        if token[0] == "(":
            groups.append(0)
        elif quantifier := _QUANTIFIER.fullmatch(token):
            groups[-1] += last * max(int((quantifier[1] or "1")[:9]) - 1, 0)
        else:
            last = max(groups.pop(), 1) if token == ")" and len(groups) > 1 else 1
            groups[-1] += last
    return sum(groups)


def _translate(tokens: list[str], end: str, boundary: str) -> str:
    """Return the pattern for an engine that writes the end of the text and word boundaries in this way.

    Every token is translated, because the engines give meanings of their own to much that ECMA-262 does not.
    """
    fixed = {".": "[^\n\r\u2028\u2029]", "$": end, r"\b": boundary.format("b"), r"\B": boundary.format("B")}
    fixed |= {token: token for token in ("^", "|", "(", ")", "(?:", *_LOOKAROUNDS)}
    output = []
    for previous, token in pairwise(["|", *tokens]):
        if not _QUANTIFIER.fullmatch(token):
            output.append(fixed.get(token) or _translate_term(token))
        elif previous in ("|", "^", "$", r"\b", r"\B") or previous[0] == "(" or _QUANTIFIER.fullmatch(previous):
            raise ValueError(f"{token} has nothing to repeat")
        else:
            output.append(token)
    return "".join(output)


def _translate_term(token: str) -> str:
    """Translate a named group's opening, a class, a back-reference or one character."""
    if token == "(?":
        raise ValueError("ECMA-262 has no flags such as (?i); write both cases, as in [Aa]")
    if token[0] == "(":
        return "(?P" + token[token.index("<") :]
    if token[0] == "[":
        return _translate_class(token)
    if reference := _BACKREFERENCE.fullmatch(token):  # a group that took no part matches the empty text
        group = reference[1] or reference[2]
        return f"(?({group})\\g<{group}>)"
    return f"[{members}]" if (members := _class_members(token)) else _translate_character(token)


def _translate_class(token: str) -> str:
    """Translate a character class, such as `[^a-z]`."""
    if token == "[":
        raise ValueError("a [ is never closed")
    if re.search(r"\[:[a-z]+:\]", token):
        raise ValueError("ECMA-262 has no classes such as [:alpha:]; write a range, as in [A-Za-z]")
    negated = token[1] == "^"
    members = ""
    for ends in _MEMBER.findall(token[2:-1] if negated else token[1:-1]):
        dash = r"\-" if any(map(_class_members, ends)) else "-"  # a set cannot end a range
        members += dash.join(_class_members(end) or _translate_character(end) for end in ends if end)
    if not members:  # in ECMA-262, [] matches nothing and [^] anything
        return f"[{_ANY}]" if negated else f"[^{_ANY}]"
    return f"[^{members}]" if negated else f"[{members}]"


def _class_members(token: str) -> str | None:
    """Return what stands between brackets for an escape that means many characters, or None for any other token."""
    if token.startswith((r"\p{", r"\P{")):
        return re.sub("(Script|sc|General_Category|gc)=", "", token)
    return _CLASS_ESCAPES.get(token[1:])


def _translate_character(token: str) -> str:
    """Translate a literal or escaped character, so that no engine reads it as an operator."""
    code = _code_point(token)
    return f"\\x{code:02x}" if code < 128 else chr(code)


def _code_point(token: str) -> int:
    """Return the code point that a literal or escaped character stands for."""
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
    if token.count("\\u") == 2:  # a surrogate pair
        return 0x10000 + (int(token[2:6], 16) - 0xD800) * 0x400 + int(token[8:], 16) - 0xDC00
    return int(token[2:].strip("{}"), 16)
