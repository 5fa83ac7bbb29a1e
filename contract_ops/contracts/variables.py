"""ODCS variables: `${NAME}` and `${NAME:-default}`."""

from __future__ import annotations

import re
from collections.abc import Mapping

CONTRACT_VARIABLE_PREFIX = "CONTRACT_OPS_VAR_"

_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_SECRET = re.compile("TOKEN|SECRET|PASSW|WEBHOOK|KEY|CREDENTIAL", re.IGNORECASE)


def substitute_variables(text: str, environment: Mapping[str, str], *, any_variable: bool = False) -> str:
    """A contract sees only variables set aside for it, unless `any_variable`; even then it sees no credential."""

    def value(reference: re.Match[str]) -> str:
        name, default = reference.groups()
        direct = any_variable and not _SECRET.search(name)
        found = (
            environment.get(CONTRACT_VARIABLE_PREFIX + name) or (environment.get(name) if direct else None) or default
        )
        if found is None:
            raise ValueError(
                f"the variable ${{{name}}} has no value; set {name if direct else CONTRACT_VARIABLE_PREFIX + name}"
            )
        return str(found)

    return _REFERENCE.sub(value, text)
