"""The yardsticks: every rule in one plain query, or a scan that only decodes every column."""

import json
import sys
from pathlib import Path

import duckdb

job = json.loads(Path(sys.argv[1]).read_text())
BREAKS = {
    "required": "{} IS NULL",
    "enum": "{} NOT IN {!r}",
    "pattern": "NOT regexp_matches({}, {!r})",
    "minimum": "{} < {!r}",
    "maximum": "{} > {!r}",
    "minLength": "length({}) < {}",
    "maxLength": "length({}) > {}",
}
counts = {
    f"{name}.{rule}": f"count({name}) - count(DISTINCT {name})"
    if rule == "unique"
    else f"count(*) FILTER ({BREAKS[rule].format(name, tuple(argument) if rule == 'enum' else argument)})"
    for name, rule, argument in job["rules"]
}
if sys.argv[2:] == ["scan"]:
    counts = {name: f"bit_xor(hash({name}))" for name in job["types"]}
rows = f"read_csv({job['data']!r}, columns = {job['types']})" if job["data"].endswith(".csv") else repr(job["data"])
print(
    json.dumps(
        dict(zip(counts, duckdb.execute(f"SELECT {', '.join(counts.values())} FROM {rows}").fetchone(), strict=True))
    )
)
