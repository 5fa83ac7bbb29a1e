"""Whole-process CPU and peak memory beside other tools, each in its own environment, with every count verified."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))

from workload import CLI, COLUMNS, RULES, Cost, cost, planted, verify, write_contract, write_orders  # noqa: E402

TOOLS = HERE.parents[1] / ".tools"
PEERS = {
    "soda": ["soda-duckdb==4.28.0"],
    "pandera": ["pandera[polars]==0.37.1"],
    "datacontract": ["datacontract-cli[duckdb,parquet,csv]==1.2.8"],
    "evidently": ["evidently==0.7.23", "pandas<3", "pyarrow"],
}
QUIET = {"SODA_CORE_TELEMETRY_ENABLED": "false", "DO_NOT_TRACK": "1", "PYTHONDONTWRITEBYTECODE": ""}
WORKLOADS = {"1k": (1000, "parquet"), "1M": (10**6, "parquet"), "1M CSV": (10**6, "csv"), "10M": (10**7, "parquet")}
_THEIR_RULES = {"regex": "pattern", "min_length": "minLength", "max_length": "maxLength"}


def environment(name: str) -> Path:
    folder, uv = TOOLS / "peers" / name, TOOLS / "bin/uv"
    subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", sys.executable, folder], check=True)
    subprocess.run(
        [uv, "pip", "install", "--quiet", "--compile-bytecode", "--python", folder, *PEERS[name]], check=True
    )
    return folder / "bin"


def contenders(folder: Path, rows: int, form: str, programs: dict[str, Path]) -> dict[str, Callable[[], Cost]]:
    data, contract, job, store = folder / f"orders.{form}", folder / "orders.yaml", folder / "job.json", folder / "db"
    write_orders(rows, data)
    write_contract(contract, {"type": "local", "format": form, "path": str(data)})
    types = {name: kind for name, (kind, _, _) in COLUMNS.items()}
    job.write_text(json.dumps({"data": str(data), "types": types, "rules": [rule[:3] for rule in RULES]}))

    def spent(*command: object) -> Cost:
        return cost(*command, env=os.environ | QUIET, cwd=folder, stderr=subprocess.DEVNULL)

    def ours(*arguments: object) -> Cost:
        store.unlink(missing_ok=True)
        verify((taken := spent(*CLI, *arguments, contract, "--format", "json")).output, rows)
        return taken

    def script(python: object, name: str, *arguments: str, expected: dict | None = None) -> Cost:
        taken = spent(python, HERE / f"with_{name}.py", job, *arguments)
        found, expected = json.loads(taken.output.splitlines()[-1]), planted(rows) if expected is None else expected
        assert {rule: found.get(rule) for rule in expected} == expected, (name, found)
        return taken

    def datacontract() -> Cost:
        options = ("--no-inline-references", "--output", folder / "out.json", "--output-format", "json")
        taken, found = spent(programs["datacontract"] / "datacontract", "test", *options, contract), {}
        for check in json.loads((folder / "out.json").read_text())["checks"]:
            rule = check["type"].removeprefix("field_")
            found[f"{check['field']}.{_THEIR_RULES.get(rule, rule)}"] = (check.get("diagnostics") or {}).get("value")
        assert {rule: found.get(rule) for rule in planted(rows)} == planted(rows), found
        return taken

    every = {
        "bare scan": lambda: script(sys.executable, "duckdb", "scan", expected={}),
        "one plain query": lambda: script(sys.executable, "duckdb"),
        "check": lambda: ours("check"),
        "run": lambda: ours("run", "--store", store),
        "Soda Core": lambda: script(programs["soda"] / "python", "soda"),
        "pandera": lambda: script(programs["pandera"] / "python", "pandera"),
        "datacontract-cli": datacontract,
    }
    if (rows, form) == WORKLOADS["1M"]:
        every["Evidently"] = lambda: script(programs["evidently"] / "python", "evidently", expected={"drifted": 0})
    return every


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each tool's figure is its median")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    options, programs = parser.parse_args(), {name: environment(name) for name in PEERS}
    costs: dict[str, dict[str, Cost]] = {}
    for workload in options.workloads:
        with tempfile.TemporaryDirectory() as folder:
            tools = contenders(Path(folder), *WORKLOADS[workload], programs)
            rounds = [{name: run() for name, run in tools.items()} for _ in range(options.rounds)]
        for name in tools:
            taken = sorted((by_tool[name] for by_tool in rounds), key=lambda sample: sample.cpu)[len(rounds) // 2]
            costs.setdefault(name, {})[workload] = taken
            print(f"{workload}, {name}: {taken}", file=sys.stderr)
    print(f"| | {' | '.join(options.workloads)} |\n|{'---|' * (len(options.workloads) + 1)}")
    for name, own in costs.items():
        cells = (f"{own[w].cpu:.2f} s, {own[w].megabytes:,.0f} MB" if w in own else "" for w in options.workloads)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
