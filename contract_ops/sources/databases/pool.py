"""Keep the connections of one run, and count what it fetches.

A run looks for changes and then measures, perhaps twice. Inside `shared_pool`, all those steps see one snapshot of each
database, and draw on one allowance of rows.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from contract_ops.common.errors import SourceError
from contract_ops.model.measurements import Transfer

if TYPE_CHECKING:
    from contract_ops.common.settings import Settings
    from contract_ops.sources.databases.session import Session

_shared: ContextVar[Pool | None] = ContextVar("pool", default=None)


class Pool:
    """Open sessions, and what has been fetched through them."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.sessions: dict[tuple[str, str], Session] = {}  # by address, and by the id of the contract that opened it
        self.transfers: dict[tuple[str, str], Transfer] = defaultdict(Transfer)  # by the contract's id and the object
        self.billed_bytes = 0  # by BigQuery
        self._rows = 0

    def meter(self, batches: Iterable[Any], origin: str, transfer: Transfer) -> Iterator[Any]:
        """Yield and count a table's Arrow batches. Raises SourceError once the run has fetched too many rows."""
        self.require_room(origin, 0)
        for batch in batches:
            self._rows += len(batch)
            transfer.rows += len(batch)
            transfer.bytes += batch.nbytes
            self.require_room(origin, 0)
            yield batch

    def require_room(self, origin: str, rows: int) -> None:
        """Raise SourceError if so many more rows would take the run past its limit."""
        limit = self.settings.max_fetched_rows
        if self._rows + rows > limit:
            raise SourceError(
                f"{origin} was not checked, as the run would fetch more than {limit:,} rows; raise the setting "
                "max_fetched_rows, or give the contract a 'window', so that a run fetches only what is new"
            )

    def close(self) -> None:
        """Close every session."""
        while self.sessions:
            self.sessions.popitem()[1].close()


def find_shared_pool() -> Pool | None:
    """Return the pool of the enclosing `shared_pool`, if there is one."""
    return _shared.get()


@contextmanager
def shared_pool(settings: Settings) -> Iterator[None]:
    """Have all the sources that are opened in the block use one pool. Inside another such block, it is that one's."""
    if _shared.get():
        yield
        return
    with closing(Pool(settings)) as pool:
        token = _shared.set(pool)
        try:
            yield
        finally:
            _shared.reset(token)
