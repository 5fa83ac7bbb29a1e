"""A result together with what its history adds to it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from contract_ops.common.formatting import format_time
from contract_ops.model.results import Result


@dataclass(frozen=True)
class Explanation:
    """A result, since when it has been failing, and its charts."""

    result: Result
    since: datetime | None = None
    charts: Sequence[str] = ()  # SVG
    rows_command: str | None = None  # writes its failing rows

    @property
    def headline(self) -> str:
        """The result's subject and message, as a sentence."""
        result = self.result
        message_names_subject = result.rule == "drift" and result.status == "fail"
        sentence = result.message if message_names_subject else f"{result.subject}: {result.message}"
        return sentence if sentence.endswith(("?", ".")) else f"{sentence}."

    @property
    def context(self) -> str:
        """The sentences that follow the headline: what was expected, and since when it has failed."""
        sentences = []
        if self.result.expected:
            sentences.append(f"Expected: {self.result.expected}.")
        if self.since and not self.result.is_drift_finding:  # whose message says so
            sentences.append(f"Failing since {format_time(self.since)}.")
        return " ".join(sentences)
