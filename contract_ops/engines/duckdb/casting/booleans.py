"""Build the SQL that reads booleans."""

from __future__ import annotations

from contract_ops.common import sql
from contract_ops.engines.duckdb.casting.expressions import RawValue, trim_spaces
from contract_ops.sources.model import ColumnForm

_TRUE_WORDS = ("true", "t", "yes", "y", "1")
_FALSE_WORDS = ("false", "f", "no", "n", "0")
# As programs write them. These need no trimming, which is slow.
_USUAL_TRUE = ("true", "True", "1")
_USUAL_FALSE = ("false", "False", "0")


def parse_boolean(raw: RawValue) -> str:
    """Return SQL for a value as a boolean, or null. Text may use any of the usual words, but JSON only its own two."""
    if raw.form is ColumnForm.NATIVE:
        return raw.sql
    if raw.form is ColumnForm.JSON:
        return f"CASE WHEN json_type({raw.sql}) = 'BOOLEAN' THEN {raw.text} = 'true' END"
    word = f"lower({trim_spaces(raw.text)})"
    is_false, is_true = (sql.in_list(raw.text, spellings) for spellings in (_USUAL_FALSE, _USUAL_TRUE))
    fast_cases = f"WHEN {is_false} THEN FALSE WHEN {is_true} THEN TRUE"
    other_cases = f"WHEN {sql.in_list(word, _TRUE_WORDS)} THEN TRUE WHEN {sql.in_list(word, _FALSE_WORDS)} THEN FALSE"
    return f"CASE {fast_cases} {other_cases} END"
