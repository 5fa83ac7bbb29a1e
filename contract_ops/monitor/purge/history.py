"""Notice that a contract has made fields private, and rewrite its histories without their values."""

from __future__ import annotations

from dataclasses import replace
from datetime import datetime

from contract_ops.contracts.model import Contract
from contract_ops.model.observations import Dismissal, Observation
from contract_ops.model.privacy import list_private_fields, select_newly_private
from contract_ops.model.results import HistoryKey
from contract_ops.monitor.purge.hidden import HiddenFields
from contract_ops.monitor.purge.profiles import list_exposed_paths, purge_observation, purge_state
from contract_ops.monitor.purge.results import purge_breach, purge_failure, purge_result
from contract_ops.store import (
    breaches,
    dismissals,
    field_metrics,
    incidents,
    outbox,
    private_fields,
    reports,
    rule_metrics,
    window_cache,
)
from contract_ops.store.baselines import BaselineRepository
from contract_ops.store.database import Transaction


def is_purge_due(db: Transaction, history_key: HistoryKey, contract: Contract) -> bool:
    """Return whether a contract has a private field that was not private in its history's last run."""
    private = list_private_fields(contract)
    return bool(private and select_newly_private(private, private_fields.load(db, history_key)))


def apply_privacy(db: Transaction, history_key: HistoryKey, contract: Contract) -> None:
    """Purge the values of the fields that have become private, and record which fields are private now.

    The contract's histories on other servers and of earlier major versions are purged too, as they may never run again.
    """
    private = list_private_fields(contract)
    known = private_fields.load(db, history_key)
    if private == known:
        return
    histories = reports.list_history_keys(db) if private - known else []
    for other in histories:
        if other.contract == history_key.contract and other.major <= history_key.major:
            purged = private_fields.load(db, other)
            if newly_private := select_newly_private(private, purged):
                _purge_history(db, other, HiddenFields(contract, newly_private))
                private_fields.save(db, other, private | purged)
    private_fields.save(db, history_key, private)


def _purge_history(db: Transaction, history_key: HistoryKey, hidden: HiddenFields) -> None:
    """Remove the values of hidden fields from every part of one history."""
    _purge_metrics(db, history_key, hidden)
    _purge_drift(db, history_key, hidden)
    for table in hidden.contract.tables:  # an object's SQL may have read another's fields
        window_cache.save(db, history_key, table.name, {})
    reports.rewrite_results(db, history_key, lambda result: purge_result(result, hidden))
    stored = breaches.load(db, history_key)
    breaches.save(db, history_key, stored, {key: purge_breach(breach, hidden) for key, breach in stored.items()})
    for incident in incidents.load_of_history(db, history_key):
        failures = {rule_id: purge_failure(failure, hidden) for rule_id, failure in incident.failures.items()}
        incidents.save(db, replace(incident, failures=failures))
        outbox.forget_sent_texts(db, incident.id)


def _purge_metrics(db: Transaction, history_key: HistoryKey, hidden: HiddenFields) -> None:
    """Leave hidden fields their counts, and delete the declared metrics that are not known to be public."""
    for object_name, path in field_metrics.list_fields(db, history_key):
        if path and hidden.covers(object_name, path):
            field_metrics.keep_counts_only(db, history_key, object_name, path)
    public = {rule.argument.get("expression") for rule in hidden.rules_with_public_answer}
    for definition in rule_metrics.list_definitions(db, history_key):
        is_grouped_by_hidden = definition.segment_field and hidden.covers(definition.object, definition.segment_field)
        if hidden.touches(definition.object) and (is_grouped_by_hidden or definition.expression not in public):
            rule_metrics.delete(db, history_key, definition)


def _purge_drift(db: Transaction, history_key: HistoryKey, hidden: HiddenFields) -> None:
    """Rewrite the profiles and their drift states, and delete the dismissals of findings on exposed values."""
    exposed_until: dict[tuple[str, str], datetime] = {}

    def purge(object_name: str, observation: Observation) -> Observation:
        for path in list_exposed_paths(object_name, observation.profile, hidden):
            exposed_until[object_name, path] = max(
                observation.at, exposed_until.get((object_name, path), observation.at)
            )
        return purge_observation(object_name, observation, hidden)

    def is_exposed(dismissal: Dismissal) -> bool:
        until = exposed_until.get((dismissal.object, dismissal.path))
        return until is not None and dismissal.state.since <= until

    BaselineRepository(history_key).rewrite(db, {field.object for field in hidden.fields}, purge)
    kept = (dismissal for dismissal in dismissals.load(db, history_key) if not is_exposed(dismissal))
    purged = [replace(dismissal, state=purge_state(dismissal.object, dismissal.state, hidden)) for dismissal in kept]
    dismissals.replace_all(db, history_key, purged)
