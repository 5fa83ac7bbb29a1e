"""Apply scripts to a catalog, statement by statement, and keep account of those that were not applied.

A statement is applied, or known to leave every table's shape alone, or else recorded against the tables that it may
touch. To skip one in silence could hide a breaking change from the gate.
"""

from __future__ import annotations

import logging
import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path

from sqlglot import exp

from contract_ops.common.errors import ContractOpsError
from contract_ops.common.formatting import join_limited, pluralize
from contract_ops.contracts.interop.model import Schema
from contract_ops.contracts.interop.sql import dialects, dynamic
from contract_ops.contracts.interop.sql.blocks import split_batch, split_code
from contract_ops.contracts.interop.sql.catalog import Catalog, SqlTable
from contract_ops.contracts.interop.sql.columns import ColumnReader
from contract_ops.contracts.interop.sql.lexer import lexer_for
from contract_ops.contracts.interop.sql.migrations import is_program, keep_up_sections
from contract_ops.contracts.interop.sql.objects import ObjectStatements
from contract_ops.contracts.interop.sql.script import CLIENT_COMMAND, INCLUDE, split_script
from contract_ops.contracts.interop.sql.statements import DUMP_REMEDY, Certainty, Script, Statement, defines_routine
from contract_ops.contracts.interop.sql.tables import TableStatements
from contract_ops.contracts.interop.sql.to_schema import add_tables, note_left_out
from contract_ops.contracts.interop.sql.tokens import Kind, NotUnderstoodError, SqlSyntaxError, Token, flatten, nest
from contract_ops.contracts.interop.sql.transactions import Transaction

_MAX_SUMMARIZED_KINDS = 8  # of statements that were passed over; the note should fit two lines
_CALLS = ("CALL", "EXEC", "EXECUTE")
# These can run a routine, or build SQL in a string.
_RUNS_CODE = (*_CALLS, "DECLARE", "PERFORM", "PREPARE", "SELECT", "SET", "WITH")
_HARMLESS_VERBS = frozenset((
    *("ABORT", "ALTER", "ANALYSE", "ANALYZE", "AUDIT", "BACKUP", "BEGIN", "BULK", "CACHE", "CHECK", "CHECKPOINT"),
    *("CLOSE", "CLUSTER", "COMMIT", "COPY", "CREATE", "DBCC", "DEALLOCATE", "DELETE", "DENY", "DESC", "DESCRIBE"),
    *("DISABLE", "DISCARD", "DROP", "ENABLE", "END", "EXPLAIN", "EXPORT", "FETCH", "FLUSH", "GRANT", "INSERT"),
    *("LISTEN", "LOAD", "LOCK", "MERGE", "MSCK", "NOAUDIT", "NOTIFY", "OPEN", "OPTIMIZE", "PRAGMA", "PRINT", "PURGE"),
    *("RAISE", "RAISERROR", "REASSIGN", "REFRESH", "REINDEX", "RELEASE", "REPAIR", "REPLACE", "RESET", "RETURN"),
    *("REVOKE", "ROLLBACK", "SAVEPOINT", "SECURITY", "SHOW", "START", "TABLE", "THROW", "TRUNCATE", "UNLOAD", "UNLOCK"),
    *("UPDATE", "UPSERT", "VACUUM", "VALUES", "COMPUTE", "GET", "INVALIDATE", "LIST", "PUT", "(", CLIENT_COMMAND),
))  # fmt: skip
_RENAMING_PROCEDURE = re.compile("sp_rename")
_DESCRIBING_PROCEDURE = re.compile(r"sp_\w+extendedproperty")  # its strings are prose, and never run
_SYSTEM_PROCEDURE = re.compile(r"(?:sp|dbms)_\w+")
_MAX_TOKENS_TO_PROCEDURE = 8  # as in `EXEC @result = master.sys.sp_rename`

_Handler = Callable[[Statement], None]


def read_sql(schema: Schema, scripts: Sequence[Script], dialect: str | None, is_whole: bool) -> None:
    """Add the tables that scripts leave behind to `schema`, with their foreign keys.

    If the schema is wanted whole, a CREATE TABLE that cannot be parsed is an error, whichever table it is.
    """
    dialect = dialects.choose_dialect(schema, (script.text for script in scripts), dialect)
    schema.supports_keys = dialect not in dialects.WITHOUT_KEYS
    schema.supports_checks = dialect not in dialects.WITHOUT_CHECKS
    bare_timestamp = exp.DataType.build("timestamp", dialect=dialect)
    schema.bare_timestamp_has_zone = bare_timestamp.this != exp.DataType.Type.TIMESTAMP
    logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it warns of each type that it cannot parse in full

    reader = _DdlReader(schema, dialect, is_whole)
    for script in scripts:
        reader.read(script)
    reader.finish()


class _DdlReader:
    """Hands each statement to what applies it, and records the outcome."""

    def __init__(self, schema: Schema, dialect: str, is_whole: bool) -> None:
        self._schema = schema
        self._dialect = dialect
        self._is_whole = is_whole
        self._catalog = Catalog()
        self._touched: list[SqlTable] = []  # by the statement that is being applied
        self._unread: list[tuple[str, list[SqlTable]]] = []
        self._passed_over: Counter[str] = Counter()
        self._routines: dict[str, Statement] = {}  # by case-folded name
        self._running: set[str] = set()  # the routines whose bodies are being read
        self._has_seen_sql_text = False  # in a string of this script, which a variable may hold
        self._transaction = Transaction(dialect)
        columns = ColumnReader(schema, dialect, self._catalog)
        self._tables = TableStatements(self._catalog, columns, dialect, self._touched)
        self._handlers = _list_handlers(
            self._tables, ObjectStatements(self._catalog, columns.constraints, dialect, self._touched)
        )

    def read(self, script: Script) -> None:
        """Apply every statement of a script, outside its down sections."""
        if is_program(Path(script.path)):
            problem = f"{script.path}: is a program, a template or a changelog, which is not run; {DUMP_REMEDY}"
            self._record(problem, list(self._catalog.tables))
            return
        self._has_seen_sql_text = False
        self._transaction = Transaction(self._dialect)
        for statement in split_script(script._replace(text=keep_up_sections(script.text)), self._dialect):
            if not self._apply(statement):
                self._passed_over[_describe_kind(statement)] += 1

    def finish(self) -> None:
        """Add the tables and the notes to the schema, and raise if there is no table."""
        for drop in self._catalog.possible_drops:
            self._record(drop.problem, [drop.table])
        add_tables(self._schema, self._catalog, self._dialect)
        problems = [problem for problem, tables in self._unread if not tables or any(map(_is_in_schema, tables))]
        if not self._schema.objects and (self._is_whole or not self._schema.sql_names):
            no_table = self._schema.error("", "has no CREATE TABLE with columns; give the table's DDL")
            raise ContractOpsError(problems[0]) if problems else no_table
        if self._is_whole:
            note_left_out(self._schema)
        self._schema.notes += dict.fromkeys(problems)
        if self._passed_over:
            total = pluralize(self._passed_over.total(), "statement")
            counts = (f"{count:,} {kind}" for kind, count in self._passed_over.most_common())
            kinds = join_limited(counts, _MAX_SUMMARIZED_KINDS)
            self._schema.add_note(f"passed over {total} with no bearing on tables' columns or keys", kinds)

    def _apply(self, statement: Statement) -> bool:
        """Apply a statement, or record that it could not be. Return False if it was passed over."""
        heading = statement.heading
        if heading.verb == "INSERT":
            return False
        self._touched.clear()
        try:
            if handler := self._find_handler(statement):
                handler(statement)
                self._transaction.add(self._touched)
                return heading.kind != "VIEW" and (heading.verb not in ("SELECT", "SET") or bool(self._touched))
            self._inspect(statement)
            return False
        except NotUnderstoodError as error:
            self._record(statement.describe(str(error)), self._touched)
        except SqlSyntaxError as error:
            self._record_syntax_error(statement, error)
        return True

    def _find_handler(self, statement: Statement) -> _Handler | None:
        """Return what applies a statement, or None if it is not about tables."""
        heading = statement.heading
        if _calls(statement, _RENAMING_PROCEDURE):
            return self._tables.sp_rename
        if heading.verb == "CREATE" and heading.kind == "INDEX" and "UNIQUE" not in heading.modifiers:
            return None
        if heading.verb == "SELECT" and statement.body().seek("INTO"):
            fills_variable = statement.certainty is not Certainty.CERTAIN and self._dialect not in dialects.TSQL_FAMILY
            return None if fills_variable else self._select_into
        if heading.verb == "SET" and statement.body().peek().text.startswith("@"):
            return None
        return self._handlers.get((heading.verb, heading.kind))

    def _select_into(self, statement: Statement) -> None:
        """Apply SELECT ... INTO, which makes a table or else fills a variable, perhaps with SQL."""
        self._tables.select_into(statement)
        self._inspect(statement)

    def _inspect(self, statement: Statement) -> None:
        """Follow what a statement that is not about tables would run. Raise if it is unknown, and names a table."""
        verb = statement.heading.verb
        if undone := self._transaction.follow(statement):
            self._touched += undone
            raise NotUnderstoodError("undoes changes to a table; remove it with them, or give a dump of the schema")
        if defines_routine(statement.heading):
            self._remember_routine(statement)
        elif verb == "DO":
            self._run_code(statement, statement)
        elif verb == INCLUDE or statement.heading.kind == "OWNED":
            self._touched += self._catalog.tables
            raise NotUnderstoodError(f"may change any table, in ways that this file does not show; {DUMP_REMEDY}")
        elif verb not in _HARMLESS_VERBS and not _calls(statement, _DESCRIBING_PROCEDURE):
            if verb not in _RUNS_CODE and statement.certainty is Certainty.CERTAIN:
                self._reject_if_naming_tables(statement.tokens)
            self._follow_strings(statement)
            self._follow_calls(statement)

    def _remember_routine(self, statement: Statement) -> None:
        """Keep a function or a procedure, in case the script goes on to call it."""
        cursor, heading = statement.body(), statement.heading
        cursor.accept("IF NOT EXISTS")
        has_body = heading.verb == "CREATE" or self._dialect in dialects.TSQL_FAMILY
        if has_body and heading.kind in ("FUNCTION", "PROC", "PROCEDURE"):
            self._routines[cursor.name()[-1].casefold()] = statement

    def _follow_strings(self, statement: Statement) -> None:
        """Apply the DDL in a statement's strings. Raise if it runs text that no string of the script has shown."""
        self._has_seen_sql_text |= dynamic.holds_sql_text(statement.tokens)
        if dynamic.runs_text(statement, self._dialect):
            if not self._has_seen_sql_text:
                self._touched += self._catalog.tables
                raise NotUnderstoodError(f"runs SQL that this file does not show; {DUMP_REMEDY}")
            self._has_seen_sql_text = False
        for ddl in dynamic.find_dynamic_ddl(statement.tokens, self._dialect):
            self._apply(statement.inner(ddl, Certainty.UNCERTAIN))

    def _follow_calls(self, statement: Statement) -> None:
        """Apply the script's routines that a statement calls. Raise if it hands a table's name to an unknown one."""
        tokens = list(flatten(statement.tokens))
        called = [name for token in tokens if (name := token.value.casefold()) in self._routines]
        if statement.heading.verb in _CALLS and not called and not _calls(statement, _SYSTEM_PROCEDURE):
            self._touched.clear()
            self._reject_if_naming_tables([token for token in tokens if token.kind is Kind.STRING])
        for name in dict.fromkeys(called):
            if name not in self._running:
                self._running.add(name)
                self._run_code(statement.inner(statement.tokens, Certainty.UNCERTAIN), self._routines[name])
                self._running.remove(name)

    def _run_code(self, caller: Statement, code: Statement) -> None:
        """Apply the statements in a DO block or in a routine, whose body is a string or else follows its heading."""
        tokens = code.body().rest()
        bodies = [
            token
            for previous, token in pairwise(code.tokens)
            if token.kind is Kind.STRING and (code.heading.verb == "DO" or previous.word == "AS")
        ]
        if bodies:
            tokens = nest(lexer_for(self._dialect).read_all(max((body.value for body in bodies), key=len)))
        is_tsql = self._dialect in dialects.TSQL_FAMILY
        pieces = split_batch(tokens[1:], self._dialect) if is_tsql else split_code(tokens)
        for piece, certainty in pieces:
            self._apply(caller.inner(piece, certainty))

    def _reject_if_naming_tables(self, tokens: Sequence[Token]) -> None:
        """Raise if any of the tokens of a statement that is not understood is the name of a table."""
        for token in flatten(tokens):
            if token.is_name and dynamic.known_prefix(token.value) is None:
                self._touched += self._catalog.tables.namesakes((token.value.rpartition(".")[2],))
        if self._touched:
            raise NotUnderstoodError(f"names a table, and is not understood; {DUMP_REMEDY}")

    def _record_syntax_error(self, statement: Statement, error: SqlSyntaxError) -> None:
        """Record a statement that could not be parsed. Raise if it may hide a table that is wanted."""
        heading = statement.heading
        is_certain = statement.certainty is Certainty.CERTAIN
        problem = statement.describe(f"is not valid {self._dialect} SQL, {error}; {dialects.SYNTAX_REMEDY}")
        may_hide_wanted_table = not self._touched or (self._is_whole and heading.verb == "CREATE")
        if heading.kind == "TABLE" and is_certain and may_hide_wanted_table:
            raise ContractOpsError(problem)
        is_on_any_table = heading.kind == "TABLE" and heading.verb != "CREATE" and not self._touched
        self._record(problem, list(self._catalog.tables) if is_on_any_table else self._touched)

    def _record(self, problem: str, tables: list[SqlTable]) -> None:
        """Record a statement whose effect is not known, against the tables that it may touch."""
        self._unread.append((problem, list(tables)))
        for table in dict.fromkeys(tables):
            table.unread.append(problem)


def _list_handlers(tables: TableStatements, objects: ObjectStatements) -> dict[tuple[str, str], _Handler]:
    """Return what applies each kind of statement, by its verb and the kind of its object."""
    return {
        ("CREATE", "TABLE"): tables.create,
        ("REPLACE", "TABLE"): tables.create,
        ("ALTER", "TABLE"): tables.alter,
        ("CREATE", "VIEW"): tables.creator.create_view,
        **{("DROP", kind): tables.drop for kind in ("TABLE", "TABLES", "VIEW")},
        ("RENAME", ""): tables.rename,
        ("COMMENT", ""): tables.comment,
        **{("CREATE", kind): objects.create_type for kind in ("TYPE", "DOMAIN")},
        **{("ALTER", kind): objects.alter_type for kind in ("TYPE", "DOMAIN")},
        **{("DROP", kind): objects.drop_types for kind in ("TYPE", "DOMAIN")},
        ("CREATE", "INDEX"): objects.create_unique_index,
        **{(verb, "INDEX"): objects.change_indexes for verb in ("ALTER", "DROP")},
        **{("CREATE", kind): objects.create_schema for kind in ("SCHEMA", "DATABASE")},
        **{("ALTER", kind): objects.alter_schema for kind in ("SCHEMA", "DATABASE")},
        **{("DROP", kind): objects.drop_schemas for kind in ("SCHEMA", "DATABASE")},
        ("USE", ""): objects.use,
        ("SET", ""): objects.set_search_path,
        ("ALTER", "SESSION"): objects.set_search_path,
    }


def _calls(statement: Statement, procedure: re.Pattern[str]) -> bool:
    """Return whether a statement calls a procedure of such a name. The first call of a T-SQL batch needs no EXEC."""
    if statement.heading.verb in _HARMLESS_VERBS:
        return False
    names = (token for token in statement.tokens[:_MAX_TOKENS_TO_PROCEDURE] if token.kind in (Kind.WORD, Kind.QUOTED))
    return any(procedure.fullmatch(name.value.lower()) for name in names)


def _is_in_schema(table: SqlTable) -> bool:
    """Return whether a table is still there, and is not temporary."""
    return not table.is_dropped and not table.is_temporary


def _describe_kind(statement: Statement) -> str:
    """Return the words by which the summary counts a statement. They are keywords, and never data."""
    heading = statement.heading
    if heading.verb == CLIENT_COMMAND:
        return "client commands"
    is_keyword = heading.verb in (*_HARMLESS_VERBS, *_RUNS_CODE, "DO")
    return f"{heading.verb} {heading.kind}".strip() if is_keyword else "other"
