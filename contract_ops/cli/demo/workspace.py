"""Lay out the sample workspace, and replay its last days through the real monitor."""

from __future__ import annotations

import shutil
from datetime import datetime, timedelta
from pathlib import Path

from contract_ops.cli.demo.datasets import LATE_LOAD, STALL, DemoLake, query_log
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.settings import Settings
from contract_ops.contracts.loader import DEFAULT_FOLDERS, load
from contract_ops.monitor.runner import Runner
from contract_ops.store import reports
from contract_ops.store.database import Store

SERVER = "demo"

_DATA = Path("data")
_MARKER = _DATA / "lake" / ".contract-ops-demo"
QUERY_LOG = _DATA / "lake" / "queries.csv"
_ASIDE = Path("contract-ops-demo")
_PACKAGE = Path(__file__).parent
# A wheel carries the files inside the package; a checkout has them at its top.
_SHIPPED = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[2] / "data"

_HOUR = timedelta(hours=1)
_RECOVERY = LATE_LOAD - STALL
# How long before now each contract's past runs were.
_RUNS = {
    "flights": [],
    "orders": [LATE_LOAD + _HOUR, LATE_LOAD - 7 * _HOUR, *(_RECOVERY - n * _HOUR for n in range(3))],
    "events": [hours * _HOUR for hours in range(24, 0, -3)],
}


def choose_folder() -> Path:
    """The working folder, unless the demo would mix with someone's own contracts or data there."""
    for folder in (Path(), _ASIDE):
        shipped_here = (folder / _DATA).resolve() == _SHIPPED.resolve() and not (folder / _MARKER).parent.exists()
        untouched = not any((folder / name).exists() for name in (_DATA, *DEFAULT_FOLDERS))
        if (folder / _MARKER).exists() or shipped_here or untouched:
            return folder
    raise ContractOpsError(f"{_ASIDE} holds files that are not the demo's; run the demo in an empty folder")


def settings(ui_url: str) -> Settings:
    """The defaults alone: the environment may name a real store or a real Slack."""
    return Settings.model_construct(ui_url=ui_url, print_alerts=True, queries=str(QUERY_LOG))


def build(demo_settings: Settings, now: datetime) -> list[Path]:
    """Fills the working folder, and returns the contracts' paths. A contract that was edited is kept."""
    _MARKER.parent.mkdir(parents=True, exist_ok=True)
    _MARKER.touch()
    for shipped in (_SHIPPED / "README.md", *_SHIPPED.glob("contracts/*"), *_SHIPPED.glob("runbooks/*")):
        if not (copy := _DATA / shipped.relative_to(_SHIPPED)).exists():
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(shipped, copy)
    paths = {name: _DATA / "contracts" / f"{name}.odcs.yaml" for name in _RUNS}
    store = Store(demo_settings.store)
    runners = {name: Runner(load(path), store, demo_settings) for name, path in paths.items()}
    for name, runner in runners.items():
        shutil.rmtree(_MARKER.parent / name, ignore_errors=True)
        with store.writing() as db:
            reports.delete_history(db, runner.history_key)
    lake = DemoLake(_MARKER.parent, _SHIPPED / "samples" / "flights.parquet", now)
    query_log(now).to_csv(QUERY_LOG, index=False)
    for time, name in sorted((now - before, name) for name, past in _RUNS.items() for before in (*past, timedelta())):
        lake.deliver(time)
        runners[name].run(as_of=time)
    return list(paths.values())
