"""Short ways to write contracts and data."""

import json
import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import contract_ops

ROOT = Path(__file__).parents[1]
RUNBOOK = "https://runbooks.example.com/t"
NOW = datetime(2026, 3, 2, 6, tzinfo=UTC)
HOUR, DAY = timedelta(hours=1), timedelta(days=1)
MIDNIGHT = NOW - 6 * HOUR
DAILY = {"column": "t.at", "every": "P1D"}

_FIELD_KEYS = {"required", "unique", "primaryKey", "physicalType", "physicalName", "classification", "quality"}
_FIELD_KEYS |= {"properties", "items", "map", "relationships", "id", "authoritativeDefinitions", "description"}


def custom(**properties):
    return [{"property": name, "value": value} for name, value in properties.items()]


def field(name, kind="string", *, enum=None, ours=None, **keys):
    """Keywords that are not a field's own keys are its logicalTypeOptions."""
    made = {key: value for key, value in keys.items() if key in _FIELD_KEYS}
    optional = {
        "name": name,
        "logicalType": kind,
        "logicalTypeOptions": {key: value for key, value in keys.items() if key not in _FIELD_KEYS},
        "enum": [{"value": value} for value in enum or ()],
        "customProperties": custom(**ours or {}),
    }
    return {key: value for key, value in optional.items() if value} | made


def own(check, **implementation):
    return {"type": "custom", "engine": "contract-ops", "implementation": {"check": check, **implementation}}


def query(text, **limit):
    return {"type": "sql", "query": text, **(limit or {"mustBe": 0})}


def document(*fields, quality=(), table=None, tables=(), path="t.parquet", reader=None, ours=None, **top):
    """A contract `c` with one object `t`, read from `path`."""
    form = Path(path.removesuffix(".gz")).suffix.strip(".") or "parquet"
    server = {"server": "lake", "type": "local", "path": path, "format": form}
    return {
        "apiVersion": "v3.2.0",
        "kind": "DataContract",
        "id": "c",
        "version": "1.0.0",
        "status": "active",
        "servers": [server | {"customProperties": custom(reader=reader or {})}],
        "team": {"name": "checkout"},
        "support": [{"channel": "#owners", "tool": "slack"}],
        "authoritativeDefinitions": [{"type": "runbook", "url": RUNBOOK}],
        "schema": [{"name": "t", "properties": list(fields), "quality": list(quality), **(table or {})}, *tables],
        "customProperties": custom(**ours or {}),
        **top,
    }


def write_contract(*fields, file="c.yaml", **options):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text(json.dumps(document(*fields, **options), indent=1, ensure_ascii=False), encoding="utf-8")
    return Path(file)


def contract(*fields, **options):
    return contract_ops.load(write_contract(*fields, **options))


def latency(hours=6, **more):
    return [{"property": "latency", "value": hours, "unit": "h", "element": "t.at", **more}]


def parquet(path="t.parquet", /, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def text(path, content, encoding="utf-8"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content.encode(encoding))
    return path


def check(*fields, data=None, as_of=NOW, **options):
    """`data` may be a dict of columns."""
    batch = pa.table(data) if isinstance(data, dict) else data
    return contract_ops.check(contract(*fields, **options), batch, as_of=as_of)


def result(report, rule, name=None):
    (found,) = (r for r in report.results if r.rule == rule and name in (None, r.field, r.object))
    return found


def failures(report):
    """Every failure's value, by its id without the object. Nothing may be left unmeasured."""
    assert not [r for r in report.results if r.status == "error"], report.problems
    return {r.id.removeprefix("t."): r.value for r in report.problems}


def json_lines(output):
    return [json.loads(line, parse_constant=pytest.fail) for line in output.splitlines()]


def program(name, *folders):
    """A server or browser that a test drives, on the PATH or in these folders. CI must have it."""
    found = shutil.which(name, path=os.pathsep.join(map(str, [os.environ["PATH"], *folders])))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed; .ci/run installs it")
    return found
