"""Keep private values out of the errors that libraries raise.

A value is private if its field is classified, or if its contract sets `samples: false`. Our own messages are built from
names, places and counts. A library's text may quote any value or path that it has met, so where the data has private
values, only the error's class is passed on.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from contract_ops.common.errors import ContractOpsError

WITHHELD = "its text is withheld, as it may quote a private value"

# An enum lists its values, and a struct that was made from dictionaries has their keys.
_TYPE_WITH_MEMBERS = re.compile(r"\b(ENUM|STRUCT|UNION)\(.*", re.DOTALL)


class WithheldError(Exception):
    """Takes the place of an unexpected exception whose text may quote a private value. It has the same traceback."""


def describe_withheld(error: BaseException) -> str:
    """Return what may be said of a library's error on private data: its class, or the meaning of its error number."""
    if isinstance(error, OSError) and isinstance(error.errno, int) and error.errno > 0:
        return os.strerror(error.errno)
    return f"{type(error).__name__}; {WITHHELD}"


def hide_type_members(spelling: str) -> str:
    """Cut a DuckDB type short where it starts to list members, which may be values: `ENUM('a')` gives `ENUM(…)`."""
    return _TYPE_WITH_MEMBERS.sub(r"\1(…)", spelling)


@contextmanager
def withhold_error_text(private: bool) -> Iterator[None]:
    """Let no library's text leave a block that works on private data, not even in a chained exception.

    `raise ... from None` is not enough, as it only hides the earlier exception from Python's own tracebacks, and
    Dagster logs it all the same.
    """
    try:
        yield
    except Exception as error:
        if not private:
            raise
        escaping = error if _has_own_text(error) else WithheldError(describe_withheld(error))
        try:
            raise escaping.with_traceback(error.__traceback__) from None
        finally:
            escaping.__context__ = None


def _has_own_text(error: Exception) -> bool:
    """Return whether an error was worded by contract-ops or by the operating system."""
    is_from_system = isinstance(error, OSError) and error.errno is not None
    return is_from_system or isinstance(error, ContractOpsError | WithheldError)
