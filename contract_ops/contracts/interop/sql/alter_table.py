"""Apply the actions of ALTER TABLE. One that is neither applied nor known to be harmless is not understood."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from contract_ops.common.formatting import quote_value
from contract_ops.contracts.interop.model import SchemaNode
from contract_ops.contracts.interop.sql.actions import (
    CONSTRAINT_SWITCHES,
    Action,
    is_harmless,
    is_harmless_to_column,
    sets_enforcement,
)
from contract_ops.contracts.interop.sql.catalog import (
    ALL_KINDS,
    INDEXED_KINDS,
    Catalog,
    Constraint,
    ConstraintKind,
    SqlTable,
)
from contract_ops.contracts.interop.sql.columns import ColumnReader, read_description
from contract_ops.contracts.interop.sql.dialects import MYSQL_FAMILY, TSQL_FAMILY
from contract_ops.contracts.interop.sql.dynamic import known_prefix
from contract_ops.contracts.interop.sql.statements import DUMP_REMEDY, Certainty, Statement
from contract_ops.contracts.interop.sql.tokens import Cursor, NotUnderstoodError, SqlSyntaxError, Token, split_list

_KINDS_BY_NOUN: dict[str, Collection[ConstraintKind]] = {
    "CONSTRAINT": ALL_KINDS,
    "FOREIGN KEY": (ConstraintKind.FOREIGN_KEY,),
    "CHECK": (ConstraintKind.CHECK,),
}
_TYPE_FOLLOWS_NAME = (*TSQL_FAMILY, "exasol", "snowflake")  # in these, ALTER COLUMN needs no word TYPE


class TableAlteration:
    """Applies the actions of one statement to one table."""

    def __init__(
        self, catalog: Catalog, columns: ColumnReader, dialect: str, statement: Statement, table: SqlTable
    ) -> None:
        self._catalog = catalog
        self._columns = columns
        self._dialect = dialect
        self._statement = statement
        self._table = table

    def apply(self, action: Action) -> None:
        """Apply one action, and raise if it is not understood."""
        cursor = Cursor(action)
        if is_harmless(action):
            self._note_side_effect(cursor)
        elif switch := cursor.accept(*CONSTRAINT_SWITCHES):
            self._switch_constraints(cursor, switch)
        elif sets_enforcement(action):
            self._set_enforcement(cursor)
        elif cursor.accept("ADD"):
            self._add(cursor)
        elif cursor.accept("DROP", "SET UNUSED"):
            self._drop(cursor)
        elif verb := cursor.accept("ALTER", "MODIFY", "CHANGE"):
            cursor.accept("COLUMN")
            for item in _read_items(cursor):
                self._alter_column(Cursor(item), verb)
        else:
            self._statement.require_certain()
            self._rename_or_move(cursor)

    def rename_column(self, old_name: str, new_name: str) -> None:
        """Rename a column, in the table and in those that inherit it."""
        column = self._table.column(old_name)
        if (namesake := self._table.find_column(new_name)) and namesake is not column:
            raise NotUnderstoodError(f"takes the name {quote_value(new_name)}, which a column has; drop that first")
        for child in self._children_with(old_name):
            child.rename_column(old_name, new_name)
        column.aliases = (*column.aliases, column.name)
        column.name = new_name

    def _children_with(self, column_name: str | None = None) -> list[TableAlteration]:
        """Return the same change to each of the table's children, or to those that have a column."""
        return [
            TableAlteration(self._catalog, self._columns, self._dialect, self._statement, child)
            for child in self._table.children
            if column_name is None or child.find_column(column_name)
        ]

    def _note_side_effect(self, cursor: Cursor) -> None:
        """Keep what a harmless action tells: the table's description, or that another is its partition."""
        if cursor.at("COMMENT"):
            self._table.description = read_description(cursor)
        elif how := cursor.accept("ATTACH PARTITION", "DETACH PARTITION"):
            child = self._catalog.tables.find(cursor.name()) if cursor.peek().is_name else None
            self._table.children = [other for other in self._table.children if other is not child]
            if child and child is not self._table and how == "ATTACH PARTITION":
                self._table.children.append(child)

    def _add(self, cursor: Cursor) -> None:
        """Apply ADD, of columns or of constraints."""
        is_column = cursor.accept("COLUMN") or (cursor.at("COLUMNS (") and cursor.take())
        if_absent = bool(cursor.accept("IF NOT EXISTS")) or self._statement.certainty is not Certainty.CERTAIN
        for item in _read_items(cursor):
            if is_column or not self._columns.constraints.is_constraint(item):
                self._add_column(item, if_absent)
            elif constraint := self._columns.constraints.read_table_constraint(self._table, item):
                if constraint.kind is not ConstraintKind.OTHER:
                    self._statement.require_certain(is_addition=True)
                self._columns.constraints.add(self._table, constraint)

    def _add_column(self, definition: Sequence[Token], if_absent: bool) -> None:
        """Add a column to the table and to its children."""
        name = Cursor(definition).identifier()
        if self._table.find_column(name):
            if if_absent:
                return
            raise NotUnderstoodError(f"adds a column {quote_value(name)} that is there already; drop that first")
        self._statement.require_certain(is_addition=True)
        self._columns.add_columns(self._table, [definition])
        for child in self._children_with():
            child._add_column(definition, if_absent=True)

    def _drop(self, cursor: Cursor) -> None:
        """Apply DROP, of columns or of a constraint. In T-SQL a bare name is a constraint's."""
        if cursor.accept("PRIMARY KEY"):
            self._drop_constraints(self._table.constraints_of(ConstraintKind.PRIMARY_KEY))
        elif cursor.at("UNIQUE (", "FOREIGN KEY ("):
            self._drop_by_columns(cursor)
        elif self._dialect in (*MYSQL_FAMILY, "clickhouse") and cursor.accept("INDEX", "KEY", "PROJECTION"):
            cursor.accept("IF EXISTS")
            if index := self._table.find_constraint(cursor.identifier(), INDEXED_KINDS):
                self._drop_constraints([index])
        elif (noun := cursor.accept(*_KINDS_BY_NOUN)) or (self._dialect in TSQL_FAMILY and not cursor.at("COLUMN")):
            if_exists = bool(cursor.accept("IF EXISTS"))
            kinds = _KINDS_BY_NOUN[noun or "CONSTRAINT"]
            self._drop_constraints(self._find_constraints(cursor.identifier(), kinds, if_exists))
        else:
            self._drop_columns(cursor)

    def _drop_by_columns(self, cursor: Cursor) -> None:
        """Apply `DROP UNIQUE (a)` or `DROP FOREIGN KEY (a)`."""
        is_unique = cursor.accept("UNIQUE", "FOREIGN KEY") == "UNIQUE"
        candidates = self._table.constraints_of(ConstraintKind.UNIQUE if is_unique else ConstraintKind.FOREIGN_KEY)
        columns = [self._table.column(item[0].value) for item in split_list(cursor.group())]
        self._drop_constraints([other for other in candidates if list(other.columns.values()) == columns])

    def _drop_columns(self, cursor: Cursor) -> None:
        """Apply DROP COLUMN, to one column or to a list."""
        if not cursor.accept("COLUMN") and cursor.peek(1).text:
            cursor.accept("COLUMNS")
        if_exists = bool(cursor.accept("IF EXISTS")) or self._statement.certainty is not Certainty.CERTAIN
        for item in _read_items(cursor):
            name = ".".join(Cursor(item).name())
            if if_exists and not self._table.find_column(name) and "." not in name and known_prefix(name) is None:
                continue
            self._statement.require_certain()
            self._drop_column(name)

    def _drop_column(self, name: str) -> None:
        """Drop a column from the table and from its children."""
        self._table.drop_column(self._table.column(name))
        for child in self._children_with(name):
            child._drop_column(name)

    def _find_constraints(self, name: str, kinds: Collection[ConstraintKind], if_exists: bool) -> list[Constraint]:
        """Return the constraint of a name, if there is one. Raise if it may be one whose name is not known."""
        if constraint := self._table.find_constraint(name, kinds):
            return [constraint]
        candidates = self._table.constraints_of(*(set(kinds) - {ConstraintKind.OTHER}))
        if known_prefix(name) is None:
            # Where the constraint is sure to exist, a name that matches none shows that a foreseen one is wrong.
            must_exist = not if_exists and self._statement.certainty is Certainty.CERTAIN
            candidates = [other for other in candidates if not other.name or (other.has_chosen_name and must_exist)]
        if candidates:
            remedy = "name each constraint where it is declared, or give a dump of the schema instead"
            raise NotUnderstoodError(f"names a constraint that was not declared under that name; {remedy}")
        return []

    def _drop_constraints(self, constraints: list[Constraint]) -> None:
        """Remove constraints from the table."""
        for constraint in constraints:
            if constraint.kind is not ConstraintKind.OTHER:
                self._statement.require_certain()
            self._table.constraints.remove(constraint)
            if constraint.kind is ConstraintKind.NOT_NULL:
                for column in constraint.columns.values():
                    column.required = False

    def _switch_constraints(self, cursor: Cursor, switch: str) -> None:
        """Enable or disable constraints. T-SQL's ALL means the foreign keys and the CHECKs."""
        if switch.endswith("PRIMARY KEY"):
            constraints = self._table.constraints_of(ConstraintKind.PRIMARY_KEY)
        elif cursor.accept("ALL"):
            constraints = self._table.constraints_of(ConstraintKind.FOREIGN_KEY, ConstraintKind.CHECK)
        elif CONSTRAINT_SWITCHES[switch] and all(other.is_enabled for other in self._table.constraints):
            return
        else:
            constraints = self._find_constraints(cursor.identifier(), ALL_KINDS, if_exists=False)
        self._set_enabled(constraints, CONSTRAINT_SWITCHES[switch])

    def _set_enforcement(self, cursor: Cursor) -> None:
        """Apply ALTER CHECK or ALTER CONSTRAINT with ENFORCED or NOT ENFORCED."""
        cursor.accept("ALTER CHECK", "ALTER CONSTRAINT")
        named = self._find_constraints(cursor.identifier(), ALL_KINDS, if_exists=False)
        constraints = list(filter(self._columns.constraints.is_usually_enforced, named))
        self._set_enabled(constraints, not cursor.seek("NOT ENFORCED"))

    def _set_enabled(self, constraints: list[Constraint], is_enabled: bool) -> None:
        """Enable or disable constraints, which the statement must be sure to do if that changes any."""
        for constraint in constraints:
            if constraint.is_enabled != is_enabled:
                self._statement.require_certain()
                constraint.is_enabled = is_enabled

    def _alter_column(self, cursor: Cursor, verb: str) -> None:
        """Apply ALTER COLUMN, MODIFY or CHANGE to one column, in the table and in its children."""
        if_exists = cursor.accept("IF EXISTS")
        name = ".".join(cursor.name())
        if if_exists and not self._table.find_column(name):
            return
        self._statement.require_certain()
        column = self._table.column(name)
        for child in self._children_with(name):
            child._redefine(child._table.column(name), Cursor(cursor.rest()), verb)
        self._redefine(column, cursor, verb)

    def _redefine(self, column: SchemaNode, cursor: Cursor, verb: str) -> None:
        """Apply what follows the name of the column that is changed."""
        if nullability := cursor.accept("SET NOT NULL", "DROP NOT NULL"):
            column.required = nullability == "SET NOT NULL"
            return
        if self._dialect not in MYSQL_FAMILY and is_harmless_to_column(cursor):  # MySQL has a type named SET
            return
        is_retyped = cursor.accept("SET DATA TYPE", "SET TYPE", "TYPE")
        if verb == "ALTER" and not (is_retyped or self._dialect in _TYPE_FOLLOWS_NAME or cursor.at("FIRST", "AFTER")):
            raise SqlSyntaxError(cursor.peek())
        if verb == "CHANGE" and not is_retyped and (new_name := cursor.identifier()) != column.name:
            self.rename_column(column.name, new_name)
        is_whole = not is_retyped and self._dialect not in ("oracle", "snowflake", "exasol")
        self._columns.change_column(self._table, column, cursor.rest(), is_whole)

    def _rename_or_move(self, cursor: Cursor) -> None:
        """Apply an action that gives the table, a column or a constraint another name, and raise at any other."""
        table = self._table
        if cursor.accept("SET SCHEMA"):
            self._catalog.move_table(table, table.address._replace(schema=cursor.identifier()))
        elif cursor.accept("SWAP WITH") and (other := self._catalog.tables.find(cursor.name())):
            own_address = table.address
            self._catalog.tables.move(table, other.address)
            self._catalog.tables.move(other, own_address)
        elif cursor.accept("INHERIT") and (parent := self._catalog.tables.find(cursor.name())):
            parent.children.append(table)
        elif cursor.accept("NO INHERIT") and (parent := self._catalog.tables.find(cursor.name())):
            parent.children = [child for child in parent.children if child is not table]
        elif cursor.accept("RENAME"):
            self._rename(cursor)
        else:
            raise NotUnderstoodError(f"is not understood; {DUMP_REMEDY}")

    def _rename(self, cursor: Cursor) -> None:
        """Apply RENAME, of the table, a column, a constraint or an index."""
        if cursor.accept("TO", "AS") or not Cursor(cursor.rest()).seek("TO"):
            self._catalog.rename_table(self._table, cursor.name())
            return
        noun = cursor.accept("COLUMN", "CONSTRAINT", "INDEX", "KEY") if cursor.peek(1).word != "TO" else None
        if_exists = cursor.accept("IF EXISTS")
        old_name = ".".join(cursor.name())
        cursor.seek("TO")
        if noun in ("CONSTRAINT", "INDEX", "KEY"):
            if constraint := self._table.find_constraint(old_name):
                constraint.name = cursor.identifier()
        elif not if_exists or self._table.find_column(old_name):
            self.rename_column(old_name, cursor.identifier())


def _read_items(cursor: Cursor) -> list[Sequence[Token]]:
    """Read what an action applies to: the items in parentheses, or else all that follows as one."""
    return split_list(cursor.group()) if cursor.at("(") else [cursor.rest()]
