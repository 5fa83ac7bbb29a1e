"""Lay out the sample workspace, and replay its last days through the real monitor."""

from __future__ import annotations

import shutil
from datetime import datetime, timedelta
from pathlib import Path

from contract_ops.cli.demo.datasets import ORDERS_STALL_AGE, ORDERS_STALL_DURATION, DemoLake, generate_query_log
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.settings import Settings
from contract_ops.contracts.loader import DEFAULT_FOLDERS, load
from contract_ops.monitor.runner import Runner
from contract_ops.store import reports
from contract_ops.store.database import Store

SERVER = "demo"

_DATA = Path("data")
_LAKE = _DATA / "lake"
_MARKER = _LAKE / ".contract-ops-demo"  # shows that the demo made this folder, and so may overwrite it
QUERY_LOG = _LAKE / "queries.csv"
_FALLBACK_FOLDER = Path("contract-ops-demo")
_PACKAGE = Path(__file__).parent
# A wheel carries the files inside the package; a checkout has them at its top.
_SHIPPED_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[2] / "data"

_HOUR = timedelta(hours=1)
_ORDERS_RECOVERY_AGE = ORDERS_STALL_AGE - ORDERS_STALL_DURATION
# How long before now each contract's past runs were. Those of orders lie before, in and after its stall.
_PAST_RUN_AGES = {
    "flights": [],
    "orders": [
        ORDERS_STALL_AGE + _HOUR,
        ORDERS_STALL_AGE - 7 * _HOUR,
        *(_ORDERS_RECOVERY_AGE - hours * _HOUR for hours in range(3)),
    ],
    "events": [hours * _HOUR for hours in range(24, 0, -3)],
    "revenue": [],
}


def choose_folder() -> Path:
    """Return the working folder, or a subfolder if the demo would mix with someone's own contracts or data there."""
    for folder in (Path(), _FALLBACK_FOLDER):
        is_earlier_demo = (folder / _MARKER).exists()
        is_fresh_checkout = (folder / _DATA).resolve() == _SHIPPED_DATA.resolve() and not (folder / _LAKE).exists()
        is_unused = not any((folder / name).exists() for name in (_DATA, *DEFAULT_FOLDERS))
        if is_earlier_demo or is_fresh_checkout or is_unused:
            return folder
    raise ContractOpsError(f"{_FALLBACK_FOLDER} holds files that are not the demo's; run the demo in an empty folder")


def demo_settings(ui_url: str) -> Settings:
    """Return the demo's settings. They ignore the environment, which may name a real store or a real Slack."""
    return Settings.model_construct(ui_url=ui_url, print_alerts=True, queries=str(QUERY_LOG))


def build(settings: Settings, now: datetime) -> list[Path]:
    """Build the demo in the working folder, and return the contracts' paths.

    An earlier demo's data and history are replaced. A contract that was edited is kept.
    """
    _LAKE.mkdir(parents=True, exist_ok=True)
    _MARKER.touch()
    _copy_shipped_files()
    paths = {name: _DATA / "contracts" / f"{name}.odcs.yaml" for name in _PAST_RUN_AGES}
    store = Store(settings.store)
    runners = {name: Runner(load(path), store, settings) for name, path in paths.items()}
    for name, runner in runners.items():
        shutil.rmtree(_LAKE / name, ignore_errors=True)
        with store.writing() as db:
            reports.delete_history(db, runner.history_key)
    lake = DemoLake(_LAKE, _SHIPPED_DATA / "samples" / "flights.parquet", now)
    generate_query_log(now).to_csv(QUERY_LOG, index=False)
    lake.deliver_revenue(now)
    for time, name in _run_schedule(now):
        lake.deliver_until(time)
        runners[name].run(as_of=time)
    return list(paths.values())


def _copy_shipped_files() -> None:
    """Copy the sample contracts, their runbooks and the README into the working folder, unless they are there."""
    for shipped in (_SHIPPED_DATA / "README.md", *_SHIPPED_DATA.glob("contracts/*"), *_SHIPPED_DATA.glob("runbooks/*")):
        target = _DATA / shipped.relative_to(_SHIPPED_DATA)
        if not target.exists():
            target.parent.mkdir(exist_ok=True)
            shutil.copyfile(shipped, target)


def _run_schedule(now: datetime) -> list[tuple[datetime, str]]:
    """Return the time and the dataset of every run, oldest first. Each dataset's last run is now."""
    return sorted((now - age, name) for name, ages in _PAST_RUN_AGES.items() for age in (*ages, timedelta()))
