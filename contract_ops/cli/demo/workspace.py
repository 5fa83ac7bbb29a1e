"""Lay out the sample workspace and replay its last days through the real monitor, or carry on with an earlier one."""

from __future__ import annotations

import json
import os
import shlex
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from pathlib import Path

from filelock import FileLock, Timeout

from contract_ops.cli.demo.datasets import ORDERS_STALL_AGE, ORDERS_STALL_DURATION, DemoLake, generate_query_log
from contract_ops.common.atomic_files import atomic_write, write_text
from contract_ops.common.errors import ContractOpsError
from contract_ops.common.settings import DEFAULT_STORE, STATE_FOLDER, Settings, variable_name
from contract_ops.contracts.loader import DEFAULT_FOLDERS, load
from contract_ops.contracts.variables import RUNBOOKS_VARIABLE
from contract_ops.monitor.runner import Runner
from contract_ops.reporting.dagster_names import asset_name
from contract_ops.store import reports, retention
from contract_ops.store.database import Store

SERVER = "demo"
DAGSTER_HOME = "dagster-demo"  # within the state folder

_DATA = Path("data")
_LAKE = _DATA / "lake"
# It shows that the demo made this folder, and so may overwrite it. It is empty until a build has finished.
_MARKER = _LAKE / ".contract-ops-demo"
_LOCK = _LAKE / ".contract-ops-demo.lock"
QUERY_LOG = _LAKE / "queries.csv"
RUNBOOKS = _DATA / "runbooks"
_CONTRACTS = _DATA / "contracts"
_FALLBACK_FOLDER = Path("contract-ops-demo")
_PACKAGE = Path(__file__).parent
# A wheel carries the files inside the package; a checkout has them at its top.
_SHIPPED_DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[2] / "data"
_FLIGHTS = _SHIPPED_DATA / "samples" / "flights.parquet"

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
CONTRACT_PATHS = {name: _CONTRACTS / f"{name}.odcs.yaml" for name in _PAST_RUN_AGES}


@dataclass(frozen=True)
class _Progress:
    """How far a demo has come."""

    built_at: datetime  # from which its data and its faults are generated
    delivered_until: datetime

    @classmethod
    def read(cls) -> _Progress | None:
        """Return what the marker holds, or None if no build has finished."""
        try:
            return cls(**{name: datetime.fromisoformat(time) for name, time in json.loads(_MARKER.read_text()).items()})
        except (ValueError, TypeError, AttributeError):
            return None

    def write(self) -> None:
        """Put the times in the marker."""
        write_text(json.dumps(asdict(self), default=datetime.isoformat), _MARKER)


def choose_folder() -> Path:
    """Return the working folder, or a subfolder if the demo would mix with someone's own contracts or data there."""
    candidates = (Path(), _FALLBACK_FOLDER)
    for folder in candidates:
        if (folder / _MARKER).exists():
            return folder
    for folder in candidates:
        is_fresh_checkout = (folder / _DATA).resolve() == _SHIPPED_DATA.resolve() and not (folder / _LAKE).exists()
        is_unused = not any((folder / name).exists() for name in (_DATA, *DEFAULT_FOLDERS))
        if is_fresh_checkout or is_unused:
            return folder
    raise ContractOpsError(f"{_FALLBACK_FOLDER} holds files that are not the demo's; run the demo in an empty folder")


@contextmanager
def claim_folder() -> Iterator[None]:
    """Mark the working folder as the demo's, and keep other demos out of it until the block ends."""
    _LAKE.mkdir(parents=True, exist_ok=True)
    _MARKER.touch()
    lock = FileLock(_LOCK.absolute())
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ContractOpsError(f"a demo is running in {Path.cwd()}; stop it first, with Ctrl-C") from None
    try:
        yield
    finally:
        lock.release()


def demo_settings(ui_url: str, names_store: bool) -> Settings:
    """Return the demo's settings. They ignore the environment, which may name a real store or a real Slack.

    `names_store` says that a command which the user types would not find the demo's store by itself.
    """
    printed_store = str(Path(DEFAULT_STORE).absolute()) if names_store else None
    return Settings.model_construct(
        ui_url=ui_url, print_alerts=True, queries=str(QUERY_LOG), printed_store=printed_store
    )


@contextmanager
def export_variables(settings: Settings, runbooks: str) -> Iterator[None]:
    """Tell the contracts where their runbooks are, and Dagster's processes what this one's settings add."""
    exported = {
        RUNBOOKS_VARIABLE: runbooks,
        variable_name("printed_store"): settings.printed_store or "",
        variable_name("boundary_folder"): settings.boundary_folder,
    }
    before = {name: os.environ[name] for name in exported if name in os.environ}
    os.environ.update(exported)
    try:
        yield
    finally:
        for name in exported:
            del os.environ[name]
        os.environ.update(before)


def audit_command(settings: Settings, folder: Path) -> str:
    """Return the command that audits the demo, for a user who sees its folder under this relative path."""
    contracts = [] if folder == Path() else [str(folder / _CONTRACTS)]
    store = ["--store", settings.printed_store] if settings.printed_store else []
    return shlex.join(["contract-ops", "audit", *contracts, "--queries", str(folder / QUERY_LOG), *store])


def can_carry_on(settings: Settings) -> bool:
    """Return whether the working folder has a demo whose build finished, and whose history is still there."""
    with Store(settings.store).reading() as db:
        return _Progress.read() is not None and any(key.server == SERVER for key in reports.list_history_keys(db))


def build(settings: Settings, now: datetime) -> None:
    """Build the demo in the working folder, in place of whatever an earlier one made. An edited contract is kept."""
    write_text("", _MARKER)
    runners = _open_contracts(settings)
    lake = DemoLake(_LAKE, _FLIGHTS, now, now)
    lake.remove_files()
    _remove_results(settings, runners)
    generate_query_log(now).to_csv(QUERY_LOG, index=False)
    lake.deliver_revenue(now)
    for time, name in _run_schedule(now):
        lake.deliver_until(time)
        runners[name].run(as_of=time)
    _Progress(now, now).write()


def carry_on(settings: Settings, now: datetime) -> None:
    """Deliver the rows that have arrived since the demo last ran, and evaluate them. Its faults go on as before."""
    progress = _Progress.read()
    assert progress
    runners = _open_contracts(settings)
    until = max(now, progress.delivered_until)
    lake = DemoLake(_LAKE, _FLIGHTS, progress.built_at, until)
    lake.keep_files_until(progress.delivered_until)
    lake.deliver_until(until)
    if until.date() > progress.delivered_until.date():
        lake.deliver_revenue(until)
    generate_query_log(until).to_csv(QUERY_LOG, index=False)
    _Progress(progress.built_at, until).write()
    for runner in runners.values():
        runner.run(as_of=now)


def _open_contracts(settings: Settings) -> dict[str, Runner]:
    """Return a runner for each dataset's contract, having put back any of the shipped files that is missing."""
    _copy_shipped_files()
    store = Store(settings.store)
    return {name: Runner(load(path), store, settings) for name, path in CONTRACT_PATHS.items()}


def _remove_results(settings: Settings, runners: dict[str, Runner]) -> None:
    """Remove the demo's histories, its assets' files and its Dagster state. The store may hold other histories."""
    for runner in runners.values():
        with runner.store.writing() as db:
            retention.delete_history(db, runner.history_key)
        for suffix in ("accepted", "dead_letters"):
            Path(settings.boundary_folder, f"{asset_name(runner.contract)}_{suffix}.parquet").unlink(missing_ok=True)
    shutil.rmtree(STATE_FOLDER / DAGSTER_HOME, ignore_errors=True)


def _copy_shipped_files() -> None:
    """Copy the sample contracts, their runbooks and the README into the working folder, unless they are there."""
    for shipped in (_SHIPPED_DATA / "README.md", *_SHIPPED_DATA.glob("contracts/*"), *_SHIPPED_DATA.glob("runbooks/*")):
        target = _DATA / shipped.relative_to(_SHIPPED_DATA)
        if not target.exists():
            with atomic_write(target) as partial:
                shutil.copyfile(shipped, partial)


def _run_schedule(now: datetime) -> list[tuple[datetime, str]]:
    """Return the time and the dataset of every run, oldest first. Each dataset's last run is now."""
    return sorted((now - age, name) for name, ages in _PAST_RUN_AGES.items() for age in (*ages, timedelta()))
