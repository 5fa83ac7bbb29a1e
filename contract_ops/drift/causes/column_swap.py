"""Two fields that have exchanged their values."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from contract_ops.drift.causes.categories import Labels
from contract_ops.drift.findings import RESTORED, DriftFinding
from contract_ops.drift.forecast import LONG
from contract_ops.drift.numeric_features import LEVELS, MEDIAN, Numbers

MOST_PAIRS = 2000  # tried in one window, which bounds the work on a very wide table


def swaps(fields: Mapping[str, Numbers | Labels], changed: Collection[str]) -> Iterator[tuple[str, str, DriftFinding]]:
    """Each pair once. `changed` holds the fields that have a finding of their own."""
    numbers = {path: each for path, each in fields.items() if isinstance(each, Numbers)}
    pairs = [(a, b) for a in changed if a in fields for b in fields if a != b] + list(_reversed(numbers))
    scored = [(_score(fields[a], fields[b]), a, b) for a, b in pairs[:MOST_PAIRS]]
    taken: set[str] = set()
    for score, a, b in sorted(scored, key=lambda each: -each[0]):
        if score >= fields[a].baseline.explained and not taken & {a, b}:
            taken |= {a, b}
            seen = f"holds what {b} usually does, and the other way round"
            yield a, b, DriftFinding("swap", score, seen, "two columns exchanged")


def _reversed(fields: Mapping[str, Numbers]) -> Iterator[tuple[str, str]]:
    """Pairs in which the field that was the larger in the last window is now the smaller."""
    paths = list(fields)
    now, last = (
        np.array([each.outline[MEDIAN] for each in fields.values()]),
        np.array([each.history[-1, MEDIAN] for each in fields.values()]),
    )
    for a, b in np.argwhere(np.greater.outer(last, last) & np.less.outer(now, now)):
        yield paths[a], paths[b]


def _score(a: Numbers | Labels, b: Numbers | Labels) -> float:
    if isinstance(a, Labels) and isinstance(b, Labels):
        return min(_label_gain(a, b), _label_gain(b, a))
    if not (isinstance(a, Numbers) and isinstance(b, Numbers)):
        return 0.0
    if abs(a.band.score(b.outline)[MEDIAN]) > 4 * RESTORED or abs(b.band.score(a.outline)[MEDIAN]) > 4 * RESTORED:
        return 0.0
    after = max(a.misfit(b.now), b.misfit(a.now))
    before = max(a.misfit(a.now), b.misfit(b.now))
    if (
        after > max(RESTORED, min(before / 3, 2 * RESTORED))
        or max(a.strangeness(b.now), b.strangeness(a.now)) > RESTORED
    ):
        return 0.0
    both_gain = all(x.strange > RESTORED or x.misfit(y.now) < x.misfit(x.now) for x, y in ((a, b), (b, a)))
    worst = max(np.abs(a.scores).max(), np.abs(b.scores).max()) if after < before / 2 else 0
    return float(max(both_gain * max(a.strange, b.strange, worst), _reversal(a, b)))


def _label_gain(field: Labels, other: Labels) -> float:
    def known(of: Labels) -> float:
        return sum(rows for label, rows in of.profile.labels.items() if label in field.known) / of.profile.count

    return field.score(known(other) - known(field)) if known(other) - known(field) > 0.5 else 0.0


def _reversal(a: Numbers, b: Numbers) -> float:
    """Such as a temperature and its dew point, each of which could pass for the other by itself."""
    if [each.key for each in a.baseline.windows[-LONG:]] != [each.key for each in b.baseline.windows[-LONG:]]:
        return 0.0
    depth = min(len(a.history), len(b.history))
    gaps = (a.history[-depth:] - b.history[-depth:])[:, LEVELS]
    usual = np.sign(np.median(gaps[:, MEDIAN]))
    if not usual or (gaps * usual < 0).any() or ((a.outline - b.outline)[LEVELS] * usual > 0).any():
        return 0.0
    return float(np.sqrt(depth))
