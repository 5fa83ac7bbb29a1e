"""Odd input to the small languages of a contract: durations, date formats, type names, patterns and YAML."""

import json
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

import contract_ops
from contract_ops import ContractError
from contract_ops.contracts.dateformat import date_format_to_regex, parse_datetime
from contract_ops.contracts.durations import find_duration, parse_duration
from contract_ops.contracts.yaml_reader import MAX_BYTES, ParseError, parse_document
from contract_ops.rules.ecma_regex import compile_pattern
from contract_ops_tests.building import check, contract, document, failures, field, result, text


@pytest.mark.parametrize(
    ("sentence", "minutes"),
    [("batched (< 15 minutes)", 15), ("a 2-hour lag", 120), ("24/7, within 1 h 30 min", 90), ("PT1.5H", 90)],
)
def test_the_duration_in_a_sentence(sentence, minutes):
    assert find_duration(sentence) == timedelta(minutes=minutes)


@pytest.mark.parametrize("sentence", ["1/2 day", "1-2 days", "1\u20132 days", "1,5 hours", ".5 h", "1 h or 2 h", "5 m"])
def test_a_sentence_without_one_plain_duration_is_rejected(sentence):
    with pytest.raises(ValueError, match=r"; (write|keep)"):
        find_duration(sentence)


@pytest.mark.parametrize("written", ["", "P", "PT", "P1DT", "-1 h", "1e3 s", "999999999999999 y", "1 lightyear"])
def test_what_is_no_duration(written):
    with pytest.raises(ValueError, match=r"; (write|use|did you mean)"):
        parse_duration(written)


@pytest.mark.parametrize(
    ("pattern", "written", "expected"),
    [
        ("dd.MM. HH:mm", "29.02. 10:00", datetime(1972, 2, 29, 10, tzinfo=UTC)),
        ("yyyy/DDD", "2024/366", datetime(2024, 12, 31, tzinfo=UTC)),
        ("yy MMM hh a XXX", "69 sEP 12 AM -00:30", datetime(1969, 9, 1, 0, 30, tzinfo=UTC)),
        ("yyyy/DDD", "2023/366", None),
        ("yyyy/DDD", "2023/000", None),
        ("yyyy hh a", "2024 13 PM", None),
        ("yyyy hh a", "2024 00 AM", None),
        ("yyyy MMM", "2024 \u017fep", None),
        ("yyyy VV", "2024 Europe", None),
    ],
)
def test_a_contract_and_its_data_read_a_date_alike(pattern, written, expected):
    data = text("t.csv", f"n,x\n1,{written}\n")
    bounds = {"minimum": written, "maximum": written} if expected else {}
    report = check(field("n", "integer"), field("x", "timestamp", format=pattern, **bounds), data=data)
    assert bool(failures(report)) == (expected is None)
    if expected:
        assert (
            parse_datetime(written, pattern).replace(tzinfo=parse_datetime(written, pattern).tzinfo or UTC) == expected
        )
    else:
        with pytest.raises(ValueError, match="write it like"):
            parse_datetime(written, pattern)


@pytest.mark.parametrize(
    "pattern", ["[" * 2000 + "y" + "]" * 2000, "[ ]" * 40 + "y", "y]", "y'", "hh", "yyyy-mm-dd mm"]
)
def test_date_formats_that_cannot_be_followed(pattern):
    with pytest.raises(ValueError, match="the date format"):
        date_format_to_regex(pattern)


@pytest.mark.parametrize(
    ("physical", "values", "misfits"),
    [
        ("decimal(9999999999)", [1.0, 0.5], 1),
        ("decimal(3,1)", [99.9, -99.9, 100.0, 0.05], 2),
        ("decimal(38,18)", pa.array([Decimal("9" * 20 + ".5")], pa.decimal128(38, 18)), 0),
        ("decimal(38,20)", pa.array([Decimal("0.12345678901234567891")], pa.decimal128(38, 20)), 0),
    ],
)
def test_decimals_of_any_width(physical, values, misfits):
    assert (
        result(check(field("x", "number", physicalType=physical), data={"x": values}), "physicalType").value == misfits
    )


@pytest.mark.parametrize(
    ("step", "multiple", "other"),
    [(3e-20, 3.0, 1.0), (0.1, 1e22, 0.15), (3, 3e25, 1e25), (1e25, 2e25, 1.0), (1e-5, 2e-5, 1.0000000000000003e-5)],
)
def test_steps_of_any_size(step, multiple, other):
    report = check(field("x", "number", multipleOf=step), data={"x": [multiple, other, None]})
    assert [sample.place for sample in result(report, "multipleOf").samples] == ["row 2"]


def test_items_repeat_whatever_the_order_of_their_keys():
    rows = [[{"a": 1, "b": 2}, {"b": 2, "a": 1}], [{"a": 1}, {"a": 2}, None, None], None]
    data = text("t.json", json.dumps([{"x": row} for row in rows]))
    assert failures(check(field("x", "array", uniqueItems=True), data=data)) == {"x.uniqueItems": 1}


# Each is what Node.js answers.
@pytest.mark.parametrize(
    ("pattern", "found_in", "not_in"),
    [
        ("^a{,2}$", "a{,2}", "aa"),
        ("^a{e}$", "a{e}", "b"),
        (r"^(a)?\1b$", "b", "ab"),
        (r"^(?<n>a)\k<n>$", "aa", "a"),
        (r"^[a-\d]$", "-", "b"),
        (r"^[\d-a]$", "-", "A"),
        (r"^\\(?<n>a)", "\\a", "a"),
        ("^[(?<a]$", "<", "P"),
        (r"\B", "ab", "aéb"),
        ("^[^]$", "\n", "ab"),
        ("^a$", "a", "a\n"),
        (r"^\u{1F600}\cJ\p{Lu}$", "😀\nÉ", "😀\né"),
    ],
)
def test_patterns_mean_what_ecma_262_says_in_both_engines(pattern, found_in, not_in):
    assert [compile_pattern(pattern).is_found_in(value) for value in (found_in, not_in)] == [True, False]
    report = check(field("x", pattern=pattern), data={"x": [found_in, not_in]})
    assert [sample.place for sample in result(report, "pattern").samples] == ["row 2"]


@pytest.mark.parametrize(
    "pattern",
    [r"\Aa", r"a\Z", r"\h", "(?i)a", "a*+", "^*", "[[:alpha:]]", "[a", "(a", "a\\", r"\2", "((a{1000}b){1000}c){99}"],
)
def test_a_pattern_of_another_dialect_or_of_none_is_an_error(pattern):
    found = result(check(field("x", pattern=pattern), data={"x": ["a"]}), "pattern")
    assert (found.status, found.message[-10:]) == ("error", "correct it")


def test_aliases_cannot_multiply_a_long_text():
    with pytest.raises(ParseError) as raised:
        parse_document(f"a: &a {'x' * (MAX_BYTES // 10)}\nb: [{'*a, ' * 10}]")
    assert "aliases expanded" in raised.value.message


def test_any_number_of_unquoted_numbers_become_text():
    path = text("c.yaml", json.dumps(document(*(field(year) for year in range(1, 1200)))))
    assert [column.name for column in contract_ops.load(path).tables[0].fields] == [
        str(year) for year in range(1, 1200)
    ]


def test_an_enum_that_repeats_a_value_does_not_load():
    with pytest.raises(ContractError, match="keep one"):
        contract(field("x", enum=["a", "b", "a"]))


def test_a_look_ahead_after_a_plain_pattern():
    report = check(field("x", pattern="^a"), field("y", pattern="^(?!a)"), data={"x": ["b"], "y": ["a"]})
    assert failures(report) == {"x.pattern": 1, "y.pattern": 1}
