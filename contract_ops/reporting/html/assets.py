"""The styles and scripts that the page embeds: its own, and plotly.js from the `plotly` package."""

from __future__ import annotations

import hashlib
from base64 import b64encode
from dataclasses import dataclass
from functools import cache
from importlib import metadata, resources
from pathlib import Path

from contract_ops.common.errors import ContractOpsError
from contract_ops.reporting.html.packing import compress

_SCRIPTS = ("data.js", "charts.js", "contract.js", "page.js")  # in the order in which they depend on each other
_LIBRARY_FILE = "plotly/package_data/plotly.min.js"


@dataclass(frozen=True)
class Assets:
    """What every report embeds, whatever its contracts."""

    styles: str
    script: str
    library: str  # compressed, and only unpacked when the first chart is drawn
    library_notice: str
    content_policy: str  # lets these two scripts run and no other, and allows no request


@cache
def load_assets() -> Assets:
    """Read the assets. The `plotly` package is slow to import, so only its files are read."""
    own_files = resources.files(__package__)
    script = "\n".join(own_files.joinpath(name).read_text(encoding="utf-8") for name in _SCRIPTS)
    try:
        plotly = metadata.distribution("plotly")
        library = Path(str(plotly.locate_file(_LIBRARY_FILE))).read_text(encoding="utf-8")
    except (metadata.PackageNotFoundError, FileNotFoundError) as error:
        raise ContractOpsError(f"the report's charts need {_LIBRARY_FILE}; run 'pip install plotly'") from error
    heading = [line.strip("/* ") for line in library[: library.find("*/")].splitlines()]
    licence = plotly.read_text("licenses/LICENSE.txt") or plotly.read_text("LICENSE.txt") or ""
    return Assets(
        styles=own_files.joinpath("page.css").read_text(encoding="utf-8"),
        script=script,
        library=compress(library.encode()),
        library_notice="\n".join([*filter(None, heading), "", licence]),
        content_policy=f"default-src 'none'; style-src 'unsafe-inline'; script-src {_allow(script)} {_allow(library)}",
    )


def _allow(script: str) -> str:
    """Return the entry of a content security policy that lets exactly this inline script run."""
    return f"'sha256-{b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
