"""Fill in the variables that ODCS allows in a contract: `${NAME}` and `${NAME:-default}`."""

from __future__ import annotations

import re
from collections.abc import Mapping

CONTRACT_VARIABLE_PREFIX = "CONTRACT_OPS_VAR_"
RUNBOOKS_VARIABLE = f"{CONTRACT_VARIABLE_PREFIX}RUNBOOKS"
# In a rule's SQL: `{object}` or a synonym, which the group `table` matches, or else `{property}` or a synonym.
SQL_PLACEHOLDER = re.compile(r'(?P<quote>"?)\$?\{(?:(?P<table>object|table|model)|property|column|field)\}(?P=quote)')

_REFERENCE = re.compile(r"\$\{(\w+)(?::-([^}]*))?\}")
_SECRET_NAME = re.compile("TOKEN|SECRET|PASSW|WEBHOOK|KEY|CREDENTIAL", re.IGNORECASE)


def locate_runbook(url: str, environment: Mapping[str, str]) -> str:
    """Fill in `${RUNBOOKS}` in a runbook's URL. Alerts show the URL, so it can read no other variable's value.

    Spaces in a web address are encoded, as a link would end at the first.
    """
    try:
        located = substitute_variables(url, {RUNBOOKS_VARIABLE: environment.get(RUNBOOKS_VARIABLE, "")})
    except ValueError:
        return url
    return located.strip().replace(" ", "%20") if re.match("https?://", located, re.IGNORECASE) else located


def substitute_variables(text: str, environment: Mapping[str, str], *, any_variable: bool = False) -> str:
    """Replace each `${NAME}` in a text with the variable `CONTRACT_OPS_VAR_NAME`, or else with its default.

    The prefix keeps a contract from reading the rest of the environment. With `any_variable`, plain `NAME` is tried
    too, unless it looks like a credential. Raise ValueError for a variable that has neither a value nor a default.
    """

    def look_up(reference: re.Match[str]) -> str:
        """Return the value of one variable. An empty variable counts as unset."""
        name, default = reference.groups()
        variables = [CONTRACT_VARIABLE_PREFIX + name]
        if any_variable and not _SECRET_NAME.search(name):
            variables.append(name)
        for variable in variables:
            if value := environment.get(variable):
                return value
        if default is None:
            raise ValueError(f"the variable ${{{name}}} has no value; set {variables[-1]}")
        return str(default)

    return _REFERENCE.sub(look_up, text)
