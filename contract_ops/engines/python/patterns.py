"""Search text for a contract's pattern: with Python's fast `re` where that is safe, and else under a time limit."""

from __future__ import annotations

import re
from typing import Any

from contract_ops.engines.python.codegen import FastPath
from contract_ops.engines.python.fields import Predicate
from contract_ops.rules.ecma_regex import compile_pattern

_MAX_SEARCH_STEPS = 10**9  # an upper bound that real searches stay far below
_NEVER_SAFE = -1
# What gives a search no choice: a class, an escape, a group's opening, or a repeat of a fixed count.
_WITHOUT_CHOICE = re.compile(r"\[(?:\\.|[^\]\\])*\]|\\.|\(\?(?::|P<\w+>)|\{[0-9]+\}(?!\?)", re.DOTALL)
_REPEATED_GROUP = re.compile(r"\)[*+{]")


def build_mismatch_predicate(source: str) -> Predicate:
    """Return the predicate for text in which an ECMA-262 pattern is not found.

    A search that runs out of time has not shown that the value conforms, so it breaks the rule.
    """
    pattern = compile_pattern(source)
    translated = pattern.backtracking.pattern
    max_length = _NEVER_SAFE if pattern.re2_source is None else _max_safe_length(translated)
    try:
        search = re.compile("" if max_length == _NEVER_SAFE else translated).search
    except (re.error, OverflowError, RecursionError):  # only `regex` knows \p{…}
        max_length = _NEVER_SAFE

    def breaks(value: str, _: Any) -> bool:
        if len(value) <= max_length:
            return search(value) is None
        try:
            return not pattern.is_found_in(value)
        except TimeoutError:
            return True

    if max_length == _NEVER_SAFE:
        return Predicate(breaks)
    return Predicate(breaks, FastPath("len(v) <= {} and {}(v)", (max_length, search)))


def _max_safe_length(pattern: str) -> int:
    """Return the length of the longest text on which a backtracking search must end soon.

    With no repeated group, a search chooses once at each `?` and `|`, and picks one length for each repeat.
    On n characters it so takes at most 2**choices * n**(repeats + starts + 1) steps, which is solved for n here.
    """
    skeleton = _WITHOUT_CHOICE.sub(lambda found: {"(": "(", "{": "{}"}.get(found[0][0], "x"), pattern)
    if _REPEATED_GROUP.search(skeleton) or r"\B" in pattern:
        return _NEVER_SAFE
    skeleton = skeleton.replace("{}", "")
    choices = sum(map(skeleton.count, "?|"))
    repeats = sum(map(skeleton.count, "*+{"))
    is_anchored = skeleton.startswith("^") and "|" not in skeleton
    starts = 0 if is_anchored else 1
    return int((_MAX_SEARCH_STEPS >> choices) ** (1 / (repeats + starts + 1))) - 1
