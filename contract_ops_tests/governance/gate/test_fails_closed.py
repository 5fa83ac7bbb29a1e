"""Whenever some data fails the old contract and passes the new one, the gate reports a weakened guarantee.

Each topic has settings, from which contracts are drawn, and flaws, from which files are drawn. For two contracts that
differ in one setting, the gate must report a weakening, or else the real engine must find no such file.
`GATE_SEEDS` sets the number of seeds.
"""

import os
import random
from functools import cache
from itertools import permutations

import pytest

import contract_ops
from contract_ops.governance.gate.compare import compare_contracts
from contract_ops_tests.building import DAILY, NOW, contract, custom, field, own, query, text

SEEDS = range(int(os.environ.get("GATE_SEEDS", "1")))
FRESH = "2026-03-02T05:00:00Z"


def numbers(kind, low, high, rule, severity, nulls):
    quality = [rule | {"severity": severity}] if rule else []
    return [field("n", **kind, **low, **high, quality=quality)], {"reader": {"nullValues": nulls}}


def texts(shape, key, rule, duplicates, extra, undeclared):
    fields = [field("a", **shape, **key, quality=rule), field("b"), *extra]
    return fields, {"quality": duplicates, "table": {"customProperties": custom(undeclaredFields=undeclared)}}


def sql(rule, place):
    rules = {place: [rule]}
    fields = [field(name, "integer", quality=rules.get(name, [])) for name in "ab"]
    derived = field("m", "integer", quality=rules.get("m", [])) | {"semanticType": "measure", "transformLogic": "1"}
    return [*fields, derived], {"quality": rules.get("t", [])}


def aggregates(expression, by, limit, tolerance):
    metric = own("metric", expression=expression, **by, **limit)
    reconcile = own("reconcile", expression="sum(a)", against="t", againstExpression="sum(b)", **tolerance)
    return [field(name, "integer") for name in "abg"], {"quality": [metric, reconcile]}


def times(other, sla, window, zone):
    fields = [field("at", "timestamp", **zone), field("n", "integer", minimum=0), *other]
    return fields, {"slaProperties": [{"property": "latency", "value": 6, "unit": "h"} | sla], "ours": window}


def null_limit(**limit):
    return {"metric": "nullValues", **limit}


def matching(pattern):
    return [{"metric": "invalidValues", "arguments": {"pattern": pattern}, "mustBe": 0}]


def condition(expression):
    return own("condition", expression=expression)


# A topic: how a contract is made, the values of each setting, a clean file's columns, and flaws as other columns.
TOPICS = {
    "numbers": (
        numbers,
        {
            "kind": [{"kind": "integer"}, {"kind": "number"}, {"kind": "integer", "format": "i64"}],
            "low": [{"minimum": 0}, {"exclusiveMinimum": 0}, {"exclusiveMinimum": -2}, {}],
            "high": [{}, {"exclusiveMaximum": 9}],
            "rule": [null_limit(mustBe=0), null_limit(mustBe=0, unit="percent"), null_limit(mustBeLessThan=2), None],
            "severity": ["error", "warning"],
            "nulls": [[], ["-1"]],
        },
        {"n": [1, 2], "x": [1, 2]},
        [{"n": [1, flaw]} for flaw in (-1, 0, "", 2**63)],
    ),
    "texts": (
        texts,
        {
            "shape": [{"physicalType": "varchar(3)"}, {"enum": ["p", "q", "p  q"]}, {}],
            "key": [{}, {"unique": True}, {"required": True}],
            "rule": [matching("^(p|q|long|p q)$"), matching("^(p|q|long|p  q)$"), []],
            "duplicates": [
                [{"metric": "duplicateValues", "mustBe": 0}],
                [query("SELECT count(*) - (SELECT count(*) FROM (SELECT DISTINCT * FROM t)) FROM t")],
                [],
            ],
            "extra": [[], [field("c")]],
            "undeclared": ["ignore", "fail"],
        },
        {"a": ["p", "q"], "b": [1, 1], "c": [1, 2]},
        [{}, *({"a": ["p", flaw]} for flaw in ("p", "long", "p  q"))],
    ),
    "sql": (
        sql,
        {
            "rule": [
                condition("a > 0 -- not empty\nAND b >= 0"),
                condition("a > 0 -- not empty AND b >= 0"),
                condition("A>0 /* not /* ever */ empty */ and B>=0"),
                condition("{property} > 0"),
                query("SELECT count(*) FROM {object} WHERE {property} < 0"),
            ],
            "place": ["a", "b", "t", "m"],
        },
        {"a": [1, 2], "b": [1, 2]},
        [{"a": [1, -1]}, {"b": [1, -1]}],
    ),
    "aggregates": (
        aggregates,
        {
            "expression": ["sum(a)", "max(a)"],
            "by": [{"by": "g"}, {}],
            "limit": [{"mustBeGreaterThan": 0}, {"mustBeGreaterThan": -1.5}, {}],
            "tolerance": [{}, {"tolerancePercent": 20}],
        },
        {"a": [1, 9], "b": [1, 9], "g": [1, 2]},
        [{"a": [-1, 11]}, {"a": [1, 10]}],
    ),
    "times": (
        times,
        {
            "other": [[], [field("seen", "timestamp")]],
            "sla": [{}, {"element": "t.at"}, {"value": 2, "unit": "d"}, {"element": "t.seen"}],
            "window": [{}, {"window": DAILY}, {"window": DAILY | {"every": "PT1H"}}],
            "zone": [{}, {"defaultTimezone": "America/New_York"}],
        },
        {"at": ["2026-02-01T00:00:00Z", FRESH], "n": [1, 1], "seen": [FRESH, FRESH]},
        [{"at": ["2026-03-01T21:00:00"] * 2}, {"n": [-1, 1]}, {"at": ["2026-03-01T09:00:00Z", FRESH], "n": [-1, 1]}],
    ),
}


def to_csv(columns):
    return "".join(",".join(map(str, row)) + "\n" for row in (columns, *zip(*columns.values(), strict=True)))


def draw_families(settings, rng, seed):
    """Lists of choices that differ in one setting, and have random values for the others.

    The first seed also varies each setting among the first values, with which every rule is enforced.
    """

    def family(base, name):
        return [tuple((base | {name: index}).items()) for index in range(len(settings[name]))]

    drawn = {name: rng.choice([0, rng.randrange(len(values))]) for name, values in settings.items()}
    if seed:
        return [family(drawn, name) for name in settings]
    return [family(drawn, rng.choice(list(settings))), *(family(dict.fromkeys(settings, 0), name) for name in settings)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("topic", TOPICS)
def test_data_that_only_the_new_contract_passes_means_a_weakened_guarantee(topic, seed):
    make, settings, clean, flaws = TOPICS[topic]
    rng = random.Random(f"{topic} {seed}")
    files = [to_csv(clean | flaw) for flaw in flaws] + [to_csv(clean | rng.choice(flaws) | rng.choice(flaws))]

    @cache
    def load(choice):
        fields, options = make(**{name: settings[name][index] for name, index in choice})
        return contract(*fields, path="t.csv", **options)

    @cache
    def health(choice, file):
        text("t.csv", file)
        return {result.health for result in contract_ops.check(load(choice), as_of=NOW).results}

    def is_reported(old, new):
        return any("forward" in change.type.breaks for change in compare_contracts(load(old), load(new)))

    pairs = [pair for family in draw_families(settings, rng, seed) for pair in permutations(family, 2)]
    let_through = [pair for pair in pairs if not is_reported(*pair)]
    missed = [
        (old, new, file)
        for old, new in let_through
        for file in dict.fromkeys(files)
        if "fail" in health(old, file) and not health(new, file) & {"fail", "error"}
    ]
    assert missed == []
    assert 0 < len(let_through) < len(pairs)
