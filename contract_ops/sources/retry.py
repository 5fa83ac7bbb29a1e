"""Try again after a fault that may pass, with back-off and a time limit."""

from __future__ import annotations

import random
import time
from collections.abc import Callable
from typing import TypeVar

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import pluralize

T = TypeVar("T")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.2, 8.0  # seconds
_LEAST_WAIT = 2.0  # a short limit on retries must not make a healthy server look silent


class TransientSourceError(SourceError):
    """A fault that may pass by itself."""


class SourceChangedError(SourceError):
    """The data changed while it was read, so the reading has to begin again."""


def retry_once_if_changed(attempt: Callable[[], T]) -> T:
    """A file that is replaced in the middle is no fault of its producer's. An attempt that fails must leave nothing."""
    try:
        return attempt()
    except SourceChangedError:
        return attempt()


def time_limit() -> float:
    from contract_ops.common.settings import load_settings

    return load_settings().source_timeout


def longest_wait() -> float:
    """Seconds for which a server may be silent."""
    return max(time_limit(), _LEAST_WAIT)


def with_retry(attempt: Callable[[], T], after: type[SourceError] = TransientSourceError) -> T:
    """A failed attempt must leave nothing behind. The limit runs from the first fault, as a sound read may be long."""
    deadline, pause, attempts = None, _FIRST_PAUSE, 0
    while True:
        try:
            return attempt()
        except after as fault:
            attempts, deadline = attempts + 1, deadline or time.monotonic() + time_limit()
            if (left := deadline - time.monotonic()) <= 0:
                tried = f"{pluralize(attempts, 'attempt')} within the setting source_timeout"
                raise SourceError(f"{fault} (gave up after {tried})") from None
        time.sleep(min(pause * random.uniform(0.5, 1), left))  # workers that failed together do not return together
        pause = min(2 * pause, _LONGEST_PAUSE)
