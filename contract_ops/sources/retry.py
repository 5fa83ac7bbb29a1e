"""Retry a read after an error that may pass. A failed attempt must leave nothing behind."""

from __future__ import annotations

import random
from collections.abc import Callable
from typing import TypeVar

from contract_ops.common.errors import SourceError
from contract_ops.common.formatting import pluralize

T = TypeVar("T")

_FIRST_PAUSE_SECONDS = 0.2
_MAX_PAUSE_SECONDS = 8.0
_MIN_REQUEST_TIMEOUT_SECONDS = 2.0  # a short limit on retries must not make a healthy server look silent


class TransientSourceError(SourceError):
    """An error that may pass by itself, such as a lost connection."""


class SourceChangedError(SourceError):
    """The data changed while it was read, so the reading has to begin again."""


def request_timeout(source_timeout: float) -> float:
    """Return the seconds for which a server may be silent before a request to it fails."""
    return max(source_timeout, _MIN_REQUEST_TIMEOUT_SECONDS)


def retry_once_if_changed(attempt: Callable[[], T]) -> T:
    """Call `attempt`, and once more if a file changed under it. Replacing a file is no error of its producer's."""
    try:
        return attempt()
    except SourceChangedError:
        return attempt()


def with_retry(attempt: Callable[[], T], timeout: float, retry_on: type[SourceError] = TransientSourceError) -> T:
    """Call `attempt` until it no longer raises `retry_on`, with exponential back-off.

    Raises a plain SourceError after `timeout` seconds. They run from the first error, as a sound read may be long.
    """
    try:
        return attempt()
    except retry_on as error:
        first_error = error
    import tenacity  # slow to import, and most reads succeed at once

    back_off = tenacity.wait_exponential(multiplier=_FIRST_PAUSE_SECONDS, max=_MAX_PAUSE_SECONDS)

    def pause(state: tenacity.RetryCallState) -> float:
        jittered = back_off(state) * random.uniform(0.5, 1)  # workers that failed together do not return together
        return min(jittered, timeout - (state.seconds_since_start or 0))

    def next_attempt() -> T:
        if retrying.statistics["attempt_number"] == 1:
            raise first_error  # which starts tenacity's clock and its first pause
        return attempt()

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(retry_on), wait=pause, stop=tenacity.stop_after_delay(timeout)
    )
    try:
        return retrying(next_attempt)
    except tenacity.RetryError as gave_up:
        last = gave_up.last_attempt
        attempts = pluralize(last.attempt_number, "attempt")
        raise SourceError(f"{last.exception()} (gave up after {attempts} within the setting source_timeout)") from None
