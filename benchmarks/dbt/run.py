"""The time to import and to gate a dbt project of 2,000 models.

dbt would take minutes to compile such a project, so its artifacts are written here, in the form that dbt gives them.
Each model has 20 documented columns, five tests and a query of three CTEs.
"""

from __future__ import annotations

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MODELS = 2000
SOURCES = 100
COLUMNS = {"id": "BIGINT", "parent_id": "BIGINT", "status": "VARCHAR", "amount": "DECIMAL(18,2)", "at": "TIMESTAMP"}
COLUMNS |= {f"detail_{number}": "VARCHAR" for number in range(15)}


def table(kind: str, name: str, **more: object) -> dict:
    columns = {column: {"name": column, "description": f"The {column} of a row of {name}."} for column in COLUMNS}
    return {
        "unique_id": f"{kind}.big.{name}",
        "resource_type": kind,
        "name": name,
        "package_name": "big",
        "database": "big",
        "schema": "main",
        "relation_name": f'"big"."main"."{name}"',
        "columns": columns,
        **more,
    }


def model(number: int, left: dict, right: dict) -> dict:
    selected = ",\n".join(f"orders.{column}" for column in COLUMNS if column != "amount")
    query = f"""with orders as (select * from {left["relation_name"]} where status <> 'lost'),
        totals as (select parent_id, sum(amount) as total from {right["relation_name"]} group by 1),
        final as (select {selected}, cast(coalesce(totals.total, orders.amount) as decimal(18, 2)) as amount
                  from orders left join totals on totals.parent_id = orders.id)
        select * from final"""
    parents = {"nodes": [left["unique_id"], right["unique_id"]]}
    return table("model", f"model_{number}", raw_code=query, compiled_code=query, depends_on=parents)


def tests(node: dict, parent: dict) -> list[dict]:
    to = f"ref('{parent['name']}')" if parent["resource_type"] == "model" else f"source('raw', '{parent['name']}')"
    relation = node["relation_name"]
    kinds = [
        ("unique", "id", {}, {}, ""),
        ("accepted_values", "status", {"values": ["placed", "shipped"]}, {}, ""),
        ("relationships", "parent_id", {"to": to, "field": "id"}, {}, ""),
        ("expression_is_true", "amount", {}, {}, f"select 1 from {relation} where not(amount >= 0)"),
        ("unique", "at", {}, {"error_if": ">9"}, f'select "at" from {relation} group by 1 having count(*) > 1'),
    ]
    return [
        {
            "unique_id": f"test.big.{name}_{node['name']}_{column}",
            "resource_type": "test",
            "name": f"{name}_{node['name']}_{column}",
            "attached_node": node["unique_id"],
            "column_name": column,
            "test_metadata": {"name": name, "kwargs": arguments},
            "config": config,
            "compiled_code": query,
            "depends_on": {"nodes": [node["unique_id"], *([parent["unique_id"]] if "to" in arguments else [])]},
        }
        for name, column, arguments, config, query in kinds
    ]


def by_id(nodes: list[dict]) -> dict:
    return {node["unique_id"]: node for node in nodes}


def write_artifacts(folder: Path, renamed: int | None = None) -> None:
    """Write the manifest and the catalog. The model with the number `renamed` calls its amount something else."""
    tables = [table("source", f"source_{number}", source_name="raw") for number in range(SOURCES)]
    data_tests = []
    for number in range(MODELS):
        left, right = tables[len(tables) // 2], tables[len(tables) // 3]
        tables.append(model(number, left, right))
        data_tests += tests(tables[-1], left)
    if renamed is not None:
        changed = tables[SOURCES + renamed]
        changed["compiled_code"] = changed["compiled_code"].replace(") as amount", ") as net")
    metadata = {"dbt_schema_version": "/dbt/manifest/v12.json", "adapter_type": "duckdb", "project_name": "big"}
    manifest = {"metadata": metadata, "sources": by_id(tables[:SOURCES]), "nodes": by_id(tables[SOURCES:] + data_tests)}
    built = {"columns": {name: {"name": name, "type": kind} for name, kind in COLUMNS.items()}}
    catalog = {"metadata": {"dbt_schema_version": "/dbt/catalog/v1.json"}, "nodes": dict.fromkeys(by_id(tables), built)}
    (folder / "manifest.json").write_text(json.dumps(manifest))
    (folder / "catalog.json").write_text(json.dumps(catalog))


def measure(label: str, folder: Path, command: str, exit_code: int = 0) -> None:
    before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    done = subprocess.run([sys.executable, "-m", "contract_ops", *command.split()], cwd=folder, capture_output=True)
    seconds, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
    assert done.returncode == exit_code, done.stderr
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(f"{label}: {seconds:.1f} s, {cpu:.1f} s of CPU; at most {after.ru_maxrss // 1024} MB so far", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        write_artifacts(project)
        measure("import", project, "import manifest.json -o contracts/")
        assert len(list(project.glob("contracts/*.yaml"))) == MODELS + SOURCES
        measure("import again", project, "import manifest.json -o contracts/")
        measure("gate, no change", project, "gate contracts/ manifest.json")
        write_artifacts(project, renamed=50)
        measure("gate, a rename", project, "gate contracts/ manifest.json", exit_code=1)
