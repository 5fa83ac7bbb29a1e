"""Detect server entries that must not be used, such as one that holds a credential.

`lint` reports such an entry, and no data is read through it.
"""

from __future__ import annotations

import re

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.model import Server

S3_SCHEMES = ("s3://", "s3a://")

_UNCHECKED_SERVER_TYPES = ("local", "duckdb", "kafka")
_CREDENTIAL_KEY = re.compile("^user(_?name)?$|passw|pwd|secret|token|credential|(access|api|private)[-_]?key", re.I)
_ADDRESS_KEYS = ("host", "location", "endpointUrl", "catalogUrl", "warehouse")
_CREDENTIAL_IN_ADDRESS = re.compile(
    r"^(?:[\w+]+://)?[^/]*@|[?& ;](?:password|user|token|[\w-]*(?:signature|credential))=", re.I
)
_AZURE_SCHEMES = ("abfs", "wasb")  # their addresses have an @ after the container's name, which is no login


def unusable_reason(server: Server) -> str | None:
    """Return why a server entry must not be used, with the remedy, or None if it may be.

    The message never repeats a value, which may be a secret.
    """
    if "encoding" in server.settings and server.reader.encoding is None:
        return f"the server {quote_value(server.name)} has an unknown 'encoding'; use a name such as utf-8 or cp1252"
    if server.settings.get("sqlDialect", "server") not in ("server", "duckdb"):
        return f"the server {quote_value(server.name)} has an unknown 'sqlDialect'; use server or duckdb"
    if server.type in _UNCHECKED_SERVER_TYPES:
        return None
    for key, value in server.settings.items():
        if _is_credential_setting(key, str(value)):
            remedy = "remove it, and set it in the monitor's environment"
            return f"the server {quote_value(server.name)} holds a credential in {quote_value(key)}; {remedy}"
    if server.type == "s3" and not str(server.settings["location"]).startswith((*S3_SCHEMES, "${")):
        return f"the server {quote_value(server.name)} is not at an S3 address; begin its 'location' with s3://"
    return None


def has_credentials(address: str) -> bool:
    """Tell whether an address holds a login before its host, or a credential among its parameters."""
    return bool(_CREDENTIAL_IN_ADDRESS.search(address))


def _is_credential_setting(key: str, value: str) -> bool:
    """Tell whether a server's setting is named like a credential, or is an address that holds one."""
    if _CREDENTIAL_KEY.search(key):
        return True
    return key in _ADDRESS_KEYS and has_credentials(value) and not value.startswith(_AZURE_SCHEMES)
