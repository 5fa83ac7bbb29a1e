"""The types that every SQL server has, on every path that data takes. A column holds two close values."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

import contract_ops
from contract_ops_tests.building import DAILY, DAY, NOW, contract, failures, field
from contract_ops_tests.conformance.test_types import AT, NO_REPEATS, YESTERDAY, assert_each_is_profiled
from contract_ops_tests.databases import DATABASES, on_databases
from contract_ops_tests.engines.test_survey import survey

LAST_MOMENT = datetime(1969, 12, 31, 23, 59, 59, 999999)
COLUMNS = {
    "flag": ("boolean", pa.bool_(), [True, False]),
    "small": ("integer", pa.int16(), [-32767, 32767]),
    "big": ("integer", pa.int64(), [2**63 - 1, 2**63 - 2]),
    "wide": ("number", pa.float64(), [0.1, 0.10000000000000002]),
    "exact": ("number", pa.decimal128(12, 2), [Decimal("9999999999.99"), Decimal("9999999999.98")]),
    "cased": ("string", pa.string(), ["größe", "Größe"]),
    "padded": ("string", pa.string(), ["", " "]),
    "day": ("date", pa.date32(), [date(1000, 1, 1), date(9999, 12, 31)]),
    "clock": ("time", pa.time64("us"), [time(23, 59, 59, 999999), time(23, 59, 59, 999998)]),
    "naive": ("timestamp", pa.timestamp("us"), [LAST_MOMENT, LAST_MOMENT.replace(microsecond=999998)]),
    "zoned": ("timestamp", pa.timestamp("us", "UTC"), [LAST_MOMENT.replace(tzinfo=UTC), NOW]),
}


def table(times, choose):
    """`choose(row, position)` gives the index of a column's value, or None for a null."""
    columns = {"at": times}
    for position, (name, (_, arrow_type, values)) in enumerate(COLUMNS.items()):
        chosen = (choose(row, position) for row in range(len(times)))
        columns[name] = pa.array([None if index is None else values[index] for index in chosen], arrow_type)
    return pa.table(columns)


def fields(**rules):
    return [field(name, logical, **rules) for name, (logical, *_) in COLUMNS.items()]


@on_databases(*DATABASES)
def test_every_type_is_checked_profiled_and_split(database, cli):
    count = len(COLUMNS)
    rows = table([YESTERDAY] * (count + 3), lambda row, position: None if row == count + 2 else int(row == position))
    database.store({"t": rows})
    terms = contract(AT, *fields(required=True), quality=NO_REPEATS, servers=database.servers, ours={"window": DAILY})
    report = contract_ops.Monitor(terms, ":memory:").run(as_of=NOW)
    assert failures(report) == {"duplicateValues": 1} | {f"{name}.required": 1 for name in COLUMNS}
    assert_each_is_profiled(report, COLUMNS)

    written = []
    for options in ({"servers": database.servers}, {}):
        pq.write_table(rows, "t.parquet")
        contract(AT, *fields(), **options)
        cli("split", "c.yaml", "--accepted", "good.parquet", "--rejected", "bad.csv")
        accepted = pq.read_table("good.parquet", columns=list(COLUMNS)).to_pylist()
        written.append(sorted([str(value).removesuffix("+00:00") for value in row.values()] for row in accepted))
    assert written[0] == written[1]


@on_databases(*(name for name, kind in DATABASES.items() if kind.summarises))
def test_the_least_change_of_any_value_changes_its_windows_digest(database):
    count = len(COLUMNS)
    times = [YESTERDAY - day * DAY for day in range(2 * count + 1)]
    terms = contract(AT, *fields(), servers=database.servers, ours={"window": DAILY})
    database.store({"t": table(times, lambda row, position: 0)})
    before = survey(terms)
    database.store({"t": table(times, lambda row, position: None if row == count + position else int(row == position))})
    after = survey(terms)
    assert [window.start.date() for window in after.windows if after.windows[window] == before.windows[window]] == [
        times[-1].date()
    ]
