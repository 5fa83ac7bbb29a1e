"""Labels, forms, segments and duplicate hashes are counted exactly, however the rows are batched."""

import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from contract_ops.engines.duckdb.duplicate_hashes import DuplicateHashFinder
from contract_ops.engines.duckdb.profiling import accumulators
from contract_ops.engines.duckdb.profiling.columns import Column
from contract_ops.engines.duckdb.profiling.segment_counts import SegmentAccumulator, build_grids, weigh_rows
from contract_ops.engines.duckdb.profiling.text_patterns import count_forms
from contract_ops.model.profiles import FieldProfile
from contract_ops_tests.building import contract, field


def accumulate(values, batch):
    """In two accumulators that are then merged, as on a cluster."""
    ours, theirs = accumulators.LabelAccumulator(), accumulators.LabelAccumulator()
    for number, start in enumerate(range(0, len(values), batch)):
        (ours if number % 3 else theirs).add(Column(pa.array(values[start : start + batch], pa.string())), None)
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


def form_of(text):
    tests = {"padded": text != text.strip(), "digits": text.isdigit(), "upper": text.isupper(), "lower": text.islower()}
    return f"{next((kind for kind, holds in tests.items() if holds), 'mixed')} {min(len(text), 40)}"


@pytest.mark.parametrize("alphabet", ["", "09/:", "az`{ 0", "AZ@[\t\x1c0", "aZ5-", "aZé5 "])
def test_forms_are_those_of_the_texts_whatever_their_length_and_neighbours(alphabet):
    rng = random.Random(alphabet)

    def draw():
        characters = rng.sample(alphabet, min(len(alphabet), rng.randint(1, 3)))
        return "".join(rng.choices(characters, k=rng.choice([0, 1, 2, 7, 63, 64, 65, 200]))) if characters else ""

    texts = [None if rng.random() < 0.1 else draw() for _ in range(500)]
    column = pa.array(texts, pa.string())
    for start, end in [
        (0, 500),
        (3, 4),
        (17, 301),
        *((rng.randrange(250), rng.randrange(250, 500)) for _ in range(20)),
    ]:
        assert count_forms(column[start:end]) == Counter(form_of(text) for text in texts[start:end] if text is not None)


@pytest.mark.parametrize("batch", [50, 3000, 20_000])
def test_segments_have_their_own_sums_however_many_fields_share_a_grid(batch):
    rng = np.random.default_rng(2)
    labels = [rng.choice([None, *map(str, range(count))], 20_000) for count in (2, 5, 0, 9, 300)]
    numbers = np.where(rng.random(20_000) < 0.1, np.nan, rng.integers(0, 50, 20_000))
    segments = [SegmentAccumulator(is_declared=False) for _ in labels]
    for start in range(0, 20_000, batch):
        rows = slice(start, start + batch)
        columns = [Column(pa.array(of_field[rows], pa.string())) for of_field in labels]
        for grid in build_grids(zip(columns, segments, strict=True)):
            grid.add(weigh_rows("x", np.isnan(numbers[rows]), Column(pa.array(numbers[rows]))))
    fields = contract(field("x", "number")).tables[0].fields
    assert segments.pop(2).finish(fields) is None
    for of_field, accumulator in zip(labels[:2] + labels[3:], segments, strict=True):
        profile = accumulator.finish(fields)
        groups = [numbers[of_field == label] for label in profile.labels]
        assert set(profile.labels) == set(of_field) - {None}
        assert profile.rows.tolist() == list(map(len, groups))
        assert profile.nulls["x"].tolist() == [np.isnan(group).sum() for group in groups]
        assert profile.nonzero["x"].tolist() == [(group > 0).sum() for group in groups]
        assert profile.sums["x"].tolist() == list(map(np.nansum, groups))
