"""Dataclasses as JSON, for the columns that hold a whole value."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

T = TypeVar("T")


_codec: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def dumps(value: object) -> str:
    """With Python's own JSON, as pydantic's refuses a lone surrogate, which any argument or file name may hold."""
    return json.dumps(_codec(type(value)).dump_python(value), default=to_jsonable_python, separators=(",", ":"))


def loads(kind: type[T], text: str) -> T:
    value: T = _codec(kind).validate_python(json.loads(text))
    return value
