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
TITLES = {
    "scan": "Bare DuckDB scan",
    "query": "One plain DuckDB query",
    "check": "`check`",
    "run": "`run`",
    "soda": "Soda Core",
    "pandera": "pandera",
    "datacontract": "datacontract-cli",
    "evidently": "Evidently",
}
COMPARISONS = [("check", "soda"), ("run", "query")]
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
        "scan": lambda: script(sys.executable, "duckdb", "scan", expected={}),
        "query": lambda: script(sys.executable, "duckdb"),
        "check": lambda: ours("check"),
        "run": lambda: ours("run", "--store", store),
        "soda": lambda: script(programs["soda"] / "python", "soda"),
        "pandera": lambda: script(programs["pandera"] / "python", "pandera"),
        "datacontract": datacontract,
    }
    if (rows, form) == WORKLOADS["1M"]:
        every["evidently"] = lambda: script(programs["evidently"] / "python", "evidently", expected={"drifted": 0})
    return every


def measure(workload: str, names: list[str], rounds: int, programs: dict[str, Path]) -> dict[str, Cost]:
    """Each tool's median round. The tools take turns, so that a slow spell of the machine falls on all of them."""
    with tempfile.TemporaryDirectory() as folder:
        every = contenders(Path(folder), *WORKLOADS[workload], programs)
        samples: dict[str, list[Cost]] = {name: [] for name in every if name in names}
        for _ in range(rounds):
            for name, taken in samples.items():
                taken.append(every[name]())
                print(f"{workload}, {name}: {taken[-1]}", file=sys.stderr)
    return {name: sorted(taken, key=lambda sample: sample.cpu)[rounds // 2] for name, taken in samples.items()}


def print_table(corner: str, rows: dict[str, list[str]], workloads: list[str]) -> None:
    print(f"\n| {corner} | {' | '.join(workloads)} |\n|{'---|' * (len(workloads) + 1)}")
    for title, cells in rows.items():
        if any(cells):
            print(f"| {title} | {' | '.join(cells)} |")


def report(costs: dict[str, dict[str, Cost]]) -> None:
    def absolute(name: str) -> list[str]:
        return [f"{by[name].cpu:.2f} s, {by[name].megabytes:,.0f} MB" if name in by else "" for by in costs.values()]

    def relative(name: str, base: str) -> list[str]:
        return [f"{by[name].cpu / by[base].cpu:.2f}" if name in by and base in by else "" for by in costs.values()]

    print_table("CPU and memory", {title: absolute(name) for name, title in TITLES.items()}, list(costs))
    print_table("CPU / `check`'s", {title: relative(name, "check") for name, title in TITLES.items()}, list(costs))
    ratios = {f"{TITLES[name]} / {TITLES[base]}": relative(name, base) for name, base in COMPARISONS}
    print_table("CPU", ratios, list(costs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="each tool's figure is its median")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--tools", nargs="+", choices=TITLES, default=list(TITLES))
    options = parser.parse_args()
    programs = {name: environment(name) for name in PEERS if name in options.tools}
    report({workload: measure(workload, options.tools, options.rounds, programs) for workload in options.workloads})


if __name__ == "__main__":
    main()
