"""Work whose every effect can be counted afterwards."""

from collections import Counter
from pathlib import Path

import duckdb

from contract_ops.alerts.dispatcher import drain_outbox
from contract_ops.common.clock import Clock
from contract_ops.common.settings import load_settings
from contract_ops.store import incidents, outbox, reports, status
from contract_ops.store.database import Store
from contract_ops_tests.building import field, parquet, write_contract

ID, X = field("id", "integer", primaryKey=True), field("x", "integer", minimum=0)
LAX = field("x", "integer", minimum=-1)
STORE = "h.duckdb"
SPLIT = ("split", "c.yaml", "--accepted", "good.csv", "--rejected", "bad.csv")
REPLAY = ("replay", "c.yaml", "--accepted", "later.csv", "--rejected", "bad.csv")


def failing(*names):
    """The arguments that run a new contract of each name. Each gives one report, profile, incident and alert."""
    if not Path("t.parquet").exists():
        parquet(x=[-1, 1])
    return ["run", *(write_contract(X, id=name, file=f"{name}.yaml") for name in names), "--format", "json"]


def recorded(store, acknowledged=()):
    """The contracts in the store. Each must be there whole, and each acknowledged report just as it was printed."""
    with Store(store).reading() as db:
        found = {key.contract: reports.load_history(db, key) for key in reports.list_history_keys(db)}
        opened = {incident.id: incident.stream.contract for incident in incidents.load_all(db)}
        queued = [opened[row["incident_id"]] for row in db.query("SELECT incident_id FROM outbox")]
        profiled = [row["contract"] for row in db.query("SELECT contract FROM profiles")]
        described = [key.contract for key in status.load_summaries(db)]
        (results,) = db.query("SELECT count(*) AS count FROM verdicts")
    assert [sorted(names) for names in (opened.values(), queued, profiled, described)] == [sorted(found)] * 4
    sizes = [len(report.results) for (report,) in found.values()]
    assert len(set(sizes)) <= 1 and results["count"] == sum(sizes)
    assert [found[record["contract"]][0].to_dict() for record in acknowledged] == list(acknowledged)
    return set(found)


def heard(store, slack):
    """How often Slack has been told of each contract, once all that waits has been sent."""
    history, before = Store(store), None
    while True:
        with history.reading() as db:
            waiting = len(outbox.load_pending(db))
        if not waiting:
            return Counter(message.payload["text"].partition(":")[0] for message in slack.messages)
        assert waiting != before
        before = waiting
        drain_outbox(history, load_settings(), Clock())


def batch(rows):
    """Of each three rows, one is good, one passes the lax contract, and one never passes."""
    write_contract(ID, X)
    parquet(id=range(rows), x=[-(n % 3) for n in range(rows)])
    return [list(range(kind, rows, 3)) for kind in range(3)]


def ids(path, where="TRUE"):
    """None if there is no such file."""
    if not Path(path).exists():
        return None
    with duckdb.connect() as connection:
        return sorted(int(row_id) for (row_id,) in connection.sql(f"SELECT id FROM '{path}' WHERE {where}").fetchall())


def leftovers():
    return sorted(path.name for path in Path().glob(".*"))


def remove(*patterns):
    for path in [path for pattern in patterns for path in Path().glob(pattern)]:
        path.unlink()


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.name != f"{STORE}.lock"}
