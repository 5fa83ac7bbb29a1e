"""The part of a profile that says how a row's columns relate to each other, such as `total = quantity * price`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

SAMPLE_ROWS = 256  # of a window, in which its relations are looked for
MAX_RELATIONS = 96  # in one profile; the simplest are kept
MIN_RELATION_ROWS = 8  # in which all of a relation's columns have values; in fewer it may hold by chance


@dataclass(frozen=True)
class Formula:
    """An expression over some fields that another field, the target, follows.

    A `sum` adds or subtracts its operands, and a `product` multiplies or divides by them, as `signs` say. With one
    operand a sum is a plain ratio. In an `order`, the target is a time that is not before its one operand.
    """

    target: str
    kind: Literal["sum", "product", "order"]
    operands: tuple[str, ...]
    signs: tuple[int, ...]

    @property
    def paths(self) -> frozenset[str]:
        """The target and the operands."""
        return frozenset((self.target, *self.operands))

    @property
    def expression(self) -> str:
        """The operands as a message shows them, such as `net + tax`."""
        symbols = {1: "*", -1: "/"} if self.kind == "product" else {1: "+", -1: "-"}
        (_, first), *others = sorted(zip(self.signs, self.operands, strict=True), key=lambda term: -term[0])
        return " ".join([first, *(f"{symbols[sign]} {operand}" for sign, operand in others)])


@dataclass(frozen=True)
class Fit:
    """How well a formula holds in one window: the target is `factor` times the expression in `share` of `rows`."""

    factor: float
    share: float
    rows: int


Relations = Mapping[Formula, Fit]  # the formulas that hold in at least half of the sampled rows


def encode_relations(relations: Relations) -> list[list[Any]]:
    """Return relations as lists that `json` can write."""
    return [
        [formula.target, formula.kind, formula.operands, formula.signs, fit.factor, fit.share, fit.rows]
        for formula, fit in relations.items()
    ]


def decode_relations(encoded: list[list[Any]]) -> Relations:
    """Return the relations that `encode_relations` wrote."""
    return {
        Formula(target, kind, tuple(operands), tuple(signs)): Fit(*fit)
        for target, kind, operands, signs, *fit in encoded
    }
