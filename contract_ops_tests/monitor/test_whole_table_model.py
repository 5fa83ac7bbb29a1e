"""Random histories of a changing table, against a model that simply looks at every row after each run."""

import os
import random
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from contract_ops import Monitor
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, field, write_contract
from contract_ops_tests.databases import DATABASES

SEEDS = range(int(os.environ.get("MODEL_SEEDS", "2")))
RUNS = 20  # so that no breach lasts for the 30 days after which it is closed
START = MIDNIGHT - 40 * DAY
FAR_FUTURE = MIDNIGHT + 40 * 365 * DAY
TIME = pa.timestamp("us", "UTC")
SCHEMA = pa.schema({"id": pa.int64(), "at": TIME, "updated": TIME, "x": pa.int64(), "owner": pa.int64()})
OWNERS = range(12)


@dataclass(frozen=True)
class Row:
    id: int
    at: datetime | None
    updated: datetime
    x: int | None
    owner: int
    file: str

    @property
    def scope(self):
        return None if self.at in (None, FAR_FUTURE) else self.at.date()

    def values(self):
        return {name: getattr(self, name) for name in SCHEMA.names}


class Files:
    """A file for each load. Only the files whose rows have changed are written again."""

    shows_updates = True

    def __init__(self):
        self.options, self.window, self.written = {"path": "{model}/*.parquet"}, DAILY, {}

    def save(self, rows, owners):
        files = {"owners/all": pa.table({"id": pa.array(sorted(owners), pa.int64())})}
        for name in {row.file for row in rows}:
            files[f"t/{name}"] = pa.Table.from_pylist([row.values() for row in rows if row.file == name], SCHEMA)
        for name in self.written.keys() - files.keys():
            Path(f"{name}.parquet").unlink()
        for name, table in files.items():
            if name not in self.written or not table.equals(self.written[name]):
                Path(name).parent.mkdir(exist_ok=True)
                pq.write_table(table, f"{name}.parquet")
        self.written = files


class Database:
    """A server that cannot hash rows shows updates only by `updatedColumn`."""

    def __init__(self, database, has_updated_column, hashes_rows):
        self.database, self.shows_updates = database, has_updated_column or hashes_rows
        self.options = {"servers": database.servers}
        self.window = DAILY | ({"updatedColumn": "t.updated"} if has_updated_column else {})

    def save(self, rows, owners):
        orders = pa.Table.from_pylist([row.values() for row in rows], SCHEMA)
        self.database.store({"t": orders, "owners": pa.table({"id": pa.array(sorted(owners), pa.int64())})})


class Shop:
    """The table, its contract, and the things that happen to them."""

    def __init__(self, seed, source):
        self.random, self.source = random.Random(seed), source
        self.now, self.rows, self.owners, self.next_id = START + HOUR, [], set(OWNERS), 0
        self.minimum, self.maximum = 1, None
        for days in range(1, 21):
            self.insert(START - days * DAY + HOUR, 3, file=f"first{days // 3}")

    def insert(self, at, count=1, **values):
        for _ in range(count):
            self.next_id += 1
            owner = self.random.choice(sorted(self.owners))
            row = Row(self.next_id, at, self.now, self.random.choice([5, 6, 7, 2, 60]), owner, f"{self.now:%j}")
            self.rows.append(replace(row, **values))

    def change(self, row, **values):
        self.rows[self.rows.index(row)] = replace(row, updated=self.now, **values)

    def some_past_time(self):
        return self.now - timedelta(days=self.random.randrange(1, 20))

    def bad_value(self):
        return self.random.choice([-1, None])

    def append_bad_row(self):
        self.insert(self.now, x=self.bad_value())

    def add_late_row(self):
        self.insert(self.some_past_time(), x=5)

    def add_late_bad_row(self):
        self.insert(self.some_past_time(), x=self.bad_value())

    def add_bad_row_in_no_window(self):
        self.insert(self.random.choice([None, FAR_FUTURE]), x=self.bad_value())

    def add_late_duplicate(self):
        original = self.random.choice([row for row in self.rows if row.scope])
        self.insert(self.some_past_time(), id=original.id, x=5)

    def update_row(self):
        self.change(self.random.choice(self.rows), x=self.random.choice([5, -1, None]))

    def delete_row(self):
        self.rows.remove(self.random.choice(self.rows))

    def delete_owner(self):
        self.owners.discard(self.random.choice(OWNERS))

    def change_a_rule(self):
        if self.random.random() < 0.5:
            self.minimum = 4 - self.minimum
        else:
            self.maximum = None if self.maximum else 50

    def repair_some(self):
        if bad := [row for rows in self.bad_rows().values() for row in rows]:
            self.repair(self.random.choice(bad))

    def repair_all(self):
        self.owners = set(OWNERS)
        while bad := [row for rows in self.bad_rows().values() for row in rows]:
            self.repair(bad[0])

    def repair(self, row):
        self.next_id += 1
        self.change(row, id=self.next_id, x=5, owner=min(self.owners))

    def act(self):
        breaking = [self.append_bad_row, self.add_late_bad_row, self.add_bad_row_in_no_window, self.add_late_duplicate]
        others = [self.add_late_row, self.update_row, self.delete_row, self.delete_owner, self.change_a_rule]
        repairs = [self.repair_some, self.repair_all, self.repair_all]
        self.now += self.random.choice([HOUR, 5 * HOUR, DAY, DAY, DAY + 9 * HOUR])
        self.insert(self.now, 2, x=5)
        for _ in range(self.random.choice([0, 1, 1, 2])):
            self.random.choice(breaking + others + repairs)()

    def publish(self):
        limits = {"minimum": self.minimum} | ({"maximum": self.maximum} if self.maximum else {})
        write_contract(
            field("id", "integer", unique=True),
            field("at", "timestamp"),
            field("updated", "timestamp"),
            field("x", "integer", required=True, **limits),
            field("owner", "integer", relationships=[{"to": "owners.id"}]),
            table={"customProperties": [{"property": "drift", "value": False}]},
            tables=[
                {
                    "name": "owners",
                    "properties": [field("id", "integer")],
                    "customProperties": [{"property": "drift", "value": False}],
                }
            ],
            ours={"window": self.source.window},
            **self.source.options,
        )
        self.source.save(self.rows, self.owners)

    def bad_rows(self):
        """The plain check of the whole table: the rows that break each rule."""
        seen, repeats = set(), []
        for row in sorted(self.rows, key=lambda row: row.at or START - 999 * DAY):
            if row.id in seen:
                repeats.append(row)
            seen.add(row.id)
        with_x = [row for row in self.rows if row.x is not None]
        return {
            "t.id.unique": repeats,
            "t.x.required": [row for row in self.rows if row.x is None],
            "t.x.minimum": [row for row in with_x if row.x < self.minimum],
            "t.x.maximum": [row for row in with_x if self.maximum and row.x > self.maximum],
            "t.owner.foreignKey": [row for row in self.rows if row.owner not in self.owners],
        }

    def breaches(self):
        """The bad rows by rule and day, as what each rule looks at in them."""
        found = {}
        for rule, rows in self.bad_rows().items():
            for row in rows:
                looked_at = {"t.id.unique": row.id, "t.owner.foreignKey": row.owner}.get(rule, (row.at, row.x))
                found.setdefault((rule, row.scope), Counter())[looked_at] += 1
        return found


def _case(source, seed):
    kind = DATABASES.get(source.split()[0], DATABASES["postgres"])
    return pytest.param(source, seed, marks=pytest.mark.xdist_group(kind.group))


# Each database gets other seeds than the rest, and half as many as files do.
_DATABASE_SOURCES = ["postgres with updatedColumn", "mariadb", "sqlite", "url"]
CASES = [_case("files", seed) for seed in SEEDS] + [
    _case(source, seed + number) for number, source in enumerate(_DATABASE_SOURCES) for seed in SEEDS[::2]
]


@pytest.fixture
def source(request):
    name, _, updated_column = request.param.partition(" with ")
    return Files() if name == "files" else Database(DATABASES[name](request), bool(updated_column), name != "url")


def is_covered(report, scope):
    return scope is None or report.covers.start is None or scope >= report.covers.start.date()


def announcements(messages):
    headlines = [(message, message.text.partition("\n")[0]) for message in messages]
    return [message for message, headline in headlines if " failing" in headline and "still failing" not in headline]


@pytest.mark.parametrize(("source", "seed"), CASES, indirect=["source"])
def test_status_and_alerts_follow_the_whole_table(source, seed, slack, cli):
    shop = Shop(seed, source)
    shop.publish()
    assert Monitor("c.yaml").run(as_of=shop.now).status == "pass"
    previous, waived, announced = {}, {}, set()
    for _ in range(RUNS):
        shop.act()
        shop.publish()
        already_sent = len(slack.messages)
        report = Monitor("c.yaml").run(as_of=shop.now)
        sent, breaches = slack.messages[already_sent:], shop.breaches()
        assert not [result for result in report.results if result.status == "error"]

        # A waiver lasts until its day gains a bad row. Unchecked rows are counted, and only where they must be.
        waived = {key: breaches[key] for key, rows in waived.items() if key in breaches and breaches[key] <= rows}
        counting = {key for key in breaches if key not in waived}
        covered = {(rule, scope) for rule, scope in counting if is_covered(report, scope)}
        unchecked_rows = sum(unchecked.rows for unchecked in report.unchecked)
        assert unchecked_rows <= sum(not is_covered(report, row.scope) for row in shop.rows)
        assert bool(unchecked_rows) == (report.covers.start is not None)
        assert not (source.shows_updates and report.unchecked)

        # Every rule with a bad row among those covered is not green, and no other rule is red.
        not_green = {result.rule_id for result in report.problems}
        assert not_green >= {rule for rule, _ in covered}
        assert not_green <= {rule for rule, _ in (counting if source.shows_updates else breaches)}

        # A new breach fails the run and is announced in one message. Nothing is announced without a new bad row.
        new = covered - previous.keys()
        grown = {key for key in counting if not breaches[key] <= previous.get(key, Counter())}
        assert len(announcements(sent)) <= 1
        if new:
            assert report.status == "fail"
            (announcement,) = announcements(sent)
            assert all(rule.rpartition(".")[2] in announcement.text for rule, _ in new)
        if source.shows_updates and not grown:
            assert not announcements(sent)
        announced = {key for key in announced | new if key in counting}

        # "Resolved" comes when the last announced bad row has gone, and never before.
        is_resolved = any("resolved after" in message.text for message in sent)
        incidents = cli("incidents", "--open", "--format", "json", "--as-of", shop.now.isoformat()).records
        assert not (is_resolved and (announced or covered))
        assert bool(incidents) == bool(not_green)

        previous = breaches
        if incidents and source.shows_updates and shop.random.random() < 0.15:
            assert cli("resolve", "c", "--reason", "known", "--as-of", shop.now.isoformat()).code == 0
            waived, announced = dict(breaches), set()
