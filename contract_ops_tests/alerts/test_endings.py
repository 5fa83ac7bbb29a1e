"""What becomes of an incident when its contract's file changes, or when a person ends it."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from contract_ops.common.settings import load_settings
from contract_ops.contracts.loader import load_all
from contract_ops.monitor.contract_files import ContractFiles
from contract_ops.monitor.watchdog import Watchdog
from contract_ops.store.database import Store
from contract_ops_tests.alerts.timeline import NO_DRIFT, SetClock, X, gist
from contract_ops_tests.building import field, latency, parquet, text, write_contract

FILE = "contracts/c.yaml"
BROKEN = "contract: c\nfields: [\n"


def write(*fields, **options):
    write_contract(X, *fields, file=FILE, table=NO_DRIFT, path=str(Path("t.parquet").absolute()), **options)


def tick(folder="contracts", days=0):
    """Do what the sensor does once definitions have been reloaded."""
    loaded, settings, clock = load_all([folder]), load_settings(), SetClock()
    clock.time = datetime.now(UTC) + timedelta(days=days)
    files = ContractFiles(loaded.contracts, loaded.errors, [folder])
    Watchdog(files, Store(settings.store), settings, clock).tick({}, clock.time)


def states(cli):
    return [(record["state"], record["closed_because"]) for record in cli("incidents", "--format", "json").records]


@pytest.fixture
def failing(slack, cli):
    write()
    write_contract(id="old", file="contracts/old.yaml", status="retired")
    parquet(x=[-1])
    assert cli("run", FILE).code == 1


@pytest.mark.usefixtures("failing")
@pytest.mark.parametrize("by_sensor", [False, True])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda: write(status="draft"), "The contract was set to draft."),
        (lambda: write(status="retired"), "The contract was retired."),
        (lambda: Path(FILE).unlink(), "The contract was removed."),
        (lambda: write(version="2.0.0", status="draft"), "A newer major version replaced it."),
    ],
)
def test_a_contract_that_ends_closes_its_incident(slack, cli, change, reason, by_sensor):
    change()
    for _ in range(2):
        tick() if by_sensor else cli("run", "contracts")
    assert states(cli) == [("closed", f"{reason} Still failing when last checked: t.x.minimum.")]
    assert [gist(message) for message in slack.messages[1:]] == ["#owners thread: closed"]


@pytest.mark.usefixtures("failing")
def test_another_deployment_says_nothing_about_it(cli, monkeypatch):
    write_contract(X, version="2.0.0", file="theirs/c.yaml")
    Path(FILE).unlink()
    tick("theirs")
    cli("run", "contracts/old.yaml")
    monkeypatch.setattr("socket.gethostname", lambda: "a container with the same folder")
    tick()
    assert states(cli) == [("open", None)]


@pytest.mark.usefixtures("failing")
def test_a_file_that_stops_loading_tells_its_owner_once_and_keeps_its_incident(slack, cli):
    text(FILE, BROKEN)
    for days in (0, 0, 1):
        tick(days=days)
    assert [gist(message) for message in slack.messages[1:]] == [
        "#owners broadcast: 1 more check failing",
        "#owners thread: 1 check still failing after 1 d",
    ]
    assert [f"{FILE}:3" in message.text for message in slack.messages] == [False, True, False]
    write()
    tick(days=1)
    (record,) = cli("incidents", "--format", "json").records
    assert (record["state"], record["failures"]) == ("open", ["t.x.minimum"])


@pytest.mark.parametrize("by_sensor", [False, True])
def test_run_alerts_the_owner_of_a_broken_file_until_it_loads(slack, cli, by_sensor):
    write()
    parquet(x=[1])
    cli("run", FILE)
    text(FILE, BROKEN)
    assert [cli("run", FILE).code for _ in range(2)] == [2, 2]
    assert [(message.channel, f"{FILE}:3" in message.text) for message in slack.messages] == [("#owners", True)]
    write()
    tick() if by_sensor else cli("run", FILE)
    assert states(cli) == [("resolved", None)]


@pytest.mark.usefixtures("store", "failing")
def test_resolve_waives_the_known_rows_but_not_the_next(slack, cli):
    assert "needs a reason" in cli("resolve", "c", "--reason", " ").err
    assert "status changes at the next run" in cli("resolve", "c", "--reason", "test rows", "--by", "ana").out
    assert states(cli) == [("closed", "Closed by ana: test rows. Waived: t.x.minimum.")]
    assert "no open incident" in cli("resolve", "c", "--reason", "again").err
    assert cli("run", FILE).code == 0
    parquet(x=[-1, -2])
    assert cli("run", FILE).code == 1
    assert [gist(message) for message in slack.messages[1:]] == [
        "#owners thread: closed, not repaired",
        "#owners: 1 check failing",
    ]


def test_resolve_says_what_it_cannot_waive(slack, cli):
    write(field("at", "timestamp"), slaProperties=latency())
    parquet(x=[1], at=[datetime(2020, 1, 1, tzinfo=UTC)])
    cli("run", FILE)
    assert "will alert again if they go on failing: t.at.freshness" in cli("resolve", "c", "--reason", "known").out
    cli("run", FILE)
    assert [state for state, _ in states(cli)] == ["closed", "open"]
