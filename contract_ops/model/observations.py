"""A table's history as drift detection sees it: its profiles over time, each with the findings that held then.

`DriftState` is stored under its field names, so renaming a field needs a migration.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from contract_ops.contracts.model import Severity
from contract_ops.model.profiles import Profile
from contract_ops.model.results import Segment


@dataclass(frozen=True)
class DriftState:
    """A drift finding carried from window to window: it has held from `since` to the observation that carries it.

    Once it is accepted, `since` is a change point: the level from then on is the normal one.
    """

    cause: str
    since: datetime
    estimate: float | None = None
    accepted: bool = False
    clean: int = 0  # windows since it was last seen, among those that could have shown it
    severity: Severity = "warning"  # a state from before format 3 has none, and is graded again by the next run
    segment: Segment | None = None
    score: float = 0.0
    observed: str = ""  # what had changed, in the words of its result
    by_itself: bool = False  # whether it was accepted because it lasted, and not by a person
    age: int | None = None  # of the windows that were compared, if the field's values mature
    ungraded: bool = False  # it is from before format 3, so it names no segment, and calls any factor a scale


DriftStates = Mapping[str, tuple[DriftState, ...]]  # by field path, the oldest finding first


@dataclass(frozen=True, eq=False)
class Observation:
    """One entry in a table's history of profiles. `key` is its window's start, or a batch's digest."""

    key: str
    at: datetime  # the window's end, or when the batch was first evaluated
    profile: Profile
    windowed: bool  # False for a batch
    drift_states: DriftStates = field(default_factory=dict)
    age: int | None = None  # how many later windows had closed when it first had this profile, if that is known
    # The same window before its rows changed, as first seen at each age. One with no age stands for it in baselines.
    earlier: tuple[Observation, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Dismissal:
    """A drift finding that a person has marked as a false alarm."""

    object: str
    path: str
    state: DriftState  # the finding, as it last stood
    reason: str
    by: str
    at: datetime
