"""Find the login for a Snowflake account where Snowflake's own tools do: in `connections.toml` and the environment."""

from __future__ import annotations

import os
from typing import Any

from snowflake.connector.config_manager import CONFIG_MANAGER

# The connector's parameters that `SNOWFLAKE_<PARAMETER>` may give.
_PARAMETERS = (
    "user password authenticator token token_file_path private_key_file private_key_file_pwd private_key_raw "
    "private_key_path workload_identity_provider oauth_client_id oauth_client_secret role warehouse protocol"
).split()


def find_login(account: str) -> dict[str, Any]:
    """Return the connector's parameters for an account. A connection or variables that name another are not used.

    As in Snowflake's CLI, `SNOWFLAKE_CONNECTIONS_<NAME>_<PARAMETER>` goes before the connection in the file, and that
    before `SNOWFLAKE_<PARAMETER>`.
    """
    login = _read_variables("SNOWFLAKE_") if _is_same_account(os.environ.get("SNOWFLAKE_ACCOUNT"), account) else {}
    connections: Any = CONFIG_MANAGER["connections"]
    connections = connections.unwrap() if hasattr(connections, "unwrap") else connections  # from tomlkit's own types
    named = [name for name, found in connections.items() if _is_same_account(found.get("account", ""), account)]
    default = str(CONFIG_MANAGER["default_connection_name"])
    name = default if default in named else next((name for name in named if "account" in connections[name]), None)
    if name is not None:
        login |= connections[name] | _read_variables(f"SNOWFLAKE_CONNECTIONS_{name.upper()}_")
    return _with_private_key(login)


def _read_variables(prefix: str) -> dict[str, Any]:
    """Return the parameters that the variables with a prefix give."""
    return {name: value for name in _PARAMETERS if (value := os.environ.get(prefix + name.upper()))}


def _is_same_account(named: str | None, account: str) -> bool:
    """Return whether a login is for an account, as one that names none is."""
    return not named or named.lower().replace("_", "-") == account.lower().replace("_", "-")


def _with_private_key(login: dict[str, Any]) -> dict[str, Any]:
    """Return a login in which the CLI's names for a key pair are replaced by the connector's."""
    login = dict(login)
    if passphrase := login.pop("private_key_passphrase", None) or os.environ.get("PRIVATE_KEY_PASSPHRASE"):
        login.setdefault("private_key_file_pwd", passphrase)
    if path := login.pop("private_key_path", None):
        login.setdefault("private_key_file", path)
    if pem := login.pop("private_key_raw", None):
        from cryptography.hazmat.primitives.serialization import load_pem_private_key

        passphrase = login.pop("private_key_file_pwd", None)
        login["private_key"] = load_pem_private_key(pem.encode(), passphrase.encode() if passphrase else None)
    return login
