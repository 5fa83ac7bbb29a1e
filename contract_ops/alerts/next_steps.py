"""List the commands with which the reader of an alert can answer it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from contract_ops.model.incidents import LOADS, MONITOR_HISTORY_KEY, Failure, Incident
from contract_ops.model.results import AGE_RULES

MUTE_LABEL = "To mute it"

_SUGGESTED_MUTE = "P1D"
_RULES_WITHOUT_BAD_ROWS = (*AGE_RULES, "errorBudget", "source", "present", "undeclared", "drift", "distance", LOADS)


def list_next_steps(incident: Incident, failures: Sequence[Failure]) -> dict[str, str]:
    """Return the commands that answer these failures, by what each is for. The first failure is the one to mute.

    The third waives bad rows if there are any. Drift has its own answers, beside each finding.
    """
    standing = [failure for failure in failures if not failure.is_over]
    if incident.resolved_at or not standing:
        return {}
    history = shlex.join(incident.terms.history_arguments or _name_history(incident))
    steps = {} if incident.acknowledged_at else {"To take it": f"contract-ops ack {history}"}
    rule = shlex.quote(standing[0].id)
    steps[MUTE_LABEL] = f"contract-ops mute {history} --rule {rule} --for {_SUGGESTED_MUTE} --reason TEXT"
    if incident.stream == MONITOR_HISTORY_KEY:
        steps["To see what else is open"] = "contract-ops incidents --open"
    elif any(failure.health != "error" and failure.rule not in _RULES_WITHOUT_BAD_ROWS for failure in standing):
        steps["To waive it"] = f"contract-ops resolve {history} --reason TEXT"
    elif not any(failure.drift for failure in standing):
        steps["To see its past"] = f"contract-ops history {history}"
    return steps


def _name_history(incident: Incident) -> tuple[str, ...]:
    """Return the arguments that name an incident's history, where no run has stored them with it."""
    history = incident.stream
    names_server = incident.terms.name != history.contract
    return (history.contract, "--server", history.server) if names_server else (history.contract,)
