"""Evidently's drift report on every column but the key, with the data as its own reference."""

import json
import sys
from pathlib import Path

import pandas as pd
from evidently import Report
from evidently.presets import DataDriftPreset

job = json.loads(Path(sys.argv[1]).read_text())
current, reference = (pd.read_parquet(job["data"]).drop(columns="order_id").astype({"amount": float}) for _ in range(2))
metrics = Report([DataDriftPreset()]).run(current, reference).dict()["metrics"]
print(json.dumps({"drifted": metrics[0]["value"]["count"]}))
