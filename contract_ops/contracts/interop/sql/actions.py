"""Split ALTER TABLE into its actions, and tell which of them cannot change a table's shape."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise

from contract_ops.contracts.interop.sql.dialects import WITH_ACTION_LISTS
from contract_ops.contracts.interop.sql.tokens import Cursor, Token, split_list

# These concern a table's owner, storage, partitions, triggers, policies or options, or how the change is made.
_HARMLESS_ACTIONS = (
    *("ALGORITHM", "ALLOCATE", "ALTER CHECK", "ALTER CLUSTERING", "ALTER CONSTRAINT", "ALTER DISTKEY"),
    *("ALTER DISTSTYLE", "ALTER INDEX", "ALTER SORTKEY", "ANALYZE", "ATTACH", "AUTO_INCREMENT", "AVG_ROW_LENGTH"),
    *("CACHE", "CHARACTER SET", "CHARSET", "CHECKSUM", "CLUSTER", "COALESCE", "COLLATE", "COMMENT", "COMPRESS"),
    *("COMPRESSION", "CONVERT TO", "DEALLOCATE", "DEFAULT", "DETACH", "DISABLE", "DISCARD", "DROP CLUSTERING KEY"),
    *("DROP PARTITION", "DROP PERIOD FOR", "DROP ROW ACCESS", "DROP SEARCH OPTIMIZATION", "DROP SUPPLEMENTAL LOG"),
    *("DROP IF EXISTS PARTITION", "DROP SYSTEM VERSIONING", "DROP UNUSED", "ENABLE", "ENCRYPTION", "ENGINE"),
    *("EXCHANGE PARTITION", "EXECUTE", "FORCE", "IMPORT", "INMEMORY", "KEY_BLOCK_SIZE", "LOCK", "LOGGING", "MAX_ROWS"),
    *("MERGE PARTITIONS", "MODIFY COMMENT", "MODIFY LOB", "MODIFY PARTITION", "MODIFY SETTING", "MODIFY TTL"),
    *("MONITORING", "MOVE", "NO FORCE", "NOCACHE", "NOCOMPRESS", "NOLOGGING", "NOPARALLEL", "OPTIMIZE", "OPTIONS"),
    *("ORDER BY", "OWNER TO", "PACK_KEYS", "PARALLEL", "PARTITION", "READ", "REBUILD", "RECLUSTER", "RECOVER"),
    *("REMOVE PARTITIONING", "RENAME PARTITION", "REORGANIZE", "REPLICA IDENTITY", "RESET", "RESUME", "ROW_FORMAT"),
    *("SET", "SHRINK", "SPLIT", "STATS_AUTO_RECALC", "STATS_PERSISTENT", "SUSPEND", "SWITCH", "TABLESPACE"),
    *("TRUNCATE", "UNSET", "VALIDATE", "ADD IF NOT EXISTS PARTITION"),
)
_HARMLESS_COLUMN_CHANGES = ("ADD", "COMMENT", "DROP", "ENCODE", "OPTIONS", "RESET", "RESTART", "SET", "SYNC", "UNSET")
# Whether each of these actions leaves a constraint enabled.
CONSTRAINT_SWITCHES = {
    **dict.fromkeys(("CHECK CONSTRAINT", "ENABLE CONSTRAINT", "ENABLE VALIDATE CONSTRAINT"), True),
    **dict.fromkeys(("ENABLE NOVALIDATE CONSTRAINT", "ENABLE PRIMARY KEY"), True),
    **dict.fromkeys(("NOCHECK CONSTRAINT", "DISABLE CONSTRAINT", "DISABLE NOVALIDATE CONSTRAINT"), False),
    "DISABLE PRIMARY KEY": False,
}
_OTHER_SWITCHES = ("DISABLE UNIQUE", "DISABLE NOVALIDATE")  # which are not applied

Action = Sequence[Token]


def split_actions(tokens: Sequence[Token], dialect: str) -> Iterator[Action]:
    """Yield each action of ALTER TABLE with its own verb, however the dialect lists them."""
    verb: Sequence[Token] = ()
    for item in split_list(tokens):
        cursor = Cursor(item)
        cursor.accept("WITH CHECK", "WITH NOCHECK")
        if verb and not cursor.at("ADD", "ALTER", "DROP", "MODIFY"):
            is_qualified = cursor.at("COLUMN", "CONSTRAINT")
            yield [*verb[: 1 if is_qualified else 2], *item]
            continue
        if dialect in WITH_ACTION_LISTS:
            keeps_noun = cursor.peek(1).word in ("COLUMN", "CONSTRAINT") and not cursor.at("ADD CONSTRAINT")
            verb = cursor.rest()[: 2 if keeps_noun else 1]
        yield from _split_oracle_clauses(cursor.rest()) if dialect == "oracle" else [cursor.rest()]


def _split_oracle_clauses(tokens: Sequence[Token]) -> list[Action]:
    """Return the clauses in `ADD (...) MODIFY (...)`, which have no commas between them."""
    starts = [index for index, token in enumerate(tokens) if not index or token.word in ("ADD", "DROP", "MODIFY")]
    return [tokens[start:end] for start, end in pairwise([*starts, len(tokens)])]


def is_harmless(action: Action) -> bool:
    """Return whether an action is known to change no column, no constraint and no name."""
    cursor = Cursor(action)
    if cursor.at("SET SCHEMA", "SET UNUSED", *CONSTRAINT_SWITCHES, *_OTHER_SWITCHES) or sets_enforcement(action):
        return False
    if cursor.accept("ADD PARTITION"):  # or a column of that name
        return bool(cursor.at("(", "PARTITIONS") or cursor.seek("VALUES"))
    if cursor.at(*_HARMLESS_ACTIONS):
        return True
    if not cursor.accept("ALTER COLUMN", "ALTER"):
        return False
    cursor.accept("IF EXISTS")
    cursor.take()
    return is_harmless_to_column(cursor)


def sets_enforcement(action: Action) -> bool:
    """Return whether an action is such as `ALTER CHECK name NOT ENFORCED`."""
    cursor = Cursor(action)
    return bool(cursor.accept("ALTER CHECK", "ALTER CONSTRAINT") and cursor.seek("ENFORCED"))


def is_harmless_to_column(cursor: Cursor) -> bool:
    """Return whether what follows a column's name in ALTER COLUMN leaves its type and its nullability alone."""
    return bool(cursor.at(*_HARMLESS_COLUMN_CHANGES)) and not cursor.at("SET NOT", "DROP NOT", "SET DATA", "SET TYPE")
