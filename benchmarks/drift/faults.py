"""Seeded faults for real daily batches. They know nothing about any detector.

Injected values are rounded to the column's usual precision, and shifted timestamps wrap within their day, so that no
artefact of the injection gives a fault away.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

TABLE = "<table>"  # the "column" of a fault that concerns whole rows
MIN_SHARE, MIN_ROWS = 0.01, 3  # a fault must change at least this much of a batch


@dataclass(frozen=True)
class Roles:
    """Columns that are not listed are identifiers."""

    numeric: tuple[str, ...]
    categorical: tuple[str, ...] = ()
    timestamp: tuple[str, ...] = ()
    money: tuple[str, ...] = ()
    segment: str | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return self.numeric + self.categorical + self.timestamp


@dataclass(frozen=True)
class Context:
    roles: Roles
    decimals: dict[str, int]
    spread: dict[str, float]
    random: np.random.Generator

    def pick(self, options):
        return options[int(self.random.integers(len(options)))] if len(options) else None

    def some(self, size: int, share: float) -> np.ndarray:
        return self.random.permutation(size) < round(share * size)

    def common(self, column: pd.Series, low: float = 0.05, high: float = 1.0):
        shares = column.value_counts() / len(column)
        return self.pick(sorted(shares[shares.between(low, high)].index))

    def rounded(self, column: pd.Series, extra: int = 0) -> pd.Series:
        return column.round(self.decimals[column.name] + extra)


# The faulty batch and the columns on which an alert counts, or None if the fault does not apply to this batch.
Injector = Callable[[pd.DataFrame, Context], tuple[pd.DataFrame, tuple[str, ...]] | None]


def _is_material(before: pd.Series, after: pd.Series) -> bool:
    changed = ~(before.eq(after) | (before.isna() & after.isna()))
    return changed.sum() >= max(MIN_ROWS, MIN_SHARE * len(before))


def on(role: str, edit: Callable[[pd.Series, Context], pd.Series | None]) -> Injector:
    def inject(batch, context):
        for name in context.random.permutation(getattr(context.roles, role)).tolist():
            edited = edit(batch[name], context)
            if edited is not None and _is_material(batch[name], edited):
                return batch.assign(**{name: edited}), (name,)
        return None

    return inject


def scaled(factor: float):
    return lambda s, c: c.rounded(s * factor, extra=2 if factor == 0.01 else 0)


def partly(share: float, edit):
    return lambda s, c: s.mask(c.some(len(s), share) & s.notna(), edit(s, c))


def shifted(hours: int):
    return lambda s, _: s.dt.normalize() + (s - s.dt.normalize() + pd.Timedelta(hours=hours)) % pd.Timedelta(days=1)


def offset(s, c):
    places = c.decimals[s.name]
    return c.rounded(s + max(round(c.spread[s.name], places), 10.0**-places))


def vanish(batch, c):
    name = c.pick(c.roles.categorical)
    value = c.common(batch[name], high=0.6)
    return None if value is None else (batch[batch[name] != value], (name,))


def swap(batch, c):
    a, b = c.pick([(a, b) for group in (c.roles.numeric, c.roles.categorical) for a in group for b in group if a < b])
    return (batch.assign(**{a: batch[b], b: batch[a]}), (a, b)) if _is_material(batch[a], batch[b]) else None


def duplicated(share: float) -> Injector:
    return lambda batch, c: (pd.concat([batch, batch[c.some(len(batch), share)]], ignore_index=True), (TABLE,))


def one_segment(batch, c):
    value = c.common(batch[c.roles.segment], low=0.02, high=0.5)
    inside = batch[c.roles.segment] == value
    return on("numeric", lambda s, c: s.mask(inside, scaled(100)(s, c)))(batch, c)


def two_commonest(edit):
    def apply(s, _):
        labels = s.value_counts().index
        return s.replace(edit(labels[0], labels[-1], labels[1])) if len(labels) > 1 else None

    return apply


def filtered(batch, c):
    """A new WHERE clause drops the rows with a column's larger values."""
    name = c.pick(c.roles.numeric)
    kept = ~(batch[name] > batch[name].quantile(0.6))
    return (batch[kept], (name, TABLE)) if kept.mean() < 0.8 else None


# Kinds that the detector has a cause for, with that cause.
SIGNED: dict[str, tuple[str, Injector]] = {
    "x100": ("scale", on("numeric", scaled(100))),
    "/100": ("scale", on("numeric", scaled(0.01))),
    "x60": ("scale", on("numeric", scaled(60))),
    "x1.609": ("scale", on("numeric", scaled(1.609))),
    "net x0.8": ("scale", on("money", scaled(0.8))),
    "net x0.9": ("scale", on("money", scaled(0.9))),
    "offset": ("offset", on("numeric", offset)),
    "sign flip": ("sign_flip", on("numeric", lambda s, _: 0.0 - s)),
    "rounding": ("rounding", on("numeric", lambda s, c: s.round(0 if c.decimals[s.name] else -1))),
    "zone +5": ("timezone", on("timestamp", shifted(5))),
    "zone -5": ("timezone", on("timestamp", shifted(-5))),
    "zone +1": ("timezone", on("timestamp", shifted(1))),
    "new label": ("new_category", on("categorical", partly(0.05, lambda s, c: "other_v2"))),
    "label gone": ("category_gone", vanish),
    "label renamed": ("relabel", on("categorical", lambda s, c: s.mask(s == c.common(s), "code_17"))),
    "case changed": ("relabel", on("categorical", lambda s, _: s.str.swapcase())),
    "null to zero": ("null_filled", on("numeric", lambda s, _: s.fillna(0.0))),
    "null to sentinel": ("null_filled", on("numeric", lambda s, c: s.fillna(float(c.pick([-1, -999, 9999]))))),
    "20% null": ("null_jump", on("columns", lambda s, c: s.mask(c.some(len(s), 0.2)))),
    "columns swapped": ("swap", swap),
    "stuck": ("stuck", on("numeric", partly(1, lambda s, _: s.bfill().iloc[0]))),
    "half the rows": ("volume_drop", lambda batch, c: (batch[c.some(len(batch), 0.5)], (TABLE,))),
    "load cut short": ("volume_drop", lambda batch, _: (batch.iloc[: len(batch) // 2], (TABLE,))),
    "10% loaded twice": ("duplicates", duplicated(0.1)),
    "all loaded twice": ("duplicates", duplicated(1.0)),
    "one segment x100": ("segment_scale", one_segment),
}

# Kinds with no cause of their own, on which the general test was tuned.
UNSIGNED: dict[str, Injector] = {
    "capped": on("numeric", lambda s, c: c.rounded(s.clip(upper=s.quantile(0.7)))),
    "absolute value": on("numeric", lambda s, _: s.abs() if (s < 0).mean() > 0.1 else None),
    "30% x100": on("numeric", partly(0.3, scaled(100))),
    "25% set to a default": on("numeric", partly(0.25, lambda s, c: 1.0)),
    "jitter": on("numeric", lambda s, c: s + c.random.normal(0, 0.1 * c.spread[s.name], len(s))),
    "half set to one label": on("categorical", partly(0.5, lambda s, _: s.value_counts().index[-1])),
    "labels cut short": on("categorical", lambda s, _: s.str[:1]),
    "time of day lost": on("timestamp", lambda s, _: s.dt.normalize()),
    "a day behind": on("timestamp", lambda s, _: s - pd.Timedelta(days=1)),
}

# Kinds that were written before the detector, and not scored until it was finished.
HELD_OUT: dict[str, Injector] = {
    "logarithm": on("numeric", lambda s, c: c.rounded(np.sign(s) * np.log1p(s.abs()))),
    "squared": on("numeric", lambda s, c: c.rounded(s**2)),
    "floored": on("numeric", lambda s, c: c.rounded(s.clip(lower=s.quantile(0.4)))),
    "wrapped around": on("numeric", lambda s, c: c.rounded(s % (abs(s.median()) or np.inf))),
    "5% error code": on("numeric", partly(0.05, lambda s, c: 999_999.0)),
    "half negated": on("numeric", partly(0.5, lambda s, _: 0.0 - s)),
    "Fahrenheit from Celsius": on("numeric", lambda s, c: c.rounded(s * 1.8 + 32)),
    "running total": on("numeric", lambda s, c: c.rounded(s.cumsum())),
    "larger values filtered out": filtered,
    "two labels merged": on("categorical", two_commonest(lambda first, _, second: {second: first})),
    "two labels exchanged": on("categorical", two_commonest(lambda first, last, _: {first: last, last: first})),
    "30% padded": on("categorical", partly(0.3, lambda s, _: s + " ")),
    "PM lost": on("timestamp", lambda s, _: s.mask(s.dt.hour >= 12, s - pd.Timedelta(hours=12))),
    "20% at the epoch": on("timestamp", partly(0.2, lambda s, _: pd.Timestamp(0))),
}
