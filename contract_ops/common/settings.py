"""Configuration: flags, then `CONTRACT_OPS_*` variables, then `contract-ops.toml`."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative

STATE_FOLDER = Path(".contract-ops")
SETTINGS_FILE = "contract-ops.toml"


class Settings(BaseModel):
    """Not with pydantic-settings, whose import takes a sixth of a small check's time."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    store: str = Field(str(STATE_FOLDER / "history.duckdb"), repr=False)  # a URL may hold a password
    boundary_folder: str = str(STATE_FOLDER / "boundary")
    server: str | None = None
    queries: str | None = None  # for the audit; several are separated as in PATH
    sql_dialect: str | None = None
    sql_timeout: float = Field(60, gt=0, le=86_400)  # seconds
    engine: Literal["duckdb", "spark"] | None = None  # in place of each contract's own
    spark_master: str | None = None
    memory_limit: int | None = Field(None, ge=64)  # MB
    source_timeout: float = Field(30, gt=0, le=86_400)  # seconds to wait for a server, and to retry its faults
    keep_days: int = Field(35, ge=1, le=36_500)  # of every report; older ones are thinned
    keep_runs_days: int = Field(14, ge=1, le=36_500)  # of Dagster's runs
    ui_url: str = "http://127.0.0.1:3000"
    fallback_channel: str | None = None
    print_alerts: bool = False  # even where Slack is set up
    slack_api_url: str = "https://slack.com/api/"
    slack_bot_token: SecretStr | None = None
    slack_webhook_url: SecretStr | None = None

    def with_absolute_paths(self) -> Settings:
        """With paths that another working folder finds too."""
        names = ["boundary_folder", *([] if self.store == ":memory:" or "://" in self.store else ["store"])]
        return self.model_copy(update={name: str(Path(getattr(self, name)).expanduser().absolute()) for name in names})

    @property
    def query_paths(self) -> list[Path]:
        return [Path(each) for each in (self.queries or "").split(os.pathsep) if each]

    @property
    def has_slack(self) -> bool:
        return bool(self.slack_bot_token or self.slack_webhook_url) and not self.print_alerts


def _variable(setting: str) -> str:
    """Slack's secrets go by their usual names."""
    return ("" if setting in ("slack_bot_token", "slack_webhook_url") else "CONTRACT_OPS_") + setting.upper()


def load_settings(**flags: Any) -> Settings:
    file = Path(SETTINGS_FILE)
    try:
        values = tomllib.loads(file.read_text("utf-8-sig")) if file.is_file() else {}
        values |= {name: value for name in Settings.model_fields if (value := os.environ.get(_variable(name)))}
        return Settings.model_validate(
            values | {name: str(value) for name, value in flags.items() if value is not None}
        )
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, OSError) as error:
        raise ContractOpsError(f"{SETTINGS_FILE} cannot be read as TOML: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]  # its text would repeat the value, which may be a secret
        name = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            fault = f"{SETTINGS_FILE}: unknown setting {quote_value(name)}; {suggest_alternative(name, Settings.model_fields)}"
        else:
            fault = f"the setting '{name}' ({_variable(name)} or {SETTINGS_FILE}): {first['msg'].lower()}"
        raise ContractOpsError(fault) from None
