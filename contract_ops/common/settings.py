"""Load the settings: flags win over `CONTRACT_OPS_*` environment variables, which win over `contract-ops.toml`."""

from __future__ import annotations

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative

STATE_FOLDER = Path(".contract-ops")
DEFAULT_STORE = str(STATE_FOLDER / "history.duckdb")
SETTINGS_FILE = "contract-ops.toml"

_PUBLIC_URL_PARAMETERS = ("host", "hostaddr", "port", "user", "dbname", "service", "sslmode")
_UNPREFIXED_SETTINGS = ("slack_bot_token", "slack_webhook_url")  # Slack's secrets go by their usual variable names


class Settings(BaseModel):
    """Every setting, with its default and its valid range.

    It does not use pydantic-settings, whose import takes a sixth of a small check's time.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    store: str = Field(DEFAULT_STORE, repr=False)  # a URL may hold a password
    printed_store: str | None = Field(None, repr=False)  # how printed commands name it, if people reach it otherwise
    boundary_folder: str = str(STATE_FOLDER / "boundary")
    server: str | None = None
    queries: str | None = None  # query logs for the audit; several are separated as in PATH
    sql_dialect: str | None = None
    sql_timeout: float = Field(60, gt=0, le=86_400)  # seconds
    engine: Literal["duckdb", "spark"] | None = None  # in place of each contract's own
    spark_master: str | None = None
    memory_limit: int | None = Field(None, ge=64)  # MB
    source_timeout: float = Field(30, gt=0, le=86_400)  # seconds to wait for a server, and retry
    query_timeout: float = Field(3600, gt=0, le=86_400)  # seconds, for each query that reads a database's rows
    max_fetched_rows: int = Field(100_000_000, ge=1)  # from databases and plug-ins, in one run
    max_bytes_billed: int = Field(2**40, ge=1)  # by BigQuery, in one run
    database_urls: dict[str, SecretStr] = {}  # SQLAlchemy's, by `SERVER` or `CONTRACT_ID/SERVER`
    keep_days: int = Field(35, ge=1, le=36_500)  # days to keep every report; older ones are downsampled
    keep_runs_days: int = Field(14, ge=1, le=36_500)  # days to keep Dagster's runs
    shared_run_min_contracts: int = Field(10, ge=2)  # on one schedule, from which Dagster checks them in one run
    ui_url: str = "http://127.0.0.1:3000"
    fallback_channel: str | None = None
    print_alerts: bool = False  # print alerts even where Slack is set up
    slack_api_url: str = "https://slack.com/api/"
    slack_bot_token: SecretStr | None = None
    slack_webhook_url: SecretStr | None = None

    @field_validator("database_urls", mode="before")
    @classmethod
    def _parse_urls(cls, value: object) -> object:
        """Read the JSON object that an environment variable holds in place of a table."""
        return json.loads(value) if isinstance(value, str) else value

    def with_absolute_paths(self) -> Settings:
        """Return a copy whose store and boundary folder are found from any working folder."""
        update = {"boundary_folder": _to_absolute_path(self.boundary_folder)}
        if is_file_store(self.store):
            update["store"] = _to_absolute_path(self.store)
        return self.model_copy(update=update)

    @property
    def store_arguments(self) -> tuple[str, ...]:
        """The `--store` with which a printed command finds this store, if it needs one. It never has a password."""
        if self.printed_store:
            return "--store", _without_password(self.printed_store)
        if not is_file_store(self.store):
            return () if self.store == ":memory:" else ("--store", _without_password(self.store))
        path = _to_absolute_path(self.store)
        if path == _to_absolute_path(DEFAULT_STORE) and not finds_other_store(path):
            return ()
        return "--store", path

    @property
    def query_paths(self) -> list[Path]:
        """The files and folders of queries that the audit reads: the `queries` setting, split as PATH is."""
        return [Path(path) for path in (self.queries or "").split(os.pathsep) if path]

    @property
    def has_slack(self) -> bool:
        """Whether alerts are sent to Slack, and not printed."""
        return bool(self.slack_bot_token or self.slack_webhook_url) and not self.print_alerts


def load_settings(**flags: Any) -> Settings:
    """Merge the settings file, the environment and the flags, and validate the result.

    A flag that is None and a variable that is empty count as not given. Raise ContractOpsError for a bad setting.
    """
    from_file = _read_settings_file()
    from_environment = {name: value for name in Settings.model_fields if (value := os.environ.get(variable_name(name)))}
    from_flags = {name: str(value) for name, value in flags.items() if value is not None}
    configured_store = str((from_file | from_environment).get("store", ""))
    if configured_store and from_flags.get("store") == _without_password(configured_store):
        del from_flags["store"]  # a printed command names the configured store without its password
    try:
        return Settings.model_validate(from_file | from_environment | from_flags)
    except ValidationError as error:
        raise ContractOpsError(_describe_invalid_setting(error)) from None


def is_file_store(location: str) -> bool:
    """Return whether a store's location is the path of a file."""
    return location != ":memory:" and "://" not in location


def finds_other_store(path: str) -> bool:
    """Return whether a command without `--store`, in this folder and environment, would not use the store at a path."""
    try:
        return load_settings().with_absolute_paths().store != path
    except ContractOpsError:
        return True


def _without_password(location: str) -> str:
    """Return a store's URL without its password, and with only the parameters that say where it is. A path is kept."""
    scheme, separator, rest = location.partition("://")
    if not separator:
        return location
    login, _, address = rest.rpartition("@")
    if re.search("[/?]", login):  # the `@` may be inside a password, and then so is what follows it
        return f"{scheme}://"
    user = f"{login.partition(':')[0]}@" if login else ""
    place, _, query = address.partition("?")
    public = "&".join(pair for pair in query.split("&") if pair.partition("=")[0] in _PUBLIC_URL_PARAMETERS)
    return f"{scheme}://{user}{place}?{public}".removesuffix("?")


def _read_settings_file() -> dict[str, Any]:
    """Return the values in the working folder's settings file, or none if there is no such file."""
    file = Path(SETTINGS_FILE)
    try:
        return tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, OSError) as error:
        raise ContractOpsError(f"{SETTINGS_FILE} cannot be read as TOML: {error}") from None


def _describe_invalid_setting(error: ValidationError) -> str:
    """Return a message about the first bad setting. Unlike pydantic's, it omits the value, which may be a secret."""
    first = error.errors()[0]
    name = str(first["loc"][0])
    if first["type"] == "extra_forbidden":
        remedy = suggest_alternative(name, Settings.model_fields)
        return f"{SETTINGS_FILE}: unknown setting {quote_value(name)}; {remedy}"
    return f"the setting '{name}' ({variable_name(name)} or {SETTINGS_FILE}): {first['msg'].lower()}"


def variable_name(setting: str) -> str:
    """Return the name of the environment variable that holds a setting."""
    prefix = "" if setting in _UNPREFIXED_SETTINGS else "CONTRACT_OPS_"
    return prefix + setting.upper()


def _to_absolute_path(path: str) -> str:
    """Return a path made absolute, with `~` expanded."""
    return str(Path(path).expanduser().absolute())
