"""pandera on Polars."""

import json
import sys
from datetime import datetime
from pathlib import Path

import pandera.polars as pa
import polars as pl

job = json.loads(Path(sys.argv[1]).read_text())
CHECKS = {
    "enum": pa.Check.isin,
    "pattern": pa.Check.str_matches,
    "minimum": pa.Check.ge,
    "maximum": pa.Check.le,
    "minLength": lambda limit, error: pa.Check.str_length(min_value=limit, error=error),
    "maxLength": lambda limit, error: pa.Check.str_length(max_value=limit, error=error),
}
columns = {name: {"nullable": True, "checks": []} for name in job["types"]}
for name, rule, argument in job["rules"]:
    if rule in CHECKS:
        limit = datetime.fromisoformat(argument) if job["types"][name] == "TIMESTAMP" else argument
        columns[name]["checks"].append(CHECKS[rule](limit, error=rule))
    else:
        columns[name] |= {"nullable": False} if rule == "required" else {"unique": True}

path = job["data"]
frame = pl.read_csv(path, try_parse_dates=True) if path.endswith(".csv") else pl.read_parquet(path)
try:
    pa.DataFrameSchema({name: pa.Column(**options) for name, options in columns.items()}).validate(frame, lazy=True)
except pa.errors.SchemaErrors as errors:
    counts = {}
    for name, check, rows in errors.failure_cases.group_by("column", "check").len().rows():
        if check == "field_uniqueness":  # it counts both rows of a pair
            counts[f"{name}.unique"] = rows - frame[name].null_count() * (frame[name].null_count() > 1)
            counts[f"{name}.unique"] //= 2
        else:
            counts[f"{name}.{'required' if check == 'not_nullable' else check}"] = rows
    print(json.dumps(counts))
