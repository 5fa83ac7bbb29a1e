"""Follow a script's transactions, to know which tables a ROLLBACK would change back."""

from __future__ import annotations

from collections.abc import Iterable

from contract_ops.contracts.interop.sql.catalog import SqlTable
from contract_ops.contracts.interop.sql.dialects import MYSQL_FAMILY, TSQL_FAMILY
from contract_ops.contracts.interop.sql.statements import Certainty, Statement

_COMMITS_DDL_AT_ONCE = (*MYSQL_FAMILY, "oracle", "snowflake")


class Transaction:
    """The tables that a script has changed and not committed. It may start inside its migration tool's transaction."""

    def __init__(self, dialect: str) -> None:
        self._dialect = dialect
        self._changed: list[SqlTable] = []
        self._depth = 0

    def add(self, tables: Iterable[SqlTable]) -> None:
        """Record that a statement has changed some tables."""
        if self._dialect not in _COMMITS_DDL_AT_ONCE:
            self._changed += tables

    def follow(self, statement: Statement) -> list[SqlTable]:
        """Return the tables whose changes a statement may undo. One under a condition is taken to handle an error."""
        if statement.certainty is not Certainty.CERTAIN:
            return []
        verb, changed = statement.heading.verb, self._changed
        if verb in ("ABORT", "ROLLBACK"):
            may_name_savepoint = self._dialect in TSQL_FAMILY and len(statement.tokens) > len(("ROLLBACK", "TRAN"))
            if not (may_name_savepoint or statement.body().seek("TO")):
                self._changed, self._depth = [], 0
            return changed
        if verb in ("BEGIN", "START"):
            self._changed = changed if self._depth else []
            self._depth = self._depth + 1 if self._dialect in TSQL_FAMILY else 1  # only T-SQL nests them
        elif verb in ("COMMIT", "END"):
            self._depth = max(self._depth - 1, 0)
            self._changed = changed if self._depth else []
        return []
