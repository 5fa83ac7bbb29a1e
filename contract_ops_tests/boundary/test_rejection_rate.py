from pathlib import Path

import pytest

from contract_ops.boundary.split import split_to_files
from contract_ops.common.settings import load_settings
from contract_ops_tests.building import DAILY, DAY, MIDNIGHT, NOW, contract, field, text

LIMITED = {"window": DAILY, "deadLetter": {"maxRejectedPercent": 5}}


def lines(age, good=100, bad=0, timeless=0, malformed=0):
    at = f"{MIDNIGHT - age * DAY:%Y-%m-%dT%H:%M:%SZ}"
    return f"{at},1\n" * good + f"{at},-1\n" * bad + "soon,1\n" * timeless + "a,b,c\n" * malformed


def days(ages, **counts):
    return "".join(lines(age, **counts) for age in ages)


PAST = days(range(60, 1, -1))


def split(*files, as_batch=False, ours=LIMITED):
    for number, content in enumerate(files):
        text(f"lake/{number}.csv", f"at,x\n{content}")
    fields = field("at", "timestamp"), field("x", "integer", minimum=0)
    loaded = contract(*fields, path="lake/*.csv", ours=ours)
    data = "lake/*.csv" if as_batch else None
    found = split_to_files(loaded, data, None, Path("good.parquet"), Path("bad.parquet"), load_settings(), NOW)
    assert bool(found.blockers) == (found.rejection_rate.status == "fail")
    return found.rejection_rate


def test_a_rejected_day_fails_however_many_good_days_are_before_it():
    rate = split(PAST + lines(1, good=0, bad=100) + lines(0, good=0, bad=20))
    assert (rate.status, rate.value, rate.rows, Path("good.parquet").exists()) == ("fail", 100, 20, False)
    assert rate.message == (
        "in the window of 2026-03-02, 20 of 20 rows (100%) are rejected; the limit is also exceeded in 1 more window; "
        "in all, 120 of 6,020 rows (1.993%) are rejected"
    )


@pytest.mark.parametrize(
    ("files", "status", "value"),
    [
        ([days(range(60, 0, -1), good=95, bad=5)], "pass", 5),
        ([lines(1) + lines(9, good=0, bad=1)], "pass", 1),  # a straggler
        ([PAST + lines(0, good=0, bad=2)], "pass", 2),  # the first rows of a day
        ([PAST + lines(0, good=0, bad=6)], "fail", 6),
        ([PAST + lines(1, good=15, bad=5)], "fail", 25),  # a quiet day
        ([days(range(60, 0, -1), good=97, timeless=2, malformed=1)], "pass", 3),
        ([PAST + lines(1, good=0, timeless=100)], "fail", 50),
        ([PAST + lines(1, good=0, malformed=100)], "fail", 50),
        ([PAST, lines(1, good=0, timeless=100)], "fail", 100),
        ([PAST, lines(1, good=0, timeless=20) + lines(1, good=80)], "fail", 20),
        ([lines(1, good=0, timeless=3)], "fail", 100),
        ([""], "pass", 0),
    ],
    ids=range(12),
)
def test_the_rate_is_that_of_the_worst_window(files, status, value):
    rate = split(*files)
    assert (rate.status, rate.value) == (status, value)


def test_a_long_past_day_holds_back_a_batch_but_not_the_servers_whole_table():
    content = lines(61, good=0, bad=100) + PAST
    assert (split(content).status, split(content, as_batch=True).status) == ("pass", "fail")


def test_without_a_window_the_rate_is_that_of_all_rows():
    rate = split(PAST + lines(1, good=0, bad=100), ours={"deadLetter": {"maxRejectedPercent": 5}})
    assert (rate.status, rate.message) == ("pass", "100 of 6,000 rows (1.667%) are rejected")
