"""A real Dagster deployment, and a real browser to look at it."""

import json
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

from contract_ops_tests.building import program

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


def eventually(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.5)
    return found


@contextmanager
def served(*arguments):
    """Runs a command that starts Dagster, and gives its URL."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    log = Path("served.log").absolute()
    with log.open("w") as output:
        command = [sys.executable, "-m", "contract_ops", *arguments, "--port", str(port)]
        process = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        eventually(lambda: "Dagster is at" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait(60)
    with socket.socket() as probe:
        eventually(lambda: probe.connect_ex(("127.0.0.1", port)) != 0, 10)


def graphql(url, query):
    request = urllib.request.Request(
        f"{url}/graphql", json.dumps({"query": query}).encode(), {"Content-Type": "application/json"}
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["data"]


@contextmanager
def browser(**options):
    """A page that can reach nothing but loopback."""
    with sync_playwright() as playwright:
        arguments = [*_QUIET, "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        chromium = playwright.chromium.launch(executable_path=program("chromium"), args=arguments)
        page = chromium.new_page(**{"viewport": {"width": 1400, "height": 900}} | options)
        page.set_default_timeout(60_000)
        yield page
        chromium.close()
