"""Where a server entry says that a table is, and how messages may speak of that."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value, truncate
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.contracts.servers import S3_SCHEMES, has_credentials, unusable_reason
from contract_ops.contracts.variables import substitute_variables
from contract_ops.sources.files.glob import mask_secret_partitions, resolve_format
from contract_ops.sources.model import Bucket, normalize_name

_PATH_KEYS = {"local": "path", "duckdb": "database", "s3": "location"}
_VARIABLE = re.compile(r"\$\{\w+(?::-[^}]*)?\}")
_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|KEY|CREDENTIAL", re.IGNORECASE)
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]*@|\?[\w-]+=\S*")
_SHORTEST_HIDDEN = 4  # hiding a value such as `1` would garble the message


@dataclass(frozen=True)
class Location:
    """A path, a folder or a glob, on this machine or in a bucket."""

    origin: str  # for messages, which keep a variable's name and never show its value
    path: str
    format: str | None
    base_folders: tuple[Path, ...]
    endpoint: str | None = None

    @property
    def bucket(self) -> Bucket | None:
        return Bucket(self.path.split("/")[2], self.endpoint) if self.path.startswith(S3_SCHEMES) else None

    @property
    def key(self) -> str:
        return "/".join(self.path.split("/")[3:])


def candidate_locations(contract: Contract, table: Table, server: Server | None, data: object) -> list[Location]:
    """The places to try, in order. Empty if the data is not in files."""
    if isinstance(data, str | os.PathLike):
        path = os.fspath(data)
        if path.startswith(S3_SCHEMES) and has_credentials(path):
            raise SourceError("the data's address holds a credential; remove it, and set it in the environment")
        endpoint = server_setting(server, "endpointUrl") if path.startswith(S3_SCHEMES) else None
        return [Location(each, each, None, (Path(),), endpoint) for each in _named(path, table)]
    if data is not None or server is None or server.type not in _PATH_KEYS:
        return []
    raise_if_unusable(server)
    named = "duckdb" if server.type == "duckdb" else server_setting(server, "format")
    form, endpoint = None if named is None else resolve_format(named), server_setting(server, "endpointUrl")
    return [
        Location(each, expand_variables(each), form, (contract.path.parent, Path()), endpoint)
        for each in _named(str(server.settings[_PATH_KEYS[server.type]]), table)
    ]


def _named(pattern: str, table: Table) -> list[str]:
    names = (table.physical_name, table.name)
    return list(dict.fromkeys(pattern.replace("{model}", name).replace("{object}", name) for name in names))


def raise_if_unusable(server: Server) -> None:
    """As it is written, and again with its variables filled in."""
    filled = {}
    for key in server.settings:
        with suppress(SourceError):  # a variable with no value is reported where it is needed
            filled[key] = server_setting(server, key)
    if fault := unusable_reason(server) or unusable_reason(replace(server, settings={**server.settings, **filled})):
        raise SourceError(fault)


def server_setting(server: Server | None, key: str) -> str | None:
    if server is None or key not in server.settings:
        return None
    value = expand_variables(str(server.settings[key]))
    if key == "endpointUrl" and has_credentials(value):
        raise SourceError(f"the server {quote_value(server.name)} holds a credential in '{key}'; remove it")
    return value


def expand_variables(text: str) -> str:
    try:
        return substitute_variables(text, os.environ, any_variable=True)
    except ValueError as error:
        raise SourceError(str(error)) from None


def secret_columns(table: Table) -> set[str]:
    return {normalize_name(field.column) for field in table.fields if field.contains_classified}


def redact_error(error: object, server: Server | None, table: Table) -> str:
    """A library's words for a fault, without credentials, variables' values or classified folder names."""
    hidden = {value: "***" for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    for reference in _VARIABLE.findall(" ".join(map(str, server.settings.values())) if server else ""):
        with suppress(SourceError):
            hidden[expand_variables(reference)] = reference
    text = _URL_SECRETS.sub("", re.sub(r"\x1b\[[0-9;]*m", "", str(error)))
    for value in sorted(hidden, key=len, reverse=True):
        text = text.replace(value, hidden[value]) if len(value) >= _SHORTEST_HIDDEN else text
    return truncate(" ".join(mask_secret_partitions(text, secret_columns(table)).split()), 300) or type(error).__name__
