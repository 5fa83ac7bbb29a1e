"""Convert dataclasses to and from JSON, for the columns that hold a whole value."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

T = TypeVar("T")

_adapter_for: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def dumps(value: object) -> str:
    """Return a dataclass as compact JSON.

    Python's own encoder writes it, as pydantic's rejects a lone surrogate, which any argument or file name may hold.
    """
    return json.dumps(_adapter_for(type(value)).dump_python(value), default=to_jsonable_python, separators=(",", ":"))


def loads(value_type: type[T], text: str) -> T:
    """Return the value of type `value_type` that `dumps` wrote as `text`."""
    value: T = _adapter_for(value_type).validate_python(json.loads(text))
    return value
