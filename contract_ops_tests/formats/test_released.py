"""What a released version wrote, every later one must open. Mend the code to pass these, and never the samples."""

import gzip
import hashlib
import json
import shutil
from pathlib import Path
from unittest.mock import patch

import pyarrow.parquet as pq
import pytest

from contract_ops import Monitor
from contract_ops.alerts.slack.client import SlackClient
from contract_ops.boundary import dead_letters
from contract_ops.common.settings import load_settings
from contract_ops.store import dismissals, gate_results, migrations, notices, offsets, outbox, window_cache
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.copy import copy_store
from contract_ops.store.database import Store
from contract_ops_tests.building import DAY, HOUR, MIDNIGHT, NOW, result, text
from contract_ops_tests.formats.making import (
    DEAD_LETTER_FILES,
    DISMISSAL,
    DRIFT_STATE,
    HISTORY_KEY,
    batch_contract,
    daily_contract,
    daily_data,
)

SAMPLES = Path(__file__).parent
MIGRATIONS = [
    "08ece78e7260c29604386fbc420dd96020c440a597a91dc2f4ad8952afb461c3",
    "8723537c5d1e826a3ecbbdb0cad9f14ae1882c097a4ac8923a2229cb98b350af",
    "276825d659e5941c9820d787dd2c28f37903b3144d3b732ab368fabd1e162bae",
    "50db39dc9879e7d32fd5252661619f61ca61f2872534d5c981e5d1b42d3c2441",
]
AS_OF = ("--as-of", (NOW + 2 * HOUR).isoformat())


def test_no_released_migration_is_edited():
    digests = [hashlib.sha256(json.dumps(migration).encode()).hexdigest() for migration in migrations.MIGRATIONS]
    assert digests == MIGRATIONS, "a change to the store is a new migration, whose digest is added here"


def test_the_present_formats_have_samples():
    assert (SAMPLES / str(migrations.FORMAT_VERSION) / "history.duckdb.gz").exists(), "see making.py"
    assert all((SAMPLES / str(dead_letters.FORMAT_VERSION) / name).exists() for name in DEAD_LETTER_FILES), (
        "see making.py"
    )


@pytest.fixture(params=sorted(SAMPLES.glob("*/history.duckdb.gz")), ids=lambda path: path.parent.name)
def old_store(request, store):
    """A sample store in its own format, as a file or copied into PostgreSQL."""
    Path("h.duckdb").write_bytes(gzip.decompress(request.param.read_bytes()))
    version = int(request.param.parent.name)
    with patch.multiple(migrations, MIGRATIONS=migrations.MIGRATIONS[:version], FORMAT_VERSION=version):
        if store != "h.duckdb":
            copy_store(Store("h.duckdb"), Store(store))
        with Store(store).reading() as db:
            assert db.query("SELECT version FROM contract_ops_format") == [{"version": version}]
    daily_contract()
    return Store(store)


def test_a_store_opens_whole(old_store, cli, request):
    history = Monitor("c.yaml").history()
    assert [(report.status, len(report.results)) for report in history] == [("pass", 16)] * 2 + [("fail", 16)] * 2
    assert {problem.id: (problem.value, len(problem.samples)) for problem in history[-1].problems} == {
        "t.x.minimum": (1, 1),
        "t.s.enum": (2, 2),
    }
    (incident,) = cli("incidents", "--format", "json", *AS_OF).records
    assert (incident["state"], [mute["reason"] for mute in incident["mutes"]]) == ("escalated", ["migrating"])
    assert "the type went from integer to number" in cli("status", *AS_OF).out
    assert "1 of 2 rows are below 0" in cli("report", *AS_OF).out
    assert (cli("history", "-o", "all.parquet").code, pq.read_table("all.parquet").num_rows) == (0, 64)
    with old_store.reading() as db:
        observed = BaselineRepository(HISTORY_KEY).load(db, NOW - 9 * DAY, NOW + DAY)["t"]
        assert [(observation.profile.rows, observation.drift_states) for observation in observed] == [
            (2, {}),
            (2, {}),
            (2, {"x": (DRIFT_STATE,)}),
        ]
        assert sum(cached.profile.rows for cached in window_cache.load(db, HISTORY_KEY)["t"].values()) == 6
        assert [(message.action, message.channel) for message in outbox.load_pending(db)] == [
            ("update", "#owners"),
            ("post", "#leads"),
        ]
        assert [(consumer.name, consumer.uses) for consumer in gate_results.load_observed_consumers(db)["c"]] == [
            ("board", ("t.x",))
        ]
        assert notices.load_last_sent(db, "audit") == {HISTORY_KEY: (NOW, '["t.x"]')}
        assert offsets.load(db, HISTORY_KEY) == {"t": {("cluster", "orders", 0): 42}}
        is_before_dismissals = int(request.node.callspec.params["old_store"].parent.name) < 3
        assert dismissals.load(db, HISTORY_KEY) == ([] if is_before_dismissals else [DISMISSAL])
        earlier_states = [version.drift_states for version in observed[-1].earlier]
        assert earlier_states == ([] if is_before_dismissals else [{"x": (DISMISSAL.state,)}])
    assert "Accepted as normal: t.x (scale)" in cli("accept", "c").out


def test_stored_windows_have_metrics(old_store):
    frame = Monitor("c.yaml").metrics_frame()
    assert list(frame[frame.metric == "rows"].value) == [2, 2, 2]
    newest = frame[(frame.field == "x") & (frame.window_end == MIDNIGHT)]
    expected = {"null_share": 0, "distinct": 2, "mean": 0.5, "sum": 1, "min": -1, "median": 0.5, "max": 2}
    assert dict(zip(newest.metric, newest.value, strict=True)) == expected


def test_runs_go_on_from_a_store_and_send_what_it_had_queued(old_store, slack):
    SlackClient(load_settings()).post("#owners", {"text": "the incident's first message"})
    daily_data(4)
    monitor = Monitor("c.yaml")
    reports = [monitor.run(as_of=NOW + DAY + run * HOUR) for run in range(3)]
    assert "against 3 earlier windows" in result(reports[0], "distance").message
    assert [report.status for report in reports] == ["warn"] * 3  # the sample's bad rows are still there
    assert not any("resolved" in message.payload["text"] for message in slack.messages)
    daily_data(4, bad_day=None)
    assert monitor.run(as_of=NOW + DAY + 3 * HOUR).status == "pass"
    first, escalation, *_ = slack.messages
    resolved = slack.messages[-2:]
    assert "muted by ana" in first.edits[0]["text"] and "escalated, 1 check failing" in escalation.text
    assert [(message.thread, "resolved after 1 d" in message.text) for message in resolved] == [
        (first.ts, True),
        (escalation.ts, True),
    ]
    assert len({report.window for report in monitor.history()}) == 4


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("*/bad.*")), ids=lambda path: f"{path.parent.name}-{path.name}")
def test_dead_letters_open_whole_and_are_replayed(sample, cli):
    def waiting():
        return {
            record["id"]: record["letters"] for record in cli("dead-letters", sample.name, "--format", "json").records
        }

    shutil.copy(sample, sample.name)
    assert waiting() == {"t.x.minimum": 3, "t.id.primaryKey": 1, "t.wellFormed": 1}
    text("good.csv", "id,x,s\n1,1,a\n")
    batch_contract(-2)
    assert cli("replay", "c.yaml", "--rejected", sample.name, "--accepted", "later.parquet", *AS_OF).code == 0
    assert pq.read_table("later.parquet").to_pydict() == {"id": [3, 4], "x": [-2, -2], "s": ["=1+1", 'größe,\n"4"']}
    assert waiting() == {"t.id.primaryKey": 1, "t.wellFormed": 1}
