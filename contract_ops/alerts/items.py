"""Group an alert's failures into its items, and list what each item says under its first line."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from contract_ops.common.formatting import join_limited
from contract_ops.model.incidents import Failure, UpstreamCause
from contract_ops.reporting.commands import history_command

MAX_OTHERS_DESCRIBED = 2  # of an event's failures after the first; the rest are only named


@dataclass(frozen=True)
class AlertItem:
    """One failure, or the drift failures of several fields that began in one event."""

    failures: Sequence[Failure]

    @property
    def first(self) -> Failure:
        """The failure that stands for the item."""
        return self.failures[0]

    @property
    def subjects(self) -> str:
        """What the item is about."""
        return join_limited(failure.subject for failure in self.failures)

    @property
    def details(self) -> list[str]:
        """The lines under the first failure's message: the others, what was expected, where, and whom it affects."""
        first = self.first
        details = [f"Also: {other.found}" for other in self.failures[1 : 1 + MAX_OTHERS_DESCRIBED]]
        if first.upstream:
            details.append(f"Likely cause: {_describe_cause(first.upstream)}")
        if first.expected:
            details.append(f"Expected: {first.expected}")
        if segments := dict.fromkeys(failure.segment for failure in self.failures if failure.segment):
            details.append(f"Segment: {join_limited(segments)}")
        if first.samples:
            details.append(f"Such as: {', '.join(first.samples)}")
        since = first.since and first.since[0].upper() + first.since[1:]
        if history := " ".join(filter(None, [since, first.trend])):
            details.append(history)
        if consumers := dict.fromkeys(name for failure in self.failures for name in failure.consumers):
            details.append(f"Affects: {join_limited(consumers)}")
        return details

    def list_commands(self, store_arguments: Sequence[str]) -> dict[str, str]:
        """Return the commands that answer the item's drift, or that list its failing rows, by when to use each."""
        standing = [failure for failure in self.failures if not failure.is_over]
        if standing and self.first.rows_command:
            return {"Every failing row": self.first.rows_command}
        if not (self.first.drift and standing):
            return {}
        history = self.first.drift.history_arguments
        fields = [word for failure in standing for word in ("--field", failure.drift_subject)]
        rules = [word for failure in standing for word in ("--rule", failure.id)]
        return {
            "If it is meant": history_command("accept", [*history, *fields], store_arguments),
            "If it is a false alarm": history_command(
                "dismiss", [*history, *rules, "--reason", "TEXT"], store_arguments
            ),
        }


def _describe_cause(cause: UpstreamCause) -> str:
    """Return the words that name an upstream failure, its incident and its owner."""
    owner = f" (owner: {cause.owner})" if cause.owner else ""
    return f"incident {cause.incident_id} of {cause.name}{owner}, where {cause.failure_id} fails"


def group_into_items(failures: Iterable[Failure]) -> list[AlertItem]:
    """Return the items that show these failures, in the order of each one's first."""
    by_event: dict[object, list[Failure]] = {}
    for failure in failures:
        event = failure.drift and failure.drift.event
        by_event.setdefault((event, failure.health) if event else failure.id, []).append(failure)
    return [AlertItem(together) for together in by_event.values()]
