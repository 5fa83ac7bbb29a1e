"""SQL for the tests that DuckDB cannot always make by itself, and for which it calls back into Python."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from typing import Any

import duckdb

from contract_ops.common import sql
from contract_ops.rules.ecma_regex import MATCH_TIMEOUT_SECONDS, compile_pattern

# DuckDB's widest decimal has 38 digits. Values and steps that fit this one are divided in SQL.
_WHOLE_DIGITS = 20
_DECIMAL_PLACES = 18
SLOW_PATTERN = f"the pattern took over {MATCH_TIMEOUT_SECONDS:g} s on one value; simplify it"

_EXACT_TYPE = f"DECIMAL({_WHOLE_DIGITS + _DECIMAL_PLACES}, {_DECIMAL_PLACES})"
_FITS_EXACT_TYPE = f"-?[0-9]{{1,{_WHOLE_DIGITS}}}(?:[.][0-9]{{1,{_DECIMAL_PLACES}}})?"


def is_not_a_multiple(value: str, step: Decimal, connection: duckdb.DuckDBPyConnection) -> str:
    """Return SQL that is true where a number is not an exact multiple of `step`.

    A value is taken by its decimal digits, which for a float are the shortest that identify it.
    """
    text = f"CAST({value} AS VARCHAR)"
    exact_step = Fraction(step)
    in_sql = ""
    if step.adjusted() < _WHOLE_DIGITS and (exact_step * 10**_DECIMAL_PLACES).denominator == 1:
        remainder = f"CAST({text} AS {_EXACT_TYPE}) % CAST('{step:f}' AS {_EXACT_TYPE})"
        in_sql = f"WHEN {sql.full_match(text, _FITS_EXACT_TYPE)} THEN {remainder} <> 0"
    in_python = _register_function(lambda digits: Fraction(digits) % exact_step != 0, connection)
    return f"CASE WHEN NOT isfinite({value}) THEN TRUE {in_sql} WHEN {value} IS NOT NULL THEN {in_python}({text}) END"


def has_duplicates(items: str) -> str:
    """Return SQL that is true where a list repeats an item that is not null."""
    return f"list_unique({items}) < list_count({items})"


def has_duplicate_texts(items: str, connection: duckdb.DuckDBPyConnection) -> str:
    """Return SQL that is true where a list of texts repeats one. JSON objects are equal in any order of their keys."""

    def repeats(json_list: str) -> bool:
        texts = [_sort_json_keys(text) for text in json.loads(json_list) if text is not None]
        return len(set(texts)) < len(texts)

    has_objects = f"""len(list_filter({items}, lambda x: contains(x, '{{"'))) > 1"""
    in_python = f"{_register_function(repeats, connection)}(CAST(to_json({items}) AS VARCHAR))"
    return f"CASE WHEN {has_objects} THEN {in_python} ELSE {has_duplicates(items)} END"


def _sort_json_keys(text: str) -> str:
    """Return JSON text with the keys of every object in order. Other text is returned as it is."""
    try:
        return json.dumps(json.loads(text), sort_keys=True)
    except (ValueError, RecursionError):
        return text


def matches_pattern(text: str, source: str, connection: duckdb.DuckDBPyConnection) -> str:
    """Return SQL that is true where an ECMA-262 pattern is found in the text.

    RE2 searches in linear time where it can. Otherwise Python backtracks, under a time limit.
    """
    pattern = compile_pattern(source)
    if pattern.re2_source is not None and _is_valid_in_re2(pattern.re2_source, connection):
        return f"regexp_matches({text}, {sql.literal(pattern.re2_source)})"

    def search(value: str) -> bool:
        try:
            return pattern.is_found_in(value)
        except TimeoutError:
            raise TimeoutError(SLOW_PATTERN) from None

    return f"{_register_function(search, connection)}({text})"


def _is_valid_in_re2(source: str, connection: duckdb.DuckDBPyConnection) -> bool:
    """Return whether DuckDB compiles a pattern. It refuses some that are valid, such as very long repeats."""
    try:
        connection.execute(f"SELECT regexp_matches('', {sql.literal(source)})").fetchall()
    except duckdb.Error:
        return False
    return True


def _register_function(test: Callable[[str], bool], connection: duckdb.DuckDBPyConnection) -> str:
    """Make a Python test of text callable from SQL, and return the new function's name."""
    import pyarrow as pa

    def test_all(texts: Any) -> Any:
        return pa.array(map(test, texts.to_pylist()), pa.bool_())

    name = f"python_test_{uuid.uuid4().hex}"
    connection.create_function(name, test_all, ["VARCHAR"], "BOOLEAN", type="arrow")  # type: ignore[call-overload]
    return name
