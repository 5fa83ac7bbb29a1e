"""The quicker ways to measure a large table give what the plain way does. Here they are made to run on small ones."""

import csv
import random
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa
import pytest

from contract_ops.engines.duckdb import breakdowns, staging
from contract_ops.engines.duckdb.shapes import scanning, screening
from contract_ops.engines.duckdb.shapes.byte_classes import build_shape_table
from contract_ops.rules import formats
from contract_ops.rules.ecma_regex import compile_pattern
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, check, contract, field, parquet, result
from contract_ops_tests.engines.measuring import comparable, measure

CHARACTERS = "abfzABK0159 _-.@{},\n\r\t\0\\]^éß\u212a\u00a0\u2028😀"
ATOMS = ["a", "f", "0", "K", "é", "😀", "-", ".", r"\.", r"\\", r"\n", r"\0", r"\d", r"\D", r"\w", r"\W", r"\s", r"\S"]
ATOMS += ["[a-f]", "[^0-5]", r"[\]^-]", r"[\w.@]", "[z-é]", "[^]", "[]", r"\p{Lu}", r"\P{L}", r"[\p{Nd}b]", "}", ","]
QUANTIFIERS = ["", "", "", "*", "+", "?", "+?", "{2}", "{1,}", "{0,2}", "{01}"]
WELL_FORMED = [
    "123e4567-E89B-12d3-a456-426614174000",
    "zoë@example.com",
    "10.0.255.1",
    "::1",
    "https://a.b/%20",
    "QQ==",
]


def random_pattern(chance, depth=0):
    terms = []
    for _ in range(chance.randint(1, 3)):
        is_group = depth < 2 and chance.random() < 0.2
        inside = is_group and f"{random_pattern(chance, depth + 1)}|{random_pattern(chance, depth + 1)}"
        term = f"{chance.choice(['(', '(?:'])}{inside})" if is_group else chance.choice(ATOMS)
        terms.append(term + chance.choice(QUANTIFIERS) + chance.choice([""] * 9 + [r"\b"]))
    return chance.choice(["", "^"]) + "".join(terms) + chance.choice(["", "$"])


def random_text(chance):
    if chance.random() < 0.7:
        return "".join(chance.choices(CHARACTERS, k=chance.randrange(5)))
    characters = list(chance.choice(WELL_FORMED))
    characters[chance.randrange(len(characters))] = chance.choice(CHARACTERS + "2567")
    return chance.choice(["".join(characters), *WELL_FORMED, None])


@contextmanager
def as_if_large(**limits):
    """Yields whether each column that was read for its shapes could be measured by them."""
    outcomes = []
    screen_column = screening.screen_column

    def recording(*arguments):
        screened = screen_column(*arguments)
        outcomes.append(screened is not None)
        return screened

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scanning, "_MIN_ROWS", 1)
        patch.setattr(scanning, "_MIN_ROWS_PER_FILE", 1)
        patch.setattr(scanning, "_MIN_BYTES_PER_ROW", 0)
        patch.setattr(staging, "_MIN_ROWS_PER_FILE_TO_EXTEND", 1)
        for name, value in ({"_BATCH_ROWS": 32, "screen_column": recording} | limits).items():
            patch.setattr(screening, name, value)
        yield outcomes


def test_a_text_and_its_shape_match_the_same_patterns():
    chance, connection = random.Random(1), duckdb.connect()
    texts = pa.array([random_text(chance) for _ in range(1003)])[3:]
    regexes = [compile_pattern(random_pattern(chance)).re2_source for _ in range(120)]
    for regex in [*regexes, *(f"^(?:{regex})$" for regex in formats.PATTERNS.values())]:
        shapes = screening.to_shapes(texts, build_shape_table([regex], connection))
        connection.register("pairs", pa.table({"text": texts, "shape": shapes}))
        seen = "(regexp_matches({0}, $1), length({0}))".format
        differing = f"FROM pairs WHERE {seen('text')} IS DISTINCT FROM {seen('shape')}"
        assert connection.execute(differing, [regex]).fetchall() == [], regex


def test_a_shape_keeps_only_what_the_patterns_tell_apart():
    table = build_shape_table(["^[A-Z]{4}[0-9]+$", "X"], duckdb.connect())
    assert "SAVX1234é".encode().translate(table).decode() == "AAAX0000é"


@pytest.mark.parametrize("regex", ["(?i)k", "(?s:.)", "[[:alpha:]]", "[]a]", r"\pL", r"\Qa\E", r"\d", r"\x{41}"])
def test_syntax_that_the_translation_never_writes_has_no_shapes(regex):
    assert build_shape_table([regex], duckdb.connect()) is None


@pytest.mark.parametrize("seed", range(8))
def test_shapes_give_the_same_counts_samples_ids_and_segments(seed):
    chance = random.Random(seed)
    for number in range(1 + seed % 3):  # the third file has one more column, and so is a part of its own
        texts = {column: [random_text(chance) for _ in range(150)] for column in "abcd"[: 3 + number // 2]}
        name = f"t/{number}.parquet"
        parquet(name, **texts, at=[MIDNIGHT - chance.randrange(-5, 60) * HOUR for _ in range(150)], id=range(150))
    invalid = {"metric": "invalidValues", "arguments": {"pattern": f"{random_pattern(chance)}|^$"}, "mustBe": 0}
    terms = contract(
        field("at", "timestamp"),
        field("id", "integer", primaryKey=seed % 4 == 0),
        field("a", pattern=f"{random_pattern(chance)}|^$", required=True, unique=True, minLength=1, maxLength=3),
        field("b", format=chance.choice(["uuid", "email", "ipv4"]), physicalType="VARCHAR(4)", enum=["a", "b"]),
        field("c", pattern=r"(.)\1", quality=[invalid], classification=chance.choice(["public", "restricted"])),
        path="t/*.parquet",
        ours={"window": DAILY} if seed % 2 else None,
    )
    options = {"older": [MIDNIGHT - 2 * DAY], "cache": {} if seed < 6 else None}
    plain = comparable(measure(terms, **options))
    with as_if_large() as outcomes:
        assert comparable(measure(terms, **options)) == plain
    assert outcomes == [True] * 3


@pytest.mark.parametrize("limit", ["_MAX_SHAPES_PER_BATCH", "_MAX_KEPT_SHARE", "_MAX_KEPT_BYTES"])
def test_a_column_with_too_many_shapes_or_bad_rows_is_scanned_plainly(limit):
    parquet(code=["AB1"] * 250 + ["x", "1", "1A", None])
    terms = contract(field("code", pattern="^[A-Z]+[0-9]$", unique=True))
    plain = comparable(measure(terms))
    with as_if_large(**{limit: 0.00002}) as outcomes:
        assert comparable(measure(terms)) == plain
    assert outcomes == [False]


def test_text_that_is_not_utf_8_is_reported_when_read_for_its_shapes():
    parquet(code=pa.array([b"ok", b"\xff"]).view(pa.string()))
    plain = result(check(field("code", pattern="k$")), "source")
    with as_if_large():
        found = result(check(field("code", pattern="k$")), "source")
    assert (found.status, found.message) == (plain.status, plain.message)
    assert "cannot be read" in found.message


@pytest.mark.parametrize("seed", range(4))
def test_values_that_are_cast_beside_their_text_are_the_same(seed):
    chance = random.Random(seed)
    written = {
        "n": ["1", "-7", "", " ", "99999999999999999999"],
        "x": ["0.25", "3", "", "1e-7", "2.5E+3", "1e999"],
        "b": ["true", "False", "maybe", ""],
        "at": ["2026-03-01 10:00:00", "2026-03-01T10:00:00+02:00", "2026-02-30", ""],
        "s": ["AB1", "é", "", "NULL"],
    }
    choices = {name: chance.sample(values, len(values) - seed % 3) for name, values in written.items()}
    for number in range(2):
        Path(f"t/k={number}").mkdir(parents=True)
        rows = [[row, *map(chance.choice, choices.values())] for row in range(60)]
        with Path(f"t/k={number}/0.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["id", *choices], *rows])
    terms = contract(
        field("id", "integer", primaryKey=True),
        field("k", "integer", maximum=0),
        field("n", "integer", minimum=0, required=True),
        field("x", "number", maximum=1),
        field("b", "boolean"),
        field("at", "timestamp", timezone=False),
        field("s", pattern="^[A-Z]+[0-9]$"),
        field("absent", "number"),
        path="t/*/*.csv",
        reader={"nullValues": ["NULL"]} if seed == 3 else None,
    )
    plain = comparable(measure(terms, cache={}))
    with as_if_large(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(staging, "_SLOW_SQL", ())
        patch.setattr(staging, "_copy_to_new_table", pytest.fail)
        assert comparable(measure(terms, cache={})) == plain


@pytest.mark.parametrize(("labels", "expected"), [(1000, "label"), (1001, None), (5000, None)])
def test_a_label_that_only_later_rows_show_to_be_too_varied_is_no_segment(labels, expected, monkeypatch):
    monkeypatch.setattr(breakdowns, "_PREVIEW_ROWS", 50)
    label = ["bad"] * 100 + [None] + [str(number % (labels - 1)) for number in range(6000)]
    parquet(label=label, n=[-1 if value == "bad" else 1 for value in label])
    segment = result(check(field("label"), field("n", "integer", minimum=0)), "minimum").segment
    assert (segment and segment.field) == expected


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_the_failing_rows_rule_out_change_no_segment(seed, monkeypatch):
    chance = random.Random(seed)
    labels = {
        name: [str(chance.randrange(count)) for _ in range(600)] for name, count in {"a": 2, "b": 9, "c": 40}.items()
    }
    shares = {f"n{number}": chance.uniform(0.01, 0.3) for number in range(25)}
    numbers = {
        name: [-(chance.random() < (share if label == "0" and seed else 0.006)) for label in labels["b"]]
        for name, share in shares.items()
    }
    parquet(**labels, **numbers)
    terms = contract(*map(field, labels), *(field(name, "number", minimum=0) for name in numbers))
    quick = measure(terms)
    assert any(getattr(count, "concentration", None) for count in quick.measurements.values()) == bool(seed)
    monkeypatch.setattr(breakdowns, "_may_hold_segment", lambda *_: True)
    monkeypatch.setattr(breakdowns, "_MAX_RULES_PER_PASS", 1)
    assert comparable(measure(terms)) == comparable(quick)
