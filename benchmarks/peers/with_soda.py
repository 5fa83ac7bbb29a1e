"""Soda Core at its fastest: over a view of the file, which its command line would first copy into a table."""

import json
import sys
from pathlib import Path

import duckdb
from soda_core.contracts import verify_contract_locally
from soda_duckdb import DuckDBDataSource

job = json.loads(Path(sys.argv[1]).read_text())
VALID = {
    "enum": "valid_values",
    "minimum": "valid_min",
    "maximum": "valid_max",
    "minLength": "valid_min_length",
    "maxLength": "valid_max_length",
}
columns, checks = {name: [] for name in job["types"]}, [{"row_count": {}}]
for name, rule, argument in job["rules"]:
    named = {"name": f"{name}.{rule}", "qualifier": rule}
    if rule in ("required", "unique"):
        columns[name].append({"missing" if rule == "required" else "duplicate": named})
    elif job["types"][name] == "TIMESTAMP":  # its bounds take only numbers
        checks.append({"failed_rows": named | {"expression": f"{name} < TIMESTAMP '{argument}'"}})
    elif rule == "pattern":
        columns[name].append({"invalid": named | {"valid_format": {"name": name, "regex": argument}}})
    else:
        columns[name].append({"invalid": named | {VALID[rule]: argument}})
contract = Path(sys.argv[1]).with_name("soda.yaml")
listed = [{"name": name, "checks": own} for name, own in columns.items()]
contract.write_text(json.dumps({"dataset": "bench/main/orders", "columns": listed, "checks": checks}))

connection = duckdb.connect().execute(f"CREATE VIEW orders AS FROM {job['data']!r}")
source = DuckDBDataSource.from_existing_cursor(connection, "bench")
session = verify_contract_locally(data_sources=[source], contract_file_path=str(contract), publish=False)
print(
    json.dumps(
        {result.check.name: result.threshold_value for result in session.contract_verification_results[0].check_results}
    )
)
