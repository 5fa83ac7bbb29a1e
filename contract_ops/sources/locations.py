"""Work out where a table is from its server entry, and keep that entry's secrets out of messages."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import unquote

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import quote_value, truncate
from contract_ops.common.privacy import describe_withheld
from contract_ops.contracts.model import Contract, Server, Table
from contract_ops.contracts.servers import S3_SCHEMES, has_credentials, unusable_reason
from contract_ops.contracts.variables import substitute_variables
from contract_ops.sources.files.glob import resolve_format
from contract_ops.sources.model import Bucket, normalize_name

MAX_CAUSE_CHARACTERS = 300  # of a library's error text in one of our messages
MASKED_PARTITION = "=*"  # follows a folder's key in a path, in place of a private value

_PATH_KEY_BY_SERVER_TYPE = {"local": "path", "duckdb": "database", "s3": "location"}
_VARIABLE_REFERENCE = re.compile(r"\$\{\w+(?::-[^}]*)?\}")
_SECRET_VARIABLE_NAME = re.compile("TOKEN|SECRET|PASSW|KEY|CREDENTIAL", re.IGNORECASE)
_URL_LOGIN_OR_QUERY = re.compile(r"(?<=://)[^/\s]*@|\?[\w-]+=\S*")
_PARTITION_FOLDER = re.compile("([^/=]+)=[^/]*")
_CALENDAR_FOLDER = re.compile(r"(?:year|month|week|day|hour|minute|date|dt|ds)=(?:[\d:T _-]|%3A|%20)+", re.IGNORECASE)
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_MIN_REDACTED_CHARACTERS = 4  # hiding a value such as `1` would garble the message


@dataclass(frozen=True)
class Location:
    """A path, a folder or a glob, on this machine or in a bucket."""

    origin: str  # for messages, which keep a variable's name and never show its value
    path: str  # with its variables filled in
    format: str | None
    base_folders: tuple[Path, ...]  # where a relative path is looked for, in order
    endpoint: str | None = None

    @property
    def bucket(self) -> Bucket | None:
        """The bucket of an `s3://` path, or None for a local one."""
        return Bucket(self.path.split("/")[2], self.endpoint) if self.path.startswith(S3_SCHEMES) else None

    @property
    def key(self) -> str:
        """The part of an `s3://` path that follows the bucket."""
        return "/".join(self.path.split("/")[3:])


def candidate_locations(contract: Contract, table: Table, server: Server | None, data: object) -> list[Location]:
    """Return the locations where a table's files may be, in the order to try. Empty if the data is not in files."""
    if isinstance(data, str | os.PathLike):
        return _batch_locations(os.fspath(data), table, server)
    if data is None and server is not None and server.type in _PATH_KEY_BY_SERVER_TYPE:
        return _server_locations(contract, table, server)
    return []


def _batch_locations(pattern: str, table: Table, server: Server | None) -> list[Location]:
    """Return the locations for a path that was given in place of the server. Its variables are not filled in."""
    endpoint = None
    if pattern.startswith(S3_SCHEMES):
        if has_credentials(pattern):
            raise SourceError("the data's address holds a credential; remove it, and set it in the environment")
        endpoint = server_setting(server, "endpointUrl")
    paths = _fill_object_name(pattern, table)
    return [Location(mask_private_partitions(path, table), path, None, (Path(),), endpoint) for path in paths]


def _server_locations(contract: Contract, table: Table, server: Server) -> list[Location]:
    """Return the locations that a server entry names, relative to the contract and then to the working folder."""
    raise_if_unusable(server)
    format_name = "duckdb" if server.type == "duckdb" else server_setting(server, "format")
    file_format = None if format_name is None else resolve_format(format_name)
    endpoint = server_setting(server, "endpointUrl")
    pattern = str(server.settings[_PATH_KEY_BY_SERVER_TYPE[server.type]])
    base_folders = (contract.path.parent, Path())
    return [
        Location(mask_private_partitions(path, table), expand_variables(path), file_format, base_folders, endpoint)
        for path in _fill_object_name(pattern, table)
    ]


def _fill_object_name(pattern: str, table: Table) -> list[str]:
    """Return the distinct paths that `{object}` or `{model}` gives for the table's physical name and for its name."""
    names = (table.physical_name, table.name)
    return list(dict.fromkeys(pattern.replace("{model}", name).replace("{object}", name) for name in names))


def raise_if_unusable(server: Server) -> None:
    """Raise SourceError if a server entry must not be read, as it is written or with its variables filled in."""
    filled = {}
    for key in server.settings:
        with suppress(SourceError):  # a variable with no value is reported where it is needed
            filled[key] = server_setting(server, key)
    if reason := unusable_reason(server) or unusable_reason(replace(server, settings={**server.settings, **filled})):
        raise SourceError(reason)


def server_setting(server: Server | None, key: str) -> str | None:
    """Return a value of a server entry with its variables filled in, or None if it has none. Raises SourceError."""
    if server is None or key not in server.settings:
        return None
    value = expand_variables(str(server.settings[key]))
    if key == "endpointUrl" and has_credentials(value):
        raise SourceError(f"the server {quote_value(server.name)} holds a credential in '{key}'; remove it")
    return value


def expand_variables(text: str) -> str:
    """Fill in each `${NAME}` from the environment. Raises SourceError if one has no value."""
    try:
        return substitute_variables(text, os.environ, any_variable=True)
    except ValueError as error:
        raise SourceError(str(error)) from None


def mask_private_partitions(path: str, table: Table) -> str:
    """Return a path for a message, with `key=*` for each `key=value` folder whose value may be private.

    An undeclared key may be a private field under another name, unless it is a part of the calendar.
    """
    is_private_by_column = {normalize_name(field.column): field.contains_private for field in table.fields}

    def mask(folder: re.Match[str]) -> str:
        key = folder[1]
        if_undeclared = table.has_private_values and not _CALENDAR_FOLDER.fullmatch(folder[0])
        is_private = table.private or is_private_by_column.get(normalize_name(unquote(key)), if_undeclared)
        return key + MASKED_PARTITION if is_private else folder[0]

    return _PARTITION_FOLDER.sub(mask, path)


def describe_cause(error: Exception, server: Server | None, table: Table) -> str:
    """Return what a message may say of an error that a library raised while it read a table."""
    return describe_withheld(error) if table.has_private_values else redact_error(error, server)


def redact_error(error: object, server: Server | None) -> str:
    """Return a library's error text as one short line, without credentials or variables' values."""
    replacements = _secret_replacements(server)
    text = _URL_LOGIN_OR_QUERY.sub("", _COLOUR_CODE.sub("", str(error)))
    for secret in sorted(replacements, key=len, reverse=True):  # longest first, as one may contain another
        if len(secret) >= _MIN_REDACTED_CHARACTERS:
            text = text.replace(secret, replacements[secret])
    return truncate(" ".join(text.split()), MAX_CAUSE_CHARACTERS) or type(error).__name__


def _secret_replacements(server: Server | None) -> dict[str, str]:
    """Map each value that a message must not show to its stand-in: `***`, or the server's `${NAME}` for it."""
    replacements = {value: "***" for name, value in os.environ.items() if _SECRET_VARIABLE_NAME.search(name)}
    server_text = " ".join(map(str, server.settings.values())) if server else ""
    for reference in _VARIABLE_REFERENCE.findall(server_text):
        with suppress(SourceError):
            replacements[expand_variables(reference)] = reference
    return replacements
