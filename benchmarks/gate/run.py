"""The time that a new process takes to gate one contract against git."""

from __future__ import annotations

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CONTRACT = Path(__file__).parents[2] / "data/contracts/orders.odcs.yaml"
RUNS = 11

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "contracts/orders.yaml")
        file.parent.mkdir()
        file.write_text(CONTRACT.read_text())
        for step in ("init -q", "add .", "-c user.name=benchmark -c user.email=benchmark@example.com commit -qm first"):
            subprocess.run(["git", *step.split()], cwd=folder, check=True)
        file.write_text(CONTRACT.read_text().replace("value: cents", "value: euros"))
        seconds = []
        for _ in range(RUNS):
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-m", "contract_ops", "gate", "--against", "HEAD"], cwd=folder, capture_output=True
            )
            seconds.append(time.perf_counter() - started)
            assert done.returncode == 1, done.stderr
    print(done.stdout.decode())
    print(f"a median of {statistics.median(seconds):.2f} s over {RUNS} runs")
