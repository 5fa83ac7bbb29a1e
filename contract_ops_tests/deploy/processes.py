"""The services of deploy/compose.yaml as plain processes: its commands, variables and health checks, on loopback."""

import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import yaml

from contract_ops_tests.building import ROOT
from contract_ops_tests.orchestration.serving import eventually
from contract_ops_tests.servers import free_port

DEPLOY = ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
PASSWORD = "hunter2"


class Services:
    def __init__(self, postgres):
        self.database, self.home, port = postgres.new_database(), Path("dagster").absolute(), free_port()
        self.url = f"http://127.0.0.1:{port}"
        self.home.mkdir()
        for name in ("dagster.yaml", "workspace.yaml"):
            shutil.copy(DEPLOY / name, self.home)
        self._changes = {
            r"contract_ops:\$\{POSTGRES_PASSWORD.*": f"postgres:{PASSWORD}@127.0.0.1:{postgres.port}/{self.database}",
            r"^(0\.0\.0\.0|code)$": "127.0.0.1",
            r"^4000$": str(free_port()),
            r"(^|(?<=:))3000\b": str(port),
            r"^/opt/dagster": str(self.home),
        }

    def environment(self, name):
        given = {variable: self._here(value) for variable, value in SERVICES[name]["environment"].items()}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        return {**os.environ, **given, "DAGSTER_HOME": str(self.home), "PATH": path}

    @contextmanager
    def running(self):
        """Gives each service's process, once all are healthy."""
        with ExitStack() as stack:
            yield {name: stack.enter_context(self._service(name)) for name in ("code", "webserver", "daemon")}

    @contextmanager
    def _service(self, name):
        service, log = SERVICES[name], Path(f"{name}.log")
        command, check = (
            list(map(self._here, words)) for words in (service["command"], service["healthcheck"]["test"])
        )
        options = {"env": self.environment(name), "stderr": subprocess.STDOUT}
        with log.open("w") as output:
            process = subprocess.Popen(command, stdout=output, start_new_session=True, **options)

        def healthy():
            assert process.poll() is None, log.read_text()
            return subprocess.run(check[1:], stdout=subprocess.DEVNULL, **options).returncode == 0

        try:
            eventually(healthy, 300)
            yield process
        finally:
            with suppress(ProcessLookupError):  # its whole group, as when a container stops
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _here(self, text):
        for pattern, replacement in self._changes.items():
            if re.search(pattern, text):
                return re.sub(pattern, replacement, text)
        return text
