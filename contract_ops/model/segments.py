"""The part of a profile that follows segments: the groups of rows that share one value of a label field."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_SEGMENTS = 400  # in a profile; a field with more labels is not chosen automatically

_Counts = NDArray[np.float64]  # one number for each segment, in the order of `SegmentProfile.labels`
_BY_FIELD = ("nulls", "nonzero", "log_sums", "log_squares", "sums")


@dataclass(frozen=True, eq=False, kw_only=True)
class SegmentProfile:
    """The statistics of one label field's segments in one window or batch. It is stored under its field names.

    The mappings are by field path. All but `nulls` are about numeric fields, and leave out NaN and infinity.
    """

    labels: tuple[str, ...]  # the largest segment first
    rows: _Counts
    nulls: Mapping[str, _Counts] = field(default_factory=dict)
    nonzero: Mapping[str, _Counts] = field(default_factory=dict)  # the number of values other than zero
    log_sums: Mapping[str, _Counts] = field(default_factory=dict)  # of their log|x|
    log_squares: Mapping[str, _Counts] = field(default_factory=dict)  # the sum of the squares of their log|x|
    sums: Mapping[str, _Counts] = field(default_factory=dict)  # of the values; a private field has none
    hashed: bool = False  # whether `labels` are hashes, as the contract shows no values

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each label's index."""
        return {label: index for index, label in enumerate(self.labels)}

    def without_fields(self, paths: Collection[str]) -> SegmentProfile:
        """Return the same segments without the statistics of some fields."""
        kept: dict[str, Any] = {
            name: {path: counts for path, counts in getattr(self, name).items() if path not in paths}
            for name in _BY_FIELD
        }
        return replace(self, **kept)

    @classmethod
    def from_json(cls, encoded: Mapping[str, Any]) -> SegmentProfile:
        """Build a profile from its parsed JSON, in which the arrays are lists."""
        by_field = {
            name: {path: np.array(counts, dtype=float) for path, counts in encoded.get(name, {}).items()}
            for name in _BY_FIELD
        }
        rows = np.array(encoded["rows"], dtype=float)
        return cls(labels=tuple(encoded["labels"]), rows=rows, hashed=encoded.get("hashed", False), **by_field)


def upgrade_segments(encoded_fields: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Take the segments out of the fields of a profile from before format 3, and return them as they are now stored.

    Each numeric field had a count and a sum of logarithms by label. The label field was not named, so it is found by
    its labels.
    """
    by_field = {path: sums for path, profile in encoded_fields.items() if (sums := profile.pop("segments", None))}
    labels = list(dict.fromkeys(label for sums in by_field.values() for label in sums))
    if not labels:
        return {}
    for label_path, profile in encoded_fields.items():
        if profile["labels"].keys() >= set(labels) and not profile["blurred"]:
            pairs = {path: [sums.get(label, (0, 0)) for label in labels] for path, sums in by_field.items()}
            segments = {
                "labels": labels,
                "rows": [profile["labels"][label] for label in labels],
                "nonzero": {path: [count for count, _ in of_field] for path, of_field in pairs.items()},
                "log_sums": {path: [log_sum for _, log_sum in of_field] for path, of_field in pairs.items()},
            }
            return {label_path: segments}
    return {}
