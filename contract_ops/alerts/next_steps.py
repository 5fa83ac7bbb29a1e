"""List the commands with which the reader of an alert can answer it."""

from __future__ import annotations

from collections.abc import Sequence

from contract_ops.model.incidents import LOADS, MONITOR_HISTORY_KEY, Failure, Incident
from contract_ops.model.results import AGE_RULES
from contract_ops.reporting.commands import history_command

MUTE_LABEL = "To mute it"

_SUGGESTED_MUTE = "P1D"
_RULES_WITHOUT_BAD_ROWS = (*AGE_RULES, "errorBudget", "source", "present", "undeclared", "drift", "distance", LOADS)


def list_next_steps(incident: Incident, failures: Sequence[Failure], store_arguments: Sequence[str]) -> dict[str, str]:
    """Return the commands that answer these failures, by what each is for. The first failure is the one to mute.

    After `ack` and `mute` comes `resolve` if there are bad rows, or else a command that shows more. Drift has its own
    answers, beside each finding.
    """
    standing = [failure for failure in failures if not failure.is_over]
    if incident.resolved_at or not standing:
        return {}
    history = incident.terms.history_arguments or _name_history(incident)
    steps = {} if incident.acknowledged_at else {"To take it": ["ack", *history]}
    steps[MUTE_LABEL] = ["mute", *history, "--rule", standing[0].id, "--for", _SUGGESTED_MUTE, "--reason", "TEXT"]
    if incident.stream == MONITOR_HISTORY_KEY:
        steps["To see what else is open"] = ["incidents", "--open"]
    elif any(failure.health != "error" and failure.rule not in _RULES_WITHOUT_BAD_ROWS for failure in standing):
        steps["To waive it"] = ["resolve", *history, "--reason", "TEXT"]
    elif not any(failure.drift for failure in standing):
        steps["To see its past"] = ["history", *history]
    return {label: history_command(name, arguments, store_arguments) for label, (name, *arguments) in steps.items()}


def _name_history(incident: Incident) -> tuple[str, ...]:
    """Return the arguments that name an incident's history, where no run has stored them with it."""
    history = incident.stream
    names_server = incident.terms.name != history.contract
    return (history.contract, "--server", history.server) if names_server else (history.contract,)
