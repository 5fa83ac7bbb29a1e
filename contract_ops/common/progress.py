"""What this process is working on, for whoever cares to show it. Saying so costs next to nothing."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_steps: dict[object, str] = {}


@contextmanager
def step(label: str) -> Iterator[None]:
    _steps[key := object()] = label
    try:
        yield
    finally:
        del _steps[key]


def track(items: Sequence[T], name: Callable[[T], str]) -> Iterator[T]:
    """Each item is a step, for as long as the loop works on it."""
    for number, item in enumerate(items, 1):
        with step(name(item) + f" ({number} of {len(items)})" * (len(items) > 1)):
            yield item


def current_steps() -> list[str]:
    """The outermost step first."""
    return list(_steps.copy().values())
