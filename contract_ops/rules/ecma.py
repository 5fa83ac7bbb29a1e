"""ECMA-262 regular expressions, rewritten for the engines that run them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

MATCH_SECONDS = 1.0  # for one value; only a pattern that backtracks without end needs more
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
_TOKEN = re.compile(
    r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u\{[0-9a-fA-F]{1,6}\}|\\u[0-9a-fA-F]{4}"
    r"|\\x[0-9a-fA-F]{2}|\\c[A-Za-z]|\\[pP]\{[^}]*\}|\\k<\w+>|\\.|.",
    re.DOTALL,
)


@dataclass(frozen=True)
class Pattern:
    linear: str | None  # for RE2, unless the pattern looks around or refers back
    backtracking: Any  # compiled by the `regex` package

    def found_in(self, text: str) -> bool:
        return self.backtracking.search(text, timeout=MATCH_SECONDS) is not None


@lru_cache(maxsize=1024)
def compile_pattern(source: str) -> Pattern:
    """Raises ValueError for a pattern that is not valid."""
    import regex

    repeats = 1
    for count in re.findall(r"\{([0-9]+)[0-9,]*\}(?=\)|\{)|(?<=\))\{([0-9]+)|\{([0-9]{6,})", source):
        repeats *= max(int("".join(count)[:9]), 1)
    if len(source) > _MAX_LENGTH or repeats > _MAX_REPEATS:
        raise ValueError(f"the pattern is past the limit of {_MAX_LENGTH:,} characters or {_MAX_REPEATS:,} repeats")
    try:
        compiled = regex.compile(_rewritten(source, end=r"\Z", boundary=r"(?a:\{})"))
    except (regex.error, ValueError, OverflowError, RecursionError) as error:
        raise ValueError(f"the pattern is not a valid regular expression ({getattr(error, 'msg', error)})") from None
    backtracks = re.search(r"\(\?<?[=!]|\\[1-9k]", source)
    return Pattern(None if backtracks else _rewritten(source, end="$", boundary=r"\{}"), compiled)


def _rewritten(source: str, end: str, boundary: str) -> str:
    output: list[str] = []
    members: list[str] | None = None
    for token in _TOKEN.findall(source):
        if members is None:
            if token == "[":
                members = []
            elif token in (r"\b", r"\B"):
                output.append(boundary.format(token[1]))
            elif token[1:] in _SETS:
                output.append(f"[{_SETS[token[1]]}]")
            else:
                output.append({".": "[^\n\r\u2028\u2029]", "$": end}.get(token) or _character(token))
        elif token == "]":
            inside = "".join(members)
            output.append(f"[{ {'': '^' + _ANY, '^': _ANY}.get(inside, inside) }]")
            members = None
        else:
            after_set = token == "-" and members and members[-1] in _SETS.values()
            special = {"[": r"\[", r"\b": "\b", "-": r"\-" if after_set else "-"}
            members.append(_SETS.get(token[1:]) or special.get(token) or _character(token))
    if members is not None:
        raise ValueError("a [ is never closed")
    return re.sub(r"(?<!\\)\(\?<(?=\w)", "(?P<", "".join(output))


def _character(token: str) -> str:
    if len(token) < 3:
        return token
    if token[1] == "k":
        return f"(?P={token[3:-1]})"
    if token[1] in "pP":
        return re.sub("(Script|sc|General_Category|gc)=", "", token)
    if token[1] == "c":
        code = ord(token[2]) % 32
    elif token.count("\\u") == 2:
        code = 0x10000 + (int(token[2:6], 16) - 0xD800) * 0x400 + int(token[8:], 16) - 0xDC00
    else:
        code = int(token[2:].strip("{}"), 16)
    return f"\\x{code:02x}" if code < 128 else chr(code)
