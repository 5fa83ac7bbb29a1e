"""Time, as something that can be handed in."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import quote_value

_YEARS = range(1000, 9000)  # leaves room in Python's calendar for any window and delay


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


def parse_time(given: datetime | str | None, now: datetime) -> datetime:
    """A time without a zone is in UTC."""
    try:
        time = datetime.fromisoformat(given) if isinstance(given, str) else given or now
        if time.year not in _YEARS:
            raise ValueError
    except ValueError:
        raise ContractOpsError(f"{quote_value(given)} is not a time; write it like 2026-03-02T06:00:00Z") from None
    utc = time.astimezone(UTC) if time.tzinfo else time
    return datetime(*utc.timetuple()[:6], utc.microsecond, tzinfo=UTC)  # a plain one, if it came from pandas
