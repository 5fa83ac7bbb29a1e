"""Find where a block comment ends in SQL text, which a regular expression cannot do where comments nest."""

from __future__ import annotations

import re

_COMMENT_EDGE = re.compile(r"/\*|\*/")


def find_comment_end(sql: str, start: int, nests: bool = True) -> int | None:
    """Return the position after the block comment whose text begins at `start`, or None if it has no end."""
    if not nests:
        end = sql.find("*/", start)
        return end + len("*/") if end >= 0 else None
    depth = 1
    for edge in _COMMENT_EDGE.finditer(sql, start):
        depth += 1 if edge[0] == "/*" else -1
        if not depth:
            return edge.end()
    return None
