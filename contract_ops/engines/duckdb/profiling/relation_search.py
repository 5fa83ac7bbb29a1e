"""Find the relations that hold between the columns of a sample of rows.

Every short sum and product of columns is compared with every other column. That is done first in a few probe rows,
which leaves only a handful of candidates to be tried on the whole sample.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import combinations, permutations, product
from math import comb
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from contract_ops.model.profiles import NUMBER_GRAINS, FloatArray
from contract_ops.model.relations import MAX_RELATIONS, MIN_RELATION_ROWS, Fit, Formula, Relations

MAX_NUMBER_COLUMNS = 48
MAX_TIME_COLUMNS = 6
MAX_SUM_TERMS = 4
MAX_PRODUCT_TERMS = 2
MAX_FORMULAS = 120_000  # of one length, counting every target; a wide table is searched only for the shorter ones
MAX_CANDIDATES = 400  # of one length, that are tried on the whole sample

PROBE_ROWS = 8
MIN_AGREEING_PROBES = 3  # pairs of neighbouring probe rows that give the same factor
PROBE_TOLERANCE = 0.02

MIN_SHARE = 0.5
RELATIVE_TOLERANCE = 0.001  # allows for a rate or a factor that was itself rounded
MIN_GRAINS_TO_ROUND = 50  # a target with smaller values must be exact, as rounding would let anything fit
MIN_SPREAD_TOLERANCES = 30  # a target that varies less is proportional to every other steady column
MIN_EFFECT_TOLERANCES = 3  # by which a term must change the result, in `MIN_EFFECT_SHARE` of the rows, to count
MIN_EFFECT_SHARE = 0.1
_STORED_DIGITS = 5


def find_relations(numbers: Mapping[str, FloatArray], times: Mapping[str, FloatArray]) -> Relations:
    """Return the formulas that hold in at least half of the sampled rows, the simplest first. Both are by path."""
    with np.errstate(all="ignore"):  # a null or a division by zero gives NaN or infinity, which fits nothing
        found = [*_find_orders(times), *_Search(numbers).find_all()]
    return dict(found[:MAX_RELATIONS])


def _find_orders(times: Mapping[str, FloatArray]) -> Iterator[tuple[Formula, Fit]]:
    """Yield each pair of times of which the first is mostly not before the second."""
    for later, earlier in permutations(list(times)[:MAX_TIME_COLUMNS], 2):
        gaps = times[later] - times[earlier]
        gaps = gaps[np.isfinite(gaps)]
        if len(gaps) >= MIN_RELATION_ROWS and (share := float(np.mean(gaps >= 0))) >= MIN_SHARE:
            yield Formula(later, "order", (earlier,), (1,)), Fit(1, _rounded(share), len(gaps))


@dataclass(frozen=True)
class _Expressions:
    """Sums or products of one length, each as the indexes of its columns and their signs."""

    kind: Literal["sum", "product"]
    columns: NDArray[np.intp]  # by expression and term
    signs: NDArray[np.intp]

    def terms(self, values: FloatArray, chosen: NDArray[np.intp] | slice = slice(None)) -> FloatArray:
        """Return the value of each term with its sign applied, by expression, term and row."""
        operands, signs = values[self.columns[chosen]], self.signs[chosen, :, None]
        return np.asarray(operands * signs if self.kind == "sum" else np.where(signs > 0, operands, 1 / operands))

    def combine(self, terms: FloatArray) -> FloatArray:
        """Return the value of each expression in each row."""
        return np.asarray(terms.sum(axis=-2) if self.kind == "sum" else terms.prod(axis=-2))


@lru_cache(maxsize=32)
def _list_expressions(kind: Literal["sum", "product"], column_count: int, length: int) -> _Expressions:
    """Return every expression of one length. A sum's first sign is left to the factor."""
    sign_choices = [
        signs for signs in product((1, -1), repeat=length) if max(signs if kind == "product" else signs[:1]) > 0
    ]
    columns, signs = zip(*product(combinations(range(column_count), length), sign_choices), strict=True)
    return _Expressions(kind, np.array(columns), np.array(signs))


class _Search:
    """Looks for sums and products among the numeric columns that have enough values other than zero."""

    def __init__(self, numbers: Mapping[str, FloatArray]) -> None:
        usable = [path for path, values in numbers.items() if _is_usable(values).sum() >= MIN_RELATION_ROWS]
        self.paths = usable[:MAX_NUMBER_COLUMNS]
        self.values = np.array([numbers[path] for path in self.paths])

    def find_all(self) -> Iterator[tuple[Formula, Fit]]:
        """Yield the formulas that hold, the shortest first."""
        column_count = len(self.paths)
        if column_count < 2:
            return
        self._tolerances = np.array([_tolerance_of(values) for values in self.values])
        self._is_target = np.array(list(map(_varies, self.values, self._tolerances)))
        fullest_rows = np.argsort(-_is_usable(self.values).sum(axis=0), kind="stable")
        self._probes = self.values[:, fullest_rows[:PROBE_ROWS]]
        for length in range(1, min(MAX_SUM_TERMS + 1, column_count)):
            if comb(column_count, length) * 2 ** (length - 1) * column_count > MAX_FORMULAS:
                return
            yield from self._find(_list_expressions("sum", column_count, length))
            if 1 < length <= MAX_PRODUCT_TERMS:
                yield from self._find(_list_expressions("product", column_count, length))

    def _find(self, expressions: _Expressions) -> Iterator[tuple[Formula, Fit]]:
        """Yield the formulas that hold among those made of these expressions."""
        targets, indexes = self._find_candidates(expressions)
        for target, index, terms in zip(targets, indexes, expressions.terms(self.values, indexes), strict=True):
            if fit := self._fit(target, expressions, terms):
                operands = tuple(self.paths[column] for column in expressions.columns[index])
                signs = expressions.signs[index]
                if expressions.kind == "sum" and fit.factor < 0 and signs.min() < 0:  # -(a - b) is b - a
                    signs, fit = -signs, Fit(-fit.factor, fit.share, fit.rows)
                yield Formula(self.paths[target], expressions.kind, operands, tuple(signs.tolist())), fit

    def _find_candidates(self, expressions: _Expressions) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the targets and the expressions that change alike from one probe row to the next, the best first."""
        results = expressions.combine(expressions.terms(self._probes))
        result_steps = (results[:, 1:] / results[:, :-1]).T.astype(np.float32)
        target_steps = (self._probes[:, 1:] / self._probes[:, :-1]).T.astype(np.float32)
        agreements = np.zeros((len(self.paths), len(results)), dtype=np.int8)
        for of_targets, of_results in zip(target_steps[:, :, None], result_steps, strict=True):
            agreements += np.abs(of_results - of_targets) < PROBE_TOLERANCE * np.abs(of_targets)
        agreements[expressions.columns, np.arange(len(results))[:, None]] = 0  # a column does not explain itself
        agreements[~self._is_target] = 0
        targets, indexes = np.nonzero(agreements >= MIN_AGREEING_PROBES)
        best = np.argsort(-agreements[targets, indexes], kind="stable")[:MAX_CANDIDATES]
        return targets[best], indexes[best]

    def _fit(self, target: int, expressions: _Expressions, terms: FloatArray) -> Fit | None:
        """Return how well a target follows an expression, or None if it mostly does not, or needs fewer terms."""
        values, results = self.values[target], expressions.combine(terms)
        is_tested = np.isfinite(values) & np.isfinite(results) & ((values != 0) | (results != 0))
        if is_tested.sum() < MIN_RELATION_ROWS:
            return None
        values, terms, tolerances = values[is_tested], terms[:, is_tested], self._tolerances[target, is_tested]
        factor, share = _fit_factor(values, results[is_tested], tolerances)
        if share < MIN_SHARE:
            return None
        for left_out in range(len(terms)) if len(terms) > 1 else ():
            shorter = expressions.combine(np.delete(terms, left_out, axis=0))
            if _fit_factor(values, shorter, MIN_EFFECT_TOLERANCES * tolerances)[1] > share - MIN_EFFECT_SHARE:
                return None
        return Fit(_rounded(factor), _rounded(share), len(values))


def _fit_factor(values: FloatArray, results: FloatArray, tolerances: FloatArray) -> tuple[float, float]:
    """Return the typical ratio of the values to the results, and the share of rows in which that ratio holds.

    It is taken from the larger half of the values, which rounding has disturbed least.
    """
    larger_half = np.argsort(np.abs(values), kind="stable")[len(values) // 2 :]
    ratios = np.sort(values[larger_half] / results[larger_half])
    factor = float(ratios[len(ratios) // 2])
    if not factor or not np.isfinite(factor):
        return 0.0, 0.0
    return factor, float(np.mean(np.abs(values - factor * results) <= tolerances))


def _tolerance_of(values: FloatArray) -> FloatArray:
    """Return how far each value may be from what a formula gives: its last digit, and a small part of itself."""
    usable = np.abs(values[_is_usable(values)])
    remainders = np.abs(usable / np.array(NUMBER_GRAINS)[:, None] % 1 - 0.5)
    dividing = [grain for grain, row in zip(NUMBER_GRAINS, remainders, strict=True) if (row > 0.4999).all()]
    grain = min(max(dividing, default=0), 1)
    is_rounded = np.median(usable) >= MIN_GRAINS_TO_ROUND * grain
    return np.asarray(grain * is_rounded + RELATIVE_TOLERANCE * np.abs(values))


def _varies(values: FloatArray, tolerances: FloatArray) -> bool:
    """Return whether a column's values differ enough from each other for a relation to say something about them."""
    usable = _is_usable(values)
    ascending = np.sort(values[usable])
    lower_quartile, upper_quartile = ascending[len(ascending) // 4], ascending[3 * len(ascending) // 4]
    return bool(upper_quartile - lower_quartile >= MIN_SPREAD_TOLERANCES * np.median(tolerances[usable]))


def _is_usable(values: FloatArray) -> NDArray[np.bool_]:
    """Return whether each value is a finite number other than zero."""
    return np.asarray(np.isfinite(values) & (values != 0))


def _rounded(value: float) -> float:
    """Round a factor or a share for storing."""
    return float(f"{value:.{_STORED_DIGITS}g}")
