"""The CPU time that a new process needs to load 200 contracts of at least 30 rules as a Dagster code location."""

from __future__ import annotations

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

CONTRACTS, FIELDS = 200, 8
LOAD = """
from contract_ops.orchestration import build_definitions
repository = build_definitions("contracts").get_repository_def()
repository.load_all_definitions()
print(len(repository.asset_graph.asset_check_keys), "asset checks")
"""


def contract(number: int) -> dict:
    """Each field has five rules: present, type, required, minimum and drift."""
    fields = [
        {"name": f"f{index}", "logicalType": "integer", "required": True, "logicalTypeOptions": {"minimum": 0}}
        for index in range(FIELDS)
    ]
    return {
        "apiVersion": "v3.2.0",
        "kind": "DataContract",
        "id": f"contract-{number}",
        "version": "1.0.0",
        "status": "active",
        "domain": f"domain-{number % 10}",
        "team": {"name": f"team-{number % 20}"},
        "servers": [{"server": "lake", "type": "local", "path": f"{number}.parquet", "format": "parquet"}],
        "schema": [{"name": "rows", "properties": fields}],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "contracts").mkdir()
        for number in range(CONTRACTS):
            Path(folder, "contracts", f"{number}.yaml").write_text(yaml.safe_dump(contract(number)))
        subprocess.run([sys.executable, "-c", LOAD], cwd=folder, check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"{CONTRACTS} contracts: {used.ru_utime + used.ru_stime:.1f} s of CPU, {used.ru_maxrss / 1024:.0f} MB")
