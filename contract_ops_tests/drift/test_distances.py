"""Distances from stored profiles, against SciPy on the raw values."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import jensenshannon

from contract_ops import Monitor
from contract_ops.engines.duckdb.profiling import accumulators, profiler
from contract_ops_tests.building import DAY, NOW, contract, field, own, result

SHAPES = {
    "normal": lambda random, n, shift: random.normal(shift, 1, n),
    "heavy tail": lambda random, n, shift: random.lognormal(4 + shift, 1.5, n).round(2),
    "narrow and far from zero": lambda random, n, shift: np.append(
        random.normal(1e6 + 1000 * shift, 1000, n - 5), [1, 10, 100, 1e3, 1e4]
    ),
    "few values": lambda random, n, shift: random.poisson(3 + shift, n).astype(float),
    "mostly zero": lambda random, n, shift: random.exponential(1 + shift, n) * (random.random(n) < 0.3),
}


def measured(kind, methods, batches):
    rules = [own("distance", method=method, threshold=0.5) | {"id": method} for method in methods]
    monitor = Monitor(contract(field("x", kind, quality=rules)), ":memory:")
    for day, values in enumerate(batches):
        report = monitor.run(pd.DataFrame({"x": values}), as_of=NOW + day * DAY)
    return {r.id.rpartition(".")[2]: r.value for r in report.results if r.rule == "distance"}


def psi(now, before):
    p, q = (np.maximum(side / side.sum(), 1e-4) for side in (now, before))
    return stats.entropy(p, q) + stats.entropy(q, p)


@pytest.mark.parametrize("shift", [0, 0.4])
@pytest.mark.parametrize("shape", SHAPES)
def test_numbers(shape, shift):
    random = np.random.default_rng(7)
    past, now = [SHAPES[shape](random, 4000, 0) for _ in range(3)], SHAPES[shape](random, 5000, shift)
    found, before = measured("number", ["ks", "wasserstein", "psi", "js", "chi2"], [*past, now]), np.concatenate(past)
    edges = np.unique(np.quantile(before, np.arange(1, 10) / 10, method="inverted_cdf"))
    counts = [np.bincount(np.searchsorted(edges, side), minlength=len(edges) + 1) for side in (now, before)]
    assert found["ks"] == pytest.approx(stats.ks_2samp(now, before).statistic, abs=0.008)
    assert found["wasserstein"] == pytest.approx(
        stats.wasserstein_distance(now, before), rel=0.05, abs=0.01 * before.std()
    )
    assert found["psi"] == pytest.approx(psi(*counts), rel=0.1, abs=0.005)
    assert found["js"] == pytest.approx(jensenshannon(*counts, base=2), abs=0.015)
    exact = stats.chi2_contingency(counts, correction=False).pvalue
    assert (found["chi2"] < 0.001) == (exact < 0.001) == bool(shift)


def test_labels_are_exact():
    random = np.random.default_rng(7)
    before, now = (
        random.choice(list("abcd"), 3000, p=[0.5, 0.3, 0.15, 0.05]),
        random.choice(list("abcd"), 900, p=[0.47, 0.3, 0.17, 0.06]),
    )
    found = measured("string", ["psi", "jensen-shannon", "chi-square"], [before[:1000], before[1000:], now])
    counts = [np.unique(side, return_counts=True)[1] for side in (now, before)]
    expected = [psi(*counts), jensenshannon(*counts, base=2), stats.chi2_contingency(counts, correction=False).pvalue]
    assert list(found.values()) == pytest.approx(expected)


def test_a_baseline_rolls():
    monitor = Monitor(
        contract(field("x", "integer", quality=[own("distance", method="ks", threshold=0.1, baseline="P2D")])),
        ":memory:",
    )
    found = [
        result(monitor.run(pd.DataFrame({"x": [value] * (day + 1)}), as_of=NOW + day * DAY), "distance").status
        for day, value in enumerate([0, 1, 1, 1])
    ]
    assert found == ["skip", "fail", "fail", "pass"]


def test_a_profile_is_small_and_does_not_depend_on_order_or_batches(monkeypatch):
    import duckdb

    monkeypatch.setattr(accumulators, "MAX_DISTINCT", 3000)
    random = np.random.default_rng(3)
    frame = pd.DataFrame({"x": random.normal(size=20_000), "label": random.integers(500, size=20_000).astype(str)})
    declared = contract(field("x", "number"), field("label"))
    Monitor(declared, "a.duckdb").run(frame)
    monkeypatch.setattr(profiler, "_BATCH_CELLS", 1)
    Monitor(declared, "b.duckdb").run(frame.sample(frac=1, random_state=1))
    a, b = (duckdb.connect(f"{name}.duckdb").execute("SELECT body FROM profiles").fetchall()[0][0] for name in "ab")
    assert a == b
    assert len(a) < 4000
