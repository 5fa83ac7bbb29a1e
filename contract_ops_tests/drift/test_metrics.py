"""How often a metric without a limit raises a false alarm, and how often it catches a fault, on seeded shops."""

from dataclasses import replace

import numpy as np
import pytest

from contract_ops.drift.declared_metrics import evaluate_against_past
from contract_ops.drift.field_history import FieldHistory
from contract_ops.drift.seasonality import Seasonality
from contract_ops.model.observations import Observation
from contract_ops.model.profiles import MetricProfile, Profile, metric_path
from contract_ops.model.results import format_iso
from contract_ops_tests.drift.shop import end_of

PATH = metric_path("t.metric.m")
WEEK = (1.1, 1.0, 1.0, 1.0, 0.95, 0.6, 0.7)
AGGREGATES = {"sum": np.sum, "mean": np.mean, "rare count": lambda totals: (totals > 700).sum()}


def window(random, day, aggregate, sizes, factor=1.0):
    """`factor` multiplies the totals of the first group."""
    level = WEEK[day % 7] * 1.004**day * random.normal(1, 0.03)
    groups = {str(index): random.lognormal(4, 1, random.poisson(size * level)) for index, size in enumerate(sizes)}
    groups["0"] *= factor
    values = {label: float(AGGREGATES[aggregate](totals)) for label, totals in groups.items() if len(totals)}
    rows = {label: len(groups[label]) for label in values}
    metric = MetricProfile(
        expression=aggregate, by="g", fields=[], values=values, rows=rows, additive=aggregate != "mean", is_error=False
    )
    profile = Profile(rows=sum(rows.values()), repeats=0, digest=str(day), fields={}, metrics={PATH: metric})
    return Observation(format_iso(end_of(day - 1)), end_of(day), profile, windowed=True)


def judge(current, past):
    return evaluate_against_past(FieldHistory(PATH, current, past, Seasonality()), 1.0, "m")


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_clean_days_seldom_fail_however_many_small_groups_there_are(aggregate):
    failures = []
    for seed in range(3):
        random, past = np.random.default_rng(seed), []
        for day in range(64):
            current = window(random, day, aggregate, 2000 / np.arange(1, 31) ** 2)
            outcome, states = judge(current, past)
            past.append(replace(current, drift_states={PATH: tuple(states)}))
            failures += [outcome["status"] == "fail"] if day >= 14 else []
    assert np.mean(failures) <= 0.02


@pytest.mark.parametrize(("aggregate", "factor"), [("sum", 0.35), ("sum", 2), ("mean", 0.7)])
def test_a_fault_in_one_group_is_found_there(aggregate, factor):
    found = []
    for seed in range(20):
        random, sizes = np.random.default_rng(seed), [1000, 2000, 300, 20]
        past = [window(random, day, aggregate, sizes) for day in range(35 + seed % 7)]
        outcome, _ = judge(window(random, len(past), aggregate, sizes, factor), past)
        found.append(outcome["status"] == "fail" and outcome["segment"].value == "0")
    assert np.mean(found) >= 0.85


def test_a_fault_in_every_group_names_no_segment():
    random, sizes = np.random.default_rng(0), [1000, 2000, 500]
    past = [window(random, day, "sum", sizes) for day in range(28)]
    outcome, _ = judge(window(random, 28, "sum", [size * 5 for size in sizes]), past)
    assert (outcome["status"], outcome["segment"]) == ("fail", None)
    assert "unusual in 2 more groups" in outcome["message"]
