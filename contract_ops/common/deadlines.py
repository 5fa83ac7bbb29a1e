"""Limit the whole time of a network call. A socket's own timeout starts again with every byte that arrives."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import Future
from threading import Thread
from typing import TypeVar

T = TypeVar("T")


def call_within(seconds: float, function: Callable[[], T]) -> T:
    """Return what a function returns, or raise `TimeoutError` if it has not returned in time.

    A late call runs on in a thread that does not keep the process alive, and its outcome is dropped.
    """
    outcome: Future[T] = Future()

    def call() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)

    thread = Thread(target=call, daemon=True)
    thread.start()
    thread.join(seconds)
    if not outcome.done():
        raise TimeoutError("timed out")
    return outcome.result()
