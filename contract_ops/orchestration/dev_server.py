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
from contract_ops.orchestration.builder import build_definitions
from contract_ops.orchestration.health import HEALTH_JOB
from contract_ops.reporting.dagster_names import BOARD_CHECK, HEALTH_ASSET, check_url

PATHS_VARIABLE = "CONTRACT_OPS_PATHS"
HOST = "127.0.0.1"

_START_SECONDS = 180
_STOP_SECONDS = 15
_INSTANCE = """\
telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  runs:
    max_concurrent_runs: {runs}
run_monitoring:
  enabled: true
"""


class DevServer:
    def __init__(self, paths: Sequence[Path], settings: Settings, port: int, home: str = "dagster") -> None:
        self.paths, self.settings, self.port = [path.resolve() for path in paths], settings, port
        self.home = (STATE_FOLDER / home).resolve()
        self.url = f"http://{HOST}:{port}"

    def serve(self, say: Callable[[str], None], run_first: bool = False) -> None:
        """Returns when interrupted."""
        if self._is_listening():
            raise ContractOpsError(f"port {self.port} is in use; choose another with --port")
        self._prepare()
        log = self.home / "dagster.log"
        say(f"\nStarting Dagster; its log is {log}")
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, signal.default_int_handler)
        with suppress(KeyboardInterrupt), self._dagster(log) as process:
            if run_first:
                self._run_every_job()
            deadline = time.monotonic() + _START_SECONDS
            while not self._is_listening() and process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.2)
            if self._is_listening():
                board = check_url(self.url, HEALTH_ASSET, BOARD_CHECK)
                say(f"Dagster is at {self.url}, and Ctrl-C stops it. Contract health:\n{board}")
                if run_first and sys.stdout.isatty() and (sys.platform != "linux" or "DISPLAY" in os.environ):
                    webbrowser.open(board)
                while process.poll() is None:
                    time.sleep(0.5)
            raise ContractOpsError(f"Dagster stopped or did not start; see {log}")

    def _prepare(self) -> None:
        """The instance's settings are the user's to edit once they exist."""
        self.home.mkdir(parents=True, exist_ok=True)
        if not (instance := self.home / "dagster.yaml").exists():
            instance.write_text(_INSTANCE.format(runs=max((os.cpu_count() or 2) // 2, 2)))
        location = {
            "module_name": "contract_ops.definitions",
            "location_name": "contract-ops",
            "working_directory": str(Path.cwd()),
        }
        (self.home / "workspace.yaml").write_text(json.dumps({"load_from": [{"python_module": location}]}))
        dg.DagsterInstance.from_config(
            str(self.home)
        ).dispose()  # makes its databases once, before two processes race to

    def _environment(self) -> dict[str, str]:
        settings, environment = self.settings, dict(os.environ)
        if settings.print_alerts:
            environment = {name: value for name, value in environment.items() if not name.startswith("SLACK_")}
        ours = {"STORE": settings.store, "SERVER": settings.server or "", "PRINT_ALERTS": str(settings.print_alerts)}
        ours["QUERIES"] = settings.queries or ""
        ours["UI_URL"] = settings.ui_url if "ui_url" in settings.model_fields_set else self.url
        return (
            environment
            | {f"CONTRACT_OPS_{name}": value for name, value in ours.items()}
            | {
                "DAGSTER_HOME": str(self.home),
                "DAGSTER_DISABLE_TELEMETRY": "1",
                PATHS_VARIABLE: os.pathsep.join(map(str, self.paths)),
            }
        )

    @contextmanager
    def _dagster(self, log: Path) -> Iterator[subprocess.Popen[bytes]]:
        command = [
            sys.executable,
            "-m",
            "dagster",
            "dev",
            "-w",
            str(self.home / "workspace.yaml"),
            "-h",
            HOST,
            "-p",
            str(self.port),
        ]
        with log.open("ab") as output:
            process = subprocess.Popen(
                command,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        try:
            yield process
        finally:
            # Dagster's children outlive a signal to it alone, so the whole group that it leads is stopped.
            with suppress(ProcessLookupError, subprocess.TimeoutExpired, KeyboardInterrupt):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(_STOP_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

    def _run_every_job(self) -> None:
        environment = self._environment()
        os.environ.clear()
        os.environ.update(environment)
        definitions, quiet = (
            build_definitions(*self.paths),
            {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}},
        )
        with dg.DagsterInstance.from_config(str(self.home)) as instance:
            checks = [job.name for job in definitions.jobs or () if job.name.startswith("check_")]
            for name in (*checks, HEALTH_JOB):
                definitions.resolve_job_def(name).execute_in_process(quiet, instance=instance, raise_on_error=False)

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0
