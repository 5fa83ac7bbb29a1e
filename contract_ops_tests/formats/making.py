"""Write samples of the present formats into a new folder: `python -m contract_ops_tests.formats.making FOLDER`.

Run it once for each new format, with the format's number as the folder's name. It writes the store, the dead letters
or both, whichever have that format. The samples of a released format are never made again.
"""

import gzip
import os
import sys
import tempfile
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

from contract_ops.boundary import dead_letters
from contract_ops.boundary.dead_letters import DeadLetterTable
from contract_ops.cli.app import main
from contract_ops.common import sql
from contract_ops.common.clock import Clock
from contract_ops.contracts.model import Consumer
from contract_ops.engines.duckdb.connection import connect
from contract_ops.model.measurements import Partition
from contract_ops.model.observations import Dismissal, DriftState
from contract_ops.model.results import HistoryKey, Segment
from contract_ops.sources.context import SourceContext
from contract_ops.store import dismissals, gate_results, migrations, notices, offsets
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Store
from contract_ops_tests.building import DAILY, DAY, HOUR, MIDNIGHT, NOW, field, own, parquet, text, write_contract
from contract_ops_tests.slack_server import TOKEN, SlackServer

DEAD_LETTER_FILES = ("bad.parquet", "bad.csv", "bad.tsv", "bad.jsonl", "bad.json", "bad.csv.gz")
HISTORY_KEY = HistoryKey("c", 1, "lake")
DRIFT_STATE = DriftState("scale", NOW, 100.0, ungraded=True)
DISMISSAL = Dismissal(
    object="t",
    path="x",
    state=DriftState("segment_scale", NOW - DAY, 0.01, severity="error", segment=Segment("s", "größe"), score=40.0),
    reason="a sale",
    by="ana",
    at=NOW,
)


def daily_contract(kind="integer", file="c.yaml"):
    x = field("x", kind, minimum=0, quality=[own("distance", method="ks", threshold=0.9)])
    terms = {"window": DAILY, "alerting": {"escalateTo": "#leads", "escalateAfter": "PT1H"}}
    write_contract(field("at", "timestamp"), x, field("s", enum=["ok"]), ours=terms, file=file)


def daily_data(days, bad_day=2):
    """Two rows a day. One day breaks two rules, by default the third."""
    rows = [(MIDNIGHT + (day - 3) * DAY, x, day == bad_day) for day in range(days) for x in (1, 2)]
    parquet(
        at=[at for at, _, _ in rows],
        x=[-1 if bad and x == 1 else x for _, x, bad in rows],
        s=["größe" if bad else "ok" for _, _, bad in rows],
    )


def batch_contract(least):
    fields = field("id", "integer", primaryKey=True), field("x", "integer", minimum=least), field("s")
    write_contract(*fields, ours={"deadLetter": {"retention": "P30D"}})


def _command(line, at=NOW):
    with suppress(SystemExit), patch.object(Clock, "now", return_value=at):
        main([*line.split(), "--as-of", at.isoformat()])


def _store():
    daily_contract()
    daily_contract("number", "next.yaml")
    daily_data(3)
    with (
        SlackServer() as slack,
        patch("socket.gethostname", return_value="sample"),
        patch("contract_ops.monitor.contract_files._absolute", lambda path: f"/contracts/{Path(path).name}"),
    ):
        os.environ.update(
            SLACK_BOT_TOKEN=TOKEN, CONTRACT_OPS_SLACK_API_URL=slack.api_url, CONTRACT_OPS_STORE="h.duckdb"
        )
        _command("run c.yaml")
        slack.down = True
        _command("mute c --rule t.s.enum --for 30d --reason migrating --by ana")
        _command("run c.yaml", NOW + HOUR)
    _command("gate c.yaml next.yaml --store h.duckdb")
    with Store("h.duckdb").writing() as db:
        gate_results.save_observed_consumers(
            db, "c", [Consumer(name="board", uses=("t.x",))], NOW, replace_existing=True
        )
        notices.mark_sent(db, HISTORY_KEY, "audit", NOW, '["t.x"]')
        offsets.advance(db, HISTORY_KEY, {}, {"t": {Partition("cluster", "orders", 0): 42}})
        baselines = BaselineRepository(HISTORY_KEY)
        (newest,) = baselines.load_latest(db, 1)["t"]
        younger = replace(newest, drift_states={"x": (DISMISSAL.state,)})
        baselines.save_states(db, "t", replace(newest, drift_states={"x": (DRIFT_STATE,)}, earlier=(younger,)))
        dismissals.add(db, HISTORY_KEY, DISMISSAL)
    return gzip.compress(Path("h.duckdb").read_bytes(), mtime=0)


def _dead_letters(name):
    """Row 2 has been released. Rows 3 and 4 are too low, row 5 repeats a key, and the last line is ragged."""
    text("in.csv", 'id,x,s\n1,1,a\n2,-1,b\n3,-2,=1+1\n4,-2,"größe,\n""4"""\n1,-2,twin\n9,9,9,9\n')
    batch_contract(0)
    _command(f"split c.yaml --data in.csv --accepted good.csv --rejected {name}")
    batch_contract(-1)
    Path("first.csv").unlink(missing_ok=True)
    _command(f"replay c.yaml --accepted first.csv --rejected {name}")
    with SourceContext(connect(), timeout=1) as context:
        letters, here = DeadLetterTable.read(context, Path(name)), sql.literal(f"{Path.cwd()}/")
        relative = ", ".join(f"{column} = replace({column}, {here}, '')" for column in ("_published", "_released"))
        letters.query(f"UPDATE {letters.table} SET {relative}")
        letters.write(Path(name), Path(name))
    return Path(name).read_bytes()


if __name__ == "__main__":
    folder, samples = Path(sys.argv[1]), {}
    with tempfile.TemporaryDirectory() as work, chdir(work):
        if folder.name == str(migrations.FORMAT_VERSION):
            samples["history.duckdb.gz"] = _store()
        if folder.name == str(dead_letters.FORMAT_VERSION):
            samples |= {name: _dead_letters(name) for name in DEAD_LETTER_FILES}
    folder.mkdir(exist_ok=True)
    for name, content in samples.items():
        with (folder / name).open("xb") as file:
            file.write(content)
