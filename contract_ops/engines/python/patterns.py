"""Search text for a contract's pattern: by the fastest engine where that is safe, and else under a time limit."""

from __future__ import annotations

import re
from typing import Any

from contract_ops.engines.python.codegen import Inlined
from contract_ops.rules.ecma_regex import compile_pattern

_MAX_STEPS = 10**9  # an upper bound that real searches stay far below
_INERT = re.compile(r"\[(?:\\.|[^\]\\])*\]|\\.|\(\?(?::|P<\w+>)|\{[0-9]+\}(?!\?)", re.DOTALL)
_UNBOUNDED_GROUP = re.compile(r"\)[*+{]")


def not_found(source: str) -> Inlined:
    """A search that runs out of time has not shown that the value conforms, so it breaks the rule."""
    pattern = compile_pattern(source)
    rewritten = pattern.backtracking.pattern
    longest = _safe_length(rewritten) if pattern.re2_source is not None else -1
    try:
        search = re.compile(rewritten if longest >= 0 else "").search
    except (re.error, OverflowError, RecursionError):  # only `regex` knows \p{…}
        longest = -1

    def breaks(value: str, _: Any) -> bool:
        if len(value) <= longest:
            return search(value) is None
        try:
            return not pattern.is_found_in(value)
        except TimeoutError:
            return True

    if longest < 0:
        return Inlined(breaks, "not {}(v, v)", (breaks,))
    return Inlined(breaks, "len(v) <= {} and {}(v)", (longest, search))


def _safe_length(rewritten: str) -> int:
    """The longest text on which backtracking must end soon, or -1.

    With no repeated group, a search chooses once at each `?` and `|`, and picks one length for each repeat.
    """
    skeleton = _INERT.sub(lambda found: {"(": "(", "{": "{}"}.get(found[0][0], "x"), rewritten)
    if _UNBOUNDED_GROUP.search(skeleton) or r"\B" in rewritten:
        return -1
    skeleton = skeleton.replace("{}", "")
    choices, repeats = (sum(map(skeleton.count, marks)) for marks in ("?|", "*+{"))
    starts = 0 if skeleton.startswith("^") and "|" not in skeleton else 1
    return int((_MAX_STEPS >> choices) ** (1 / (repeats + starts + 1))) - 1
