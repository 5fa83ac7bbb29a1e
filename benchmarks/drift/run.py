"""Replay real data a day at a time through the public API, and score the detector beside KS and PSI.

After the warm-up, any alert on an untouched day is a false alarm. Each faulty copy of a day is evaluated without
being recorded, and is caught if an alert names one of the columns that the fault touched.
"""

from __future__ import annotations

import argparse
import json
import tempfile
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime, time, timedelta
from pathlib import Path
from time import perf_counter

import classical
import numpy as np
import pandas as pd
from datasets import DATASETS, Batches
from faults import HELD_OUT, SIGNED, TABLE, UNSIGNED, Context, Roles

import contract_ops

WARM_UP, FULL_HISTORY = 35, 90
FAULTS = [
    *(("with a cause", kind, cause, inject) for kind, (cause, inject) in SIGNED.items()),
    *(("without one", kind, None, inject) for kind, inject in UNSIGNED.items()),
    *(("held out", kind, None, inject) for kind, inject in HELD_OUT.items()),
]


def monitor_for(roles: Roles, batch: pd.DataFrame) -> contract_ops.Monitor:
    """The contract names the columns and their types, and sets no threshold."""

    def field(name: str) -> dict:
        kind = {"i": "integer", "f": "number", "M": "timestamp"}.get(batch[name].dtype.kind, "string")
        off = [] if name in roles.columns else [{"property": "drift", "value": False}]
        return {"name": name, "logicalType": kind, "customProperties": off}

    table = {"name": "rows", "properties": [field(name) for name in batch]}
    table["customProperties"] = [{"property": "drift", "value": {"segmentBy": roles.segment}}]
    head = {"apiVersion": "v3.2.0", "kind": "DataContract", "id": "benchmark", "version": "1.0.0", "status": "draft"}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "contract.yaml")
        file.write_text(json.dumps(head | {"schema": [table]}))
        return contract_ops.Monitor(file, store=":memory:")


def replay(roles: Roles, days: Batches, trials: int, seed: int, faults=FAULTS) -> Iterator[dict]:
    def random(*key: object) -> np.random.Generator:
        return np.random.default_rng([seed, zlib.crc32(repr(key).encode())])

    warm = pd.concat(batch for _, batch in days[:WARM_UP])[list(roles.numeric)]
    decimals = {
        c: next((d for d in range(5) if (warm[c].dropna().round(d) == warm[c].dropna()).mean() >= 0.99), 5)
        for c in warm
    }
    spread = {c: warm[c].quantile(0.75) - warm[c].quantile(0.25) or warm[c].std() for c in warm}
    planned = {kind: random(kind).permutation(np.arange(WARM_UP, len(days)))[:trials] for _, kind, _, _ in faults}
    monitor = monitor_for(roles, days[0][1])
    for index, (day, batch) in enumerate(days):
        cases = []
        for group, kind, cause, inject in faults:
            if index in planned[kind] and (
                made := inject(batch, Context(roles, decimals, spread, random(kind, index)))
            ):
                cases.append((group, kind, cause, *made))
        baseline = pd.concat(earlier for _, earlier in days[max(index - classical.BASELINE_DAYS, 0) : max(index, 1)])
        for group, kind, cause, data, columns in [*cases, ("clean", "clean", None, batch, (*roles.columns, TABLE))]:
            started = perf_counter()
            report = monitor.run(
                data, as_of=datetime.combine(day + timedelta(days=1), time(), UTC), record=group == "clean"
            )
            seconds = perf_counter() - started
            found = [r for r in report.problems if r.rule == "drift" and (r.field or TABLE) in columns]
            errors = [r for r in found if r.severity == "error"]
            if index >= WARM_UP:
                yield {
                    "group": group,
                    "kind": kind,
                    "contract-ops": bool(found),
                    "KS": classical.alerts(classical.ks, data, baseline, columns),
                    "PSI": classical.alerts(classical.psi, data, baseline, columns),
                    "as an error": bool(errors),
                    "right": any(r.cause == cause for r in errors) if errors and cause else np.nan,
                    "seconds": seconds if index >= FULL_HISTORY else np.nan,
                    "rows": len(data),
                }


def summarise(name: str, scored: pd.DataFrame, verbose: bool) -> None:
    print(f"\n{name}: percent of clean days with an alert, and of faults caught")
    by = ["group", "kind"] if verbose else "group"
    print((100 * scored.groupby(by)[["contract-ops", "as an error", "KS", "PSI"]].mean()).round(1).to_string())
    print(f"right cause: {100 * scored['right'].astype(float).mean():.1f}% of the errors, where the fault has one")
    for label, runs in scored.groupby(scored["group"] == "clean"):
        how = "judged and recorded" if label else "judged only"
        print(f"{how}: a median of {1000 * runs['seconds'].median():.0f} ms for {runs['rows'].median():.0f} rows")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", choices=DATASETS, action="append")
    parser.add_argument("--trials", type=int, default=30, help="for each kind of fault and dataset")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="each kind of fault by itself")
    options = parser.parse_args()
    for name in options.dataset or DATASETS:
        summarise(name, pd.DataFrame(replay(*DATASETS[name](), options.trials, options.seed)), options.verbose)
