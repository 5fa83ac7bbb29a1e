"""Record which steps this process is working on, so that the command line can show them.

Any layer may declare a step, at almost no cost. The steps are kept for the whole process, so that the code which does
the work needs no reference to the display, which reads them from another thread.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

_active_steps: dict[object, str] = {}  # labels in the order of their start, each under a key of its own


@contextmanager
def step(label: str) -> Iterator[None]:
    """Record a step with this label as in progress for the length of the block."""
    key = object()
    _active_steps[key] = label
    try:
        yield
    finally:
        del _active_steps[key]


def track(items: Sequence[T], name: Callable[[T], str]) -> Iterator[T]:
    """Yield each item, and record it as a step such as `orders (2 of 5)` while the loop works on it."""
    for number, item in enumerate(items, 1):
        position = f" ({number} of {len(items)})" if len(items) > 1 else ""
        with step(name(item) + position):
            yield item


def current_steps() -> list[str]:
    """Return the labels of the steps in progress, the outermost first."""
    return list(_active_steps.copy().values())  # a copy, as another thread may start or end a step
