"""What a server entry may not hold. `lint` reports it, and no data is read through it."""

from __future__ import annotations

import re

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Server

S3_SCHEMES = ("s3://", "s3a://")

_CREDENTIAL_KEY = re.compile("^user(_?name)?$|passw|pwd|secret|token|credential|(access|api|private)[-_]?key", re.I)
_ADDRESS_KEYS = ("host", "location", "endpointUrl", "catalogUrl", "warehouse")
_LOGIN = re.compile(r"^(?:[\w+]+://)?[^/]*@|[?& ;](?:password|user|token|[\w-]*(?:signature|credential))=", re.I)


def unusable_reason(server: Server) -> str | None:
    """The fault and its remedy. It never repeats a value, which may be a secret."""
    if server.type in ("local", "duckdb", "kafka"):
        return None
    for key, value in server.settings.items():
        # Azure's addresses have an @ in them, after the container's name.
        login = key in _ADDRESS_KEYS and has_credentials(str(value)) and not str(value).startswith(("abfs", "wasb"))
        if login or _CREDENTIAL_KEY.search(key):
            remedy = "remove it, and set it in the monitor's environment"
            return f"the server {quote_value(server.name)} holds a credential in {quote_value(key)}; {remedy}"
    if server.type == "s3" and not str(server.settings["location"]).startswith((*S3_SCHEMES, "${")):
        return f"the server {quote_value(server.name)} is not at an S3 address; begin its 'location' with s3://"
    return None


def has_credentials(address: str) -> bool:
    return bool(_LOGIN.search(address))
