"""A result, with what its history adds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from contract_ops.common.formatting import format_time
from contract_ops.model.results import Result


@dataclass(frozen=True)
class Explanation:
    result: Result
    since: datetime | None = None
    charts: Sequence[str] = ()  # SVG

    @property
    def headline(self) -> str:
        result = self.result
        named = result.rule == "drift" and result.status == "fail"
        sentence = result.message if named else f"{result.subject}: {result.message}"
        return sentence if sentence.endswith(("?", ".")) else f"{sentence}."

    @property
    def context(self) -> str:
        expected = f"Expected: {self.result.expected}. " if self.result.expected else ""
        dated = self.since and " since " not in self.result.message
        return (expected + (f"Failing since {format_time(self.since)}." if self.since and dated else "")).strip()
