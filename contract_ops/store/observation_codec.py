"""Convert an observation's drift states, and the earlier profiles of its window, to and from what the store holds."""

from __future__ import annotations

import json
import zlib
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import datetime
from typing import Any

from contract_ops.model.observations import DriftState, DriftStates, Observation
from contract_ops.model.profiles import Profile
from contract_ops.model.results import Segment, format_iso


def encode_states(states: DriftStates) -> str | None:
    """Return drift states, by field path, as JSON; or None if there are none."""
    if not states:
        return None
    return json.dumps({path: list(map(encode_state, of_field)) for path, of_field in states.items()})


def decode_states(text: str | None) -> dict[str, tuple[DriftState, ...]]:
    """Return the drift states that `encode_states` wrote. Before format 3, a field had one state and not a list."""
    stored = json.loads(text) if text else {}
    return {
        path: tuple(map(decode_state, of_field if isinstance(of_field, list) else [of_field]))
        for path, of_field in stored.items()
    }


def encode_state(state: DriftState) -> dict[str, Any]:
    """Return one drift state as values that `json` can write."""
    return asdict(state) | {"since": format_iso(state.since)}


def decode_state(encoded: dict[str, Any]) -> DriftState:
    """Return the drift state that `encode_state` wrote."""
    segment = Segment(**encoded["segment"]) if encoded.get("segment") else None
    arguments: dict[str, Any] = {"ungraded": "severity" not in encoded} | encoded
    arguments |= {"since": datetime.fromisoformat(encoded["since"]), "segment": segment}
    return DriftState(**arguments)


def encode_earlier(versions: Sequence[Observation]) -> bytes | None:
    """Return a window's earlier observations as compressed JSON, or None if there are none."""
    if not versions:
        return None
    encoded = [[version.age, encode_states(version.drift_states), version.profile.to_json()] for version in versions]
    return zlib.compress(json.dumps(encoded, separators=(",", ":")).encode())


def decode_earlier(stored: bytes | None, latest: Observation) -> tuple[Observation, ...]:
    """Return the earlier observations of `latest`'s window that `encode_earlier` wrote."""
    encoded = json.loads(zlib.decompress(stored)) if stored else []
    return tuple(
        replace(latest, age=age, drift_states=decode_states(states), profile=Profile.from_json(profile), earlier=())
        for age, states, profile in encoded
    )
