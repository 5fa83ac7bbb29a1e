"""Run Dagster's UI and daemon on this machine, for `up` and `demo`."""

from __future__ import annotations

import json
import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.settings import STATE_FOLDER, Settings
from contract_ops.orchestration.dagster_internals import has_only_local_runs, load_last_tick_times
from contract_ops.orchestration.health import BOARD_SENSOR
from contract_ops.orchestration.recheck_sensor import RECHECK_SENSOR
from contract_ops.reporting.dagster_names import BOARD_CHECK, HEALTH_ASSET, check_url

PATHS_VARIABLE = "CONTRACT_OPS_PATHS"
HOST = "127.0.0.1"

_START_TIMEOUT_SECONDS = 180
_STOP_TIMEOUT_SECONDS = 15
_FIRST_RESULTS_TIMEOUT_SECONDS = 60
_MAX_RUNS_AWAITED = 20
_UNDER_WAY = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
_INSTANCE_YAML = """\
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  runs:
    max_concurrent_runs: {runs}
    tag_concurrency_limits:
      - key: dagster/schedule_name
        value:
          applyLimitPerUniqueValue: true
        limit: 1
python_logs:
  python_log_level: INFO
run_monitoring:
  enabled: true
"""


class DevServer:
    """A `dagster dev` process for these contracts. `home` names its own folder within the state folder."""

    def __init__(self, paths: Sequence[Path], settings: Settings, port: int, home: str = "dagster") -> None:
        self.paths = [path.resolve() for path in paths]
        self.settings = settings
        self.port = port
        self.home = (STATE_FOLDER / home).resolve()
        self.url = f"http://{HOST}:{port}"

    def serve(self, say: Callable[[str], None]) -> None:
        """Start Dagster, and return when interrupted. `say` prints a message for the user.

        Once there are results to show, open the board in a browser if there is a desktop. Raise `ContractOpsError` if
        the port is in use, or if Dagster does not start or stops by itself.
        """
        if self._is_listening():
            raise ContractOpsError(f"port {self.port} is in use; choose another with --port")
        self._prepare_home()
        log = self.home / "dagster.log"
        say(f"\nStarting Dagster; its log is {log}")
        if not self.settings.has_slack:
            say("Alerts are printed to that log, and not sent to Slack")
        for stop_signal in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop_signal, signal.default_int_handler)
        started = time.time()
        with suppress(KeyboardInterrupt), self._start_dagster(log) as process:
            if _wait_until(self._is_listening, process, _START_TIMEOUT_SECONDS):
                say("Waiting for the first results")
                with dg.DagsterInstance.from_config(str(self.home)) as instance:
                    _wait_until(lambda: _has_first_results(instance, started), process, _FIRST_RESULTS_TIMEOUT_SECONDS)
                board_url = check_url(self.url, HEALTH_ASSET, BOARD_CHECK)
                say(f"Dagster is at {self.url}, and Ctrl-C stops it. Contract health:\n{board_url}")
                if _can_open_browser():
                    webbrowser.open(board_url)
                while process.poll() is None:
                    time.sleep(0.5)
            raise ContractOpsError(f"Dagster stopped or did not start; see {log}")

    def _prepare_home(self) -> None:
        """Write Dagster's configuration and make its databases ready. Once `dagster.yaml` exists, it is the user's."""
        self.home.mkdir(parents=True, exist_ok=True)
        instance_file = self.home / "dagster.yaml"
        if not instance_file.exists():
            concurrent_runs = max((os.cpu_count() or 2) // 2, 2)
            instance_file.write_text(_INSTANCE_YAML.format(runs=concurrent_runs))
        location = {
            "module_name": "contract_ops.definitions",
            "location_name": "contract-ops",
            "working_directory": str(Path.cwd()),
        }
        (self.home / "workspace.yaml").write_text(json.dumps({"load_from": [{"python_module": location}]}))
        # This creates the databases once, before two processes race to do so.
        with dg.DagsterInstance.from_config(str(self.home)) as instance:
            fail_abandoned_runs(instance)

    def _setting_overrides(self) -> dict[str, str | bool | None]:
        """Return the settings that runs take from this server, whatever the environment says."""
        settings = self.settings
        return {
            "store": settings.store,
            "server": settings.server,
            "print_alerts": settings.print_alerts,
            "queries": settings.queries,
            "ui_url": settings.ui_url if "ui_url" in settings.model_fields_set else self.url,
        }

    def _dagster_environment(self) -> dict[str, str]:
        """Return the environment of Dagster's processes. It has no Slack secrets if alerts are only printed."""
        environment = dict(os.environ)
        if self.settings.print_alerts:
            environment = {name: value for name, value in environment.items() if not name.startswith("SLACK_")}
        for name, setting in self._setting_overrides().items():
            environment[f"CONTRACT_OPS_{name.upper()}"] = "" if setting is None else str(setting)
        return environment | {
            "DAGSTER_HOME": str(self.home),
            "DAGSTER_DISABLE_TELEMETRY": "1",
            PATHS_VARIABLE: os.pathsep.join(map(str, self.paths)),
        }

    @contextmanager
    def _start_dagster(self, log: Path) -> Iterator[subprocess.Popen[bytes]]:
        """Start `dagster dev` with its output appended to a log, and stop it when the context ends."""
        workspace = str(self.home / "workspace.yaml")
        command = [sys.executable, "-m", "dagster", "dev", "-w", workspace, "-h", HOST, "-p", str(self.port)]
        with log.open("ab") as output:
            process = subprocess.Popen(
                command,
                env=self._dagster_environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            _stop_process_group(process)

    def _is_listening(self) -> bool:
        """Return whether anything takes connections on the UI's port."""
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0


def fail_abandoned_runs(instance: dg.DagsterInstance) -> None:
    """Mark as failed the runs that died with an earlier server, as in a power cut.

    Dagster takes them to be under way for ever, and would keep every later run of their schedules in the queue.
    """
    if not has_only_local_runs(instance):  # others may have outlived the server
        return
    for run in instance.get_runs(dg.RunsFilter(statuses=_UNDER_WAY)):
        instance.report_run_failed(run, "Dagster stopped while the run was under way.")


def _wait_until(condition: Callable[[], bool], process: subprocess.Popen[bytes], seconds: float) -> bool:
    """Wait until a condition holds, Dagster exits or the time is up, and return whether it holds."""
    deadline = time.monotonic() + seconds
    while not condition() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.5)
    return condition()


def _has_first_results(instance: dg.DagsterInstance, started: float) -> bool:
    """Return whether the new contracts have been checked, and the board has been looked at since."""
    tick_times = load_last_tick_times(instance)
    runs = instance.get_run_records(
        dg.RunsFilter(tags={"dagster/sensor_name": RECHECK_SENSOR}), limit=_MAX_RUNS_AWAITED
    )
    if tick_times.get(RECHECK_SENSOR, 0) < started or not all(run.dagster_run.is_finished for run in runs):
        return False
    return tick_times.get(BOARD_SENSOR, 0) >= max([started, *(run.end_time or 0 for run in runs)])


def _can_open_browser() -> bool:
    """Return whether a person is at a terminal, on a machine with a desktop."""
    return sys.stdout.isatty() and (sys.platform != "linux" or "DISPLAY" in os.environ)


def _stop_process_group(process: subprocess.Popen[bytes]) -> None:
    """Stop the whole group that a process leads, as Dagster's children outlive a signal to Dagster alone."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired, KeyboardInterrupt):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(_STOP_TIMEOUT_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
