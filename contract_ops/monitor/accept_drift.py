"""Accept drift findings as the new normal, so that later runs compare with the changed data."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.drift.maturity import MAX_AGE
from contract_ops.model.observations import DriftState, DriftStates, Observation
from contract_ops.model.profiles import WHOLE_TABLE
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
    for object_name, observations in baselines.load_latest(db, MAX_AGE + 1).items():
        for observation, states in _list_open_states(observations):
            paths = _select_paths(object_name, states, field)
            chosen = {
                (path, state.since): state
                for path in paths
                for state in states[path]
                if not as_of or state.since <= as_of
            }
            if chosen:
                baselines.save_states(db, object_name, _with_accepted(observation, chosen))
                accepted |= {_subject_of(object_name, path): state for (path, _), state in chosen.items()}
    return accepted


def _list_open_states(observations: Sequence[Observation]) -> Iterator[tuple[Observation, DriftStates]]:
    """Yield the observations from which findings carry on, each with those of them that are not accepted.

    They are the newest batch and the newest window and, for a field that matures, the window that is now of each age.
    """
    for windowed in (False, True):
        newest_first = [observation for observation in reversed(observations) if observation.windowed == windowed]
        for age, observation in enumerate(newest_first):
            open_states = {
                path: tuple(state for state in states if not state.accepted and (age == 0 or state.age == age))
                for path, states in observation.drift_states.items()
            }
            yield observation, open_states


def _with_accepted(observation: Observation, chosen: Collection[tuple[str, datetime]]) -> Observation:
    """Return an observation in which the findings with these paths and starts are accepted."""
    states = {
        path: tuple(replace(state, accepted=True) if (path, state.since) in chosen else state for state in of_field)
        for path, of_field in observation.drift_states.items()
    }
    earlier = tuple(_with_accepted(version, chosen) for version in observation.earlier)
    return replace(observation, drift_states=states, earlier=earlier)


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


def _select_paths(object_name: str, states: DriftStates, field: str | None) -> list[str]:
    """Return the paths among `states` that `field` names, or all if it is None.

    Swapped columns are one finding, so naming one of them selects the others too.
    """
    named = [path for path in states if field in (None, path, _subject_of(object_name, path))]
    swapped = [path for path, of_field in states.items() if any(state.cause == "swap" for state in of_field)]
    if any(path in swapped for path in named):
        return named + swapped
    return named


def _subject_of(object_name: str, path: str) -> str:
    """Return `object.field`, or the object alone for drift of the whole table."""
    return object_name if path == WHOLE_TABLE else f"{object_name}.{path}"
