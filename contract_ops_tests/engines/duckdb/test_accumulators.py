"""Label counts and duplicate hashes do not depend on how the rows are batched."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from contract_ops.engines.duckdb.duplicate_hashes import DuplicateHashFinder
from contract_ops.engines.duckdb.profiling import accumulators
from contract_ops.model.profiles import FieldProfile


def accumulate(values, batch):
    """In two accumulators that are then merged, as on a cluster."""
    ours, theirs = accumulators.LabelAccumulator(), accumulators.LabelAccumulator()
    for number, start in enumerate(range(0, len(values), batch)):
        (ours if number % 3 else theirs).add(pa.array(values[start : start + batch], pa.string()), {})
    ours.merge(theirs)
    return ours.finish(FieldProfile(kind="label", rows=len(values), nulls=0, count=0))


@pytest.mark.parametrize("batch", [1, 7, 5000])
def test_labels_are_counted_exactly_however_the_rows_are_batched(batch):
    rng, letters = random.Random(1), "aZé\U0001f600"
    values = [rng.choice([None, "", f"{rng.choice(letters)}{rng.randrange(200)}"]) for _ in range(3000)]
    counts = Counter(value for value in values if value is not None)
    profile = accumulate(values, batch)
    assert (profile.count, profile.distinct) == (counts.total(), len(counts))
    assert profile.labels == dict(
        sorted(counts.items(), key=lambda item: (-item[1], item[0]))[: accumulators.MAX_COMMON_LABELS]
    )


@pytest.mark.parametrize("batch", [1, 7, 5000])
@pytest.mark.parametrize(("labels", "distinct"), [(50, 50), (51, None)])
def test_labels_past_the_limit_are_given_up_however_the_rows_are_batched(monkeypatch, batch, labels, distinct):
    monkeypatch.setattr(accumulators, "MAX_DISTINCT", 50)
    profile = accumulate([str(number % labels) for number in range(400)], batch)
    assert (profile.count, profile.distinct, len(profile.labels)) == (400, distinct, distinct or 0)


@pytest.mark.parametrize("held", [100, 10_000])
def test_repeated_hashes_are_found_in_memory_and_on_disk(held):
    rng = np.random.default_rng(1)
    drawn = rng.choice(np.append(rng.integers(0, 2**64, 900, np.uint64), np.uint64([0, 2**64 - 1])), 4000)
    hashes = DuplicateHashFinder(held)
    for batch in np.split(drawn, 50):
        hashes.add(batch)
    found = Counter(np.concatenate(list(hashes.drain_duplicates())).tolist())
    assert found == Counter(drawn.tolist()) - Counter(set(drawn.tolist()))
