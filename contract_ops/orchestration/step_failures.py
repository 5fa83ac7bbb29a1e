"""Show our own errors in Dagster as failures of a step."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from contract_ops.common.errors import ContractOpsError


@contextmanager
def failing_step() -> Iterator[None]:
    """Raise the block's `ContractOpsError` as Dagster's own failure, which the UI shows without a traceback."""
    try:
        yield
    except ContractOpsError as error:
        raise dg.Failure(str(error)) from None
