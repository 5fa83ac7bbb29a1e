"""Group the ASCII characters that some RE2 regular expressions do not tell apart."""

from __future__ import annotations

import re
from collections.abc import Iterable

import duckdb

from contract_ops.common import sql

_MAX_ATOMS = 200  # more leave hardly two characters in one class
_WORD_CHARACTER = "[A-Za-z0-9_]"  # which a word boundary tells from the others

_COUNT = "(?:0|[1-9][0-9]{0,3})"  # RE2 takes braces around any other number literally
_OPERATOR = rf"\(\?:|\(\?P<\w+>|\((?!\?)|[)|*+?^$]|\{{{_COUNT}(?:,{_COUNT}?)?\}}"
_CLASS = r"\[\^?+(?:\\.|[^\[\]\\])+\]"
_CHARACTER = r"\\x[0-9a-f]{2}|\\[^A-Za-z0-9]|[^\\\[(]"
# An atom matches one character. Anything else, such as a flag, is not known to treat a whole class alike.
_TOKEN = re.compile(rf"{_OPERATOR}|(?P<atom>{_CLASS}|{_CHARACTER})|(?P<boundary>\\b)|(?P<unknown>.)", re.DOTALL)


def build_shape_table(regexes: Iterable[str], connection: duckdb.DuckDBPyConnection) -> bytes | None:
    """Return the table with which `bytes.translate` gives a UTF-8 text's shape, or None if the classes are unknown.

    DuckDB says which characters each atom matches, so the classes are those of the engine that runs the expressions.
    """
    atoms = _find_atoms(regexes)
    if atoms is None or len(atoms) > _MAX_ATOMS:
        return None
    tests = ", ".join(["code", *(sql.full_match("chr(CAST(code AS INTEGER))", atom) for atom in atoms)])
    matches_by_code = connection.execute(f"SELECT {tests} FROM range(128) AS ascii(code) ORDER BY code").fetchall()
    first_by_matches: dict[tuple[bool, ...], int] = {}
    ascii_table = bytes(first_by_matches.setdefault(tuple(matches), code) for code, *matches in matches_by_code)
    return ascii_table + bytes(range(128, 256))


def _find_atoms(regexes: Iterable[str]) -> set[str] | None:
    """Return the distinct classes and characters in some regular expressions, or None if one has other syntax."""
    atoms = set()
    for regex in regexes:
        for token in _TOKEN.finditer(regex):
            if token["unknown"]:
                return None
            if token["atom"] or token["boundary"]:
                atoms.add(token["atom"] or _WORD_CHARACTER)
    return atoms
