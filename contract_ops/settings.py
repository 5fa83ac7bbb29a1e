"""Configuration: flags, then `CONTRACT_OPS_*` variables, then `contract-ops.toml`."""

from __future__ import annotations

import os
import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, TomlConfigSettingsSource

from contract_ops.errors import ContractOpsError
from contract_ops.phrases import quoted, suggestion

STATE_FOLDER = Path(".contract-ops")
SETTINGS_FILE = "contract-ops.toml"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CONTRACT_OPS_", env_ignore_empty=True, toml_file=SETTINGS_FILE, frozen=True, populate_by_name=True
    )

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
    slack_bot_token: SecretStr | None = Field(None, validation_alias="SLACK_BOT_TOKEN")
    slack_webhook_url: SecretStr | None = Field(None, validation_alias="SLACK_WEBHOOK_URL")

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return init_settings, env_settings, TomlConfigSettingsSource(settings_cls)

    def anchored(self) -> Settings:
        """With paths that another working folder finds too."""
        names = ["boundary_folder", *([] if self.store == ":memory:" or "://" in self.store else ["store"])]
        return self.model_copy(update={name: str(Path(getattr(self, name)).expanduser().absolute()) for name in names})

    @property
    def query_paths(self) -> list[Path]:
        return [Path(each) for each in (self.queries or "").split(os.pathsep) if each]

    @property
    def has_slack(self) -> bool:
        return bool(self.slack_bot_token or self.slack_webhook_url) and not self.print_alerts


def load_settings(**flags: Any) -> Settings:
    try:
        return Settings(**{name: str(value) for name, value in flags.items() if value is not None})  # type: ignore[arg-type]
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, OSError) as error:
        raise ContractOpsError(f"{SETTINGS_FILE} cannot be read as TOML: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]  # its text would repeat the value, which may be a secret
        name = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            fault = f"{SETTINGS_FILE}: unknown setting {quoted(name)}; {suggestion(name, Settings.model_fields)}"
        else:
            fault = f"the setting '{name}' (CONTRACT_OPS_{name.upper()} or {SETTINGS_FILE}): {first['msg'].lower()}"
        raise ContractOpsError(fault) from None
