"""Tell dbt's artifacts from other files, without importing the slow modules that read them."""

from __future__ import annotations

import re
from pathlib import Path

_MAX_BYTES_SEARCHED = 50_000_000  # dbt states the version first, but a tool that sorts keys moves it
_STATES_VERSION = re.compile(rb'"dbt_schema_version"\s*:\s*"')


def is_dbt_artifact(source: str | Path) -> bool:
    """Return whether a path names one of dbt's artifacts, or a `manifest.json` that is missing or damaged."""
    path = Path(source)
    if path.suffix.lower() != ".json" or "://" in str(source):
        return False
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES_SEARCHED).replace(b"\0", b"")  # which leaves the ASCII of UTF-16
    except OSError:
        content = b""
    is_named_so = path.name == "manifest.json" and (not content.strip() or b'"nodes"' in content)
    return bool(_STATES_VERSION.search(content)) or (is_named_so and b'"properties"' not in content)
