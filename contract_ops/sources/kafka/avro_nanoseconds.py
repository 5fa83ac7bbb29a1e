"""Have fastavro read Avro's timestamps in nanoseconds as ISO 8601 text. By itself, it leaves them as integers.

Its table of readers serves the whole process, so ours are listed under names that only our own schemas use.
"""

from __future__ import annotations

from datetime import datetime, timedelta
from functools import partial
from typing import Any

from fastavro.read import LOGICAL_READERS

_ZONE_BY_LOGICAL_TYPE = {"timestamp-nanos": "Z", "local-timestamp-nanos": ""}
_OWN_PREFIX = "contract-ops-"
_EPOCH = datetime.fromisoformat("1970-01-01")


def read_nanoseconds(schema: dict[str, Any]) -> dict[str, Any]:
    """Return one object of a schema, with our own reader's name in place of a logical type in nanoseconds."""
    logical_type = str(schema.get("logicalType"))
    return schema | {"logicalType": _OWN_PREFIX + logical_type} if logical_type in _ZONE_BY_LOGICAL_TYPE else schema


def _to_text(zone: str, count: int, *_: Any) -> str:
    """Return a count of nanoseconds since 1970 as a timestamp with all nine digits."""
    seconds, nanoseconds = divmod(count, 10**9)
    return f"{(_EPOCH + timedelta(seconds=seconds)).isoformat()}.{nanoseconds:09}{zone}"


LOGICAL_READERS.update(
    {f"long-{_OWN_PREFIX}{name}": partial(_to_text, zone) for name, zone in _ZONE_BY_LOGICAL_TYPE.items()}
)
