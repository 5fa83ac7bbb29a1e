"""Apply the statements that name tables: CREATE, ALTER, DROP, RENAME, COMMENT ON and SQL Server's `sp_rename`."""

from __future__ import annotations

from dataclasses import replace

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.sql.actions import Action, is_harmless, split_actions
from contract_ops.contracts.interop.sql.alter_table import TableAlteration
from contract_ops.contracts.interop.sql.catalog import Catalog, PossibleDrop, SqlTable
from contract_ops.contracts.interop.sql.columns import ColumnReader
from contract_ops.contracts.interop.sql.create_table import TableCreator
from contract_ops.contracts.interop.sql.dynamic import known_prefix
from contract_ops.contracts.interop.sql.lexer import lexer_for
from contract_ops.contracts.interop.sql.statements import DUMP_REMEDY, Certainty, Statement
from contract_ops.contracts.interop.sql.tokens import Cursor, Kind, Name, NotUnderstoodError, split_list

_SP_RENAME_PARAMETERS = ("@OBJNAME", "@NEWNAME", "@OBJTYPE")


class TableStatements:
    """Applies statements to a catalog. `touched` gathers the tables that each bears on, before it can raise."""

    def __init__(self, catalog: Catalog, columns: ColumnReader, dialect: str, touched: list[SqlTable]) -> None:
        self.creator = TableCreator(catalog, columns, dialect)
        self._catalog = catalog
        self._columns = columns
        self._dialect = dialect
        self._touched = touched

    def create(self, statement: Statement) -> None:
        """Apply CREATE TABLE."""
        cursor = statement.body()
        if_absent = bool(cursor.accept("IF NOT EXISTS"))
        name = cursor.name()
        if existing := self._catalog.tables.at(self._catalog.session.resolve(name)):
            self._touched.append(existing)
        if table := self.creator.declare(statement, name, if_absent):
            self._touched[:] = [table]
            self.creator.define(table, cursor)
            statement.require_certain(is_addition=True)

    def select_into(self, statement: Statement) -> None:
        """Apply SELECT ... INTO, if it makes a table and does not fill a variable or a file."""
        cursor = statement.body()
        if not cursor.seek("INTO") or cursor.at("TEMP", "TEMPORARY", "OUTFILE", "DUMPFILE", ":"):
            return
        cursor.accept("UNLOGGED TABLE", "UNLOGGED", "TABLE")
        name = cursor.name()
        if not name[-1].startswith(("@", "#")) and (table := self.creator.declare(statement, name, if_absent=True)):
            self._touched.append(table)
            self.creator.define(table, cursor)

    def alter(self, statement: Statement) -> None:
        """Apply ALTER TABLE. If the table's name has a variable, it may be any table that fits."""
        cursor = statement.body()
        if_exists = bool(cursor.accept("IF EXISTS"))
        cursor.accept("ONLY")
        name = cursor.name()
        cursor.accept("*", "NOWAIT")
        if cursor.accept("ON CLUSTER"):
            cursor.take()
        # A constraint may be written before the column that the same statement adds for it.
        actions = sorted(split_actions(cursor.rest(), self._dialect), key=self._adds_constraint)
        if known_prefix(name[-1]) is None and (table := self._catalog.tables.find(name)):
            self._touched += [table, *table.children]
            if not table.has_known_columns:  # nothing more can be learnt of it, but its name
                actions = [action for action in actions if Cursor(action).at("RENAME TO", "SET SCHEMA", "SWAP WITH")]
            for action in actions:
                self._change(statement, table).apply(action)
        elif not all(map(is_harmless, actions)):
            self._reject_unknown(statement, name, if_exists)

    def drop(self, statement: Statement) -> None:
        """Apply DROP TABLE or DROP VIEW to those of its tables that exist."""
        cursor = statement.body()
        if_exists = bool(cursor.accept("IF EXISTS")) or statement.certainty is not Certainty.CERTAIN
        cascade = bool(Cursor(cursor.rest()).seek("CASCADE"))
        for item in split_list(cursor.rest()):
            name = Cursor(item).name()
            if table := self._catalog.tables.find(name):
                self._drop_table(statement, table, name, if_exists, cascade)
            elif self._catalog.tables.namesakes(name) and (known_prefix(name[-1]) is not None or not if_exists):
                self._reject_unknown(statement, name, if_exists)

    def rename(self, statement: Statement) -> None:
        """Apply `RENAME TABLE a TO b, c TO d`, or Oracle's `RENAME a TO b`."""
        cursor = statement.body()
        cursor.accept("TABLE", "TABLES", "OBJECT : :", "OBJECT")
        for item in map(Cursor, split_list(cursor.rest())):
            if table := self._catalog.tables.find(name := item.name()):
                self._touched.append(table)
                statement.require_certain()
                item.seek("TO")
                self._catalog.rename_table(table, item.name())
            elif self._catalog.tables.namesakes(name):
                self._reject_unknown(statement, name, if_exists=False)

    def comment(self, statement: Statement) -> None:
        """Apply COMMENT ON, if it is on a known table or on one of its columns."""
        cursor = statement.body()
        if not (subject := cursor.accept("ON TABLE", "ON COLUMN")):
            return
        name = cursor.name()
        table = self._catalog.tables.find(name if subject == "ON TABLE" else name[:-1] or name)
        described = table.find_column(name[-1]) if table and subject == "ON COLUMN" else table
        if described and cursor.accept("IS"):
            described.description = "".join(token.value for token in cursor.rest() if token.kind is Kind.STRING) or None

    def sp_rename(self, statement: Statement) -> None:
        """Apply SQL Server's procedure that renames a table, a column, a constraint or an index."""
        name, new_name, kind = self._read_rename_arguments(statement)
        owner = self._catalog.tables.find(name[:-1]) if len(name) > 1 else None
        if kind in ("", "OBJECT") and (table := self._catalog.tables.find(name)):
            self._touched.append(table)
            statement.require_certain()
            self._catalog.rename_table(table, (new_name,))
        elif owner and kind in ("", "COLUMN") and owner.find_column(name[-1]):
            self._touched.append(owner)
            statement.require_certain()
            self._change(statement, owner).rename_column(name[-1], new_name)
        elif kind == "COLUMN":
            self._reject_unknown_column(statement, owner, name)
        else:
            self._rename_constraint(owner, name[-1], new_name)

    def _reject_unknown_column(self, statement: Statement, owner: SqlTable | None, name: Name) -> None:
        """Raise for a column that is renamed, and that is not known or whose table is not."""
        if owner:
            self._touched.append(owner)
            owner.column(name[-1])
        self._reject_unknown(statement, name[:-1] or name, if_exists=False)

    def _rename_constraint(self, owner: SqlTable | None, old_name: str, new_name: str) -> None:
        """Rename a constraint or an index of one table, or else of whichever has it."""
        for table in [owner] if owner else self._catalog.tables:
            if constraint := table.find_constraint(old_name):
                constraint.name = new_name

    def _read_rename_arguments(self, statement: Statement) -> tuple[Name, str, str]:
        """Return the old name, the new name and the kind of object. Raise if a variable holds one of the names."""
        cursor = Cursor(statement.tokens)
        while cursor and cursor.take().value.upper() != "SP_RENAME":
            continue
        arguments = {}
        for parameter, item in zip(_SP_RENAME_PARAMETERS, split_list(cursor.rest()), strict=False):
            arguments[item[0].word if len(item) > 1 else parameter] = item[-1].value
        old_text, new_name, kind = (arguments.get(parameter, "") for parameter in _SP_RENAME_PARAMETERS)
        if any(text[:1] in ("", "@") or known_prefix(text) is not None for text in (old_text, new_name)):
            self._touched += self._catalog.tables
            raise NotUnderstoodError(f"renames by names that are only known when it runs; {DUMP_REMEDY}")
        has_brackets = "[" in old_text
        name = Cursor(lexer_for(self._dialect).read_all(old_text)).name() if has_brackets else old_text.split(".")
        return tuple(name), new_name, kind.upper()

    def _drop_table(self, statement: Statement, table: SqlTable, name: Name, if_exists: bool, cascade: bool) -> None:
        """Drop the table that a name seems to mean, unless the statement may well have done nothing."""
        if statement.heading.kind == "VIEW" and table.has_known_columns:
            return
        if "TEMPORARY" in statement.heading.modifiers and not table.is_temporary:
            return
        if if_exists and not self._catalog.tables.find_exactly(name):
            problem = statement.describe(f"may mean the table {quote_value(table.address)}; name it in the same way")
            self._catalog.possible_drops.append(PossibleDrop(self._catalog.session.resolve(name), table, problem))
            return
        self._touched.append(table)
        if table.has_known_columns and not table.is_temporary:
            statement.require_certain()
        self._catalog.drop_table(table, cascade)

    def _reject_unknown(self, statement: Statement, name: Name, if_exists: bool) -> None:
        """Raise for a change to a table that is not known, as a problem with every table that it could mean."""
        self._touched += self._catalog.tables.namesakes(name)
        if known_prefix(name[-1]) is not None:
            raise NotUnderstoodError(f"changes a table whose name is only known when it runs; {DUMP_REMEDY}")
        if self._touched:
            raise NotUnderstoodError("does not name its table as the CREATE TABLE does; give both the same schema")
        if if_exists or statement.certainty is not Certainty.CERTAIN:
            return
        placeholder = SqlTable(self._catalog.session.resolve(name), has_known_columns=False)
        self._catalog.create_table(placeholder)
        self._touched.append(placeholder)
        raise NotUnderstoodError("changes a table that was not created before; put its CREATE TABLE first")

    def _adds_constraint(self, action: Action) -> bool:
        """Return whether an action of ALTER TABLE adds a constraint or an index."""
        return Cursor(action).at("ADD") is not None and self._columns.constraints.is_constraint(action[1:])

    def _change(self, statement: Statement, table: SqlTable) -> TableAlteration:
        """Return what applies a statement's actions to a table. Anything may be done to a temporary one."""
        if table.is_temporary:
            statement = replace(statement, certainty=Certainty.CERTAIN)
        return TableAlteration(self._catalog, self._columns, self._dialect, statement, table)
