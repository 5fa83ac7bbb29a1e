"""Accept drift findings as the new normal, so that later runs compare with the changed data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.model.profiles import WHOLE_TABLE, DriftState
from contract_ops.model.results import HistoryKey
from contract_ops.store import reports
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Transaction


def accept_findings(
    db: Transaction, history_key: HistoryKey, field: str | None = None, as_of: datetime | None = None
) -> dict[str, DriftState]:
    """Accept the current drift of one field, or of all, and return the newly accepted states by `object.field`.

    `field` may leave out its object, or be just the object for drift of the whole table. Raises `ContractOpsError` if
    it is not watched for drift. With `as_of`, a finding that began later is left as it is.
    """
    watched_names = _load_watched_names(db, history_key)
    if field is not None and field not in watched_names:
        raise ContractOpsError(
            f"{quote_value(history_key.contract)} watches no field {quote_value(field)} for drift; "
            f"{suggest_alternative(field, watched_names)}"
        )
    baselines = BaselineRepository(history_key)
    accepted: dict[str, DriftState] = {}
    for (object_name, observation_key), states in baselines.load_newest_states(db).items():
        paths = _select_paths(object_name, states, field)
        begun = [path for path in paths if as_of is None or states[path].since <= as_of]
        changed = {path: replace(states[path], accepted=True) for path in begun if not states[path].accepted}
        if changed:
            baselines.save_states(db, object_name, observation_key, states | changed)
            accepted |= {_subject_of(object_name, path): state for path, state in changed.items()}
    return accepted


def describe_accepted(accepted: dict[str, DriftState]) -> str:
    """Return the text that tells the user which findings were accepted."""
    if not accepted:
        return "There is no drift to accept."
    lines = [f"Accepted as normal: {subject} ({state.cause})" for subject, state in accepted.items()]
    return "\n".join([*lines, "The next run judges against it."])


def _load_watched_names(db: Transaction, history_key: HistoryKey) -> set[str]:
    """Return the names of what the newest report checked for drift, each with and without its object."""
    newest_reports = reports.load_history(db, history_key, last=1)
    drift_results = [result for report in newest_reports for result in report.results if result.rule == "drift"]
    return {name for result in drift_results for name in (result.subject, result.field) if name}


def _select_paths(object_name: str, states: Mapping[str, DriftState], field: str | None) -> list[str]:
    """Return the paths among `states` that `field` names, or all if it is None.

    Swapped columns are one finding, so naming one of them selects the others too.
    """
    named = [path for path in states if field in (None, path, _subject_of(object_name, path))]
    swapped = [path for path, state in states.items() if state.cause == "swap"]
    if any(path in swapped for path in named):
        return named + swapped
    return named


def _subject_of(object_name: str, path: str) -> str:
    """Return `object.field`, or the object alone for drift of the whole table."""
    return object_name if path == WHOLE_TABLE else f"{object_name}.{path}"
