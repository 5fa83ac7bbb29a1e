"""Read the present time through an object that tests can replace, and parse the times that users give."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value

_SUPPORTED_YEARS = range(1000, 9000)  # leaves room in Python's calendar for any window and delay


class Clock:
    """The system's clock. Code that needs the time or must wait takes a Clock, so that tests can pass their own."""

    def now(self) -> datetime:
        """Return the present time in UTC."""
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        """Wait for this many seconds."""
        time.sleep(seconds)


def parse_time(given: datetime | str | None, now: datetime) -> datetime:
    """Convert a datetime or an ISO 8601 text to a plain datetime in UTC. None stands for `now`.

    A time without a zone is taken as UTC. Raise ContractOpsError for a text that is no time, or a year out of range.
    """
    try:
        parsed = datetime.fromisoformat(given) if isinstance(given, str) else given or now
        if parsed.year not in _SUPPORTED_YEARS:
            raise ValueError
    except ValueError:
        raise ContractOpsError(f"{quote_value(given)} is not a time; write it like 2026-03-02T06:00:00Z") from None
    utc = parsed.astimezone(UTC) if parsed.tzinfo else parsed
    return datetime(*utc.timetuple()[:6], utc.microsecond, tzinfo=UTC)  # rebuilt, as it may be a pandas Timestamp
