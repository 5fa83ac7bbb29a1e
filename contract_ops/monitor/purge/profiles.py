"""Take the values of hidden fields out of stored profiles and their drift states.

What was measured while a field was already private is blurred, and stays.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from contract_ops.model.observations import DriftState, Observation
from contract_ops.model.profiles import Profile
from contract_ops.model.results import Segment
from contract_ops.monitor.purge.hidden import HiddenFields

_UNSPECIFIED_CHANGE = "changed"  # follows a field's name in a message


def list_exposed_paths(object_name: str, profile: Profile, hidden: HiddenFields) -> set[str]:
    """Return the hidden fields whose values a profile holds, and the metrics that read any hidden field.

    The profile of an object or an array only has counts.
    """
    with_values = (path for path, field in profile.fields.items() if not field.blurred and field.kind != "nested")
    metrics = (
        path
        for path, metric in profile.metrics.items()
        if any(hidden.covers(object_name, read) for read in metric.fields)
    )
    return {*(path for path in with_values if hidden.covers(object_name, path)), *metrics}


def purge_observation(object_name: str, observation: Observation, hidden: HiddenFields) -> Observation:
    """Return an observation, and its window's earlier ones, without the values of hidden fields."""
    exposed = list_exposed_paths(object_name, observation.profile, hidden)
    states = {
        path: tuple(purge_state(object_name, state, hidden) for state in of_field)
        for path, of_field in observation.drift_states.items()
        if path not in exposed
    }
    return replace(
        observation,
        profile=_purge_profile(observation.profile, exposed, lambda path: hidden.covers(object_name, path)),
        drift_states=states,
        earlier=tuple(purge_observation(object_name, version, hidden) for version in observation.earlier),
    )


def purge_state(object_name: str, state: DriftState, hidden: HiddenFields) -> DriftState:
    """Return another field's finding without what it says of hidden ones. Its windows stay out of the baseline."""
    if state.segment and hidden.covers_segment(object_name, state.segment):
        return replace(state, segment=Segment(state.segment.field, "", hashed=True), observed=_UNSPECIFIED_CHANGE)
    return replace(state, observed=_UNSPECIFIED_CHANGE) if hidden.is_mentioned(object_name, state.observed) else state


def _purge_profile(profile: Profile, exposed: set[str], is_hidden: Callable[[str], bool]) -> Profile:
    """Return a profile without the exposed fields, and without the segments that a hidden field names."""
    relations = profile.relations
    return replace(
        profile,
        fields={path: field for path, field in profile.fields.items() if path not in exposed},
        segments={
            path: segments.without_fields(exposed)
            for path, segments in profile.segments.items()
            if segments.hashed or not is_hidden(path)
        },
        metrics={path: metric for path, metric in profile.metrics.items() if path not in exposed},
        relations=relations and {formula: fit for formula, fit in relations.items() if not formula.paths & exposed},
        field_metrics={
            path: metrics.counts_only() if is_hidden(path) else metrics
            for path, metrics in profile.list_metrics().items()
        },
    )
