"""The tables and types that a script has created so far, and the rules by which a name finds one."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Generic, NamedTuple, TypeVar

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.interop.model import SchemaNode, SqlAddress
from contract_ops.contracts.interop.sql.dynamic import known_prefix
from contract_ops.contracts.interop.sql.tokens import Name, NotUnderstoodError


class ConstraintKind(Enum):
    """The kinds of constraint. Those that say nothing of the data are kept only so that they can be dropped."""

    PRIMARY_KEY = auto()
    UNIQUE = auto()
    UNIQUE_INDEX = auto()
    FOREIGN_KEY = auto()
    CHECK = auto()
    NOT_NULL = auto()
    OTHER = auto()


ALL_KINDS = tuple(ConstraintKind)
INDEXED_KINDS = (ConstraintKind.PRIMARY_KEY, ConstraintKind.UNIQUE, ConstraintKind.UNIQUE_INDEX)


@dataclass(eq=False)
class Reference:
    """What a foreign key refers to. `table` is None if it did not exist when the key was declared."""

    name: Name
    columns: list[str]
    table: SqlTable | None


@dataclass(eq=False)
class Constraint:
    """A constraint or a unique index. `columns` is keyed by the case-folded names that they had at the time."""

    kind: ConstraintKind
    columns: dict[str, SchemaNode] = field(default_factory=dict)
    name: str | None = None  # None if the database chooses one that cannot be foreseen
    has_chosen_name: bool = False  # the name is our guess at what the database chooses
    condition: str = ""  # a CHECK's
    reference: Reference | None = None
    is_enabled: bool = True

    def covers(self, column: SchemaNode) -> bool:
        """Return whether the constraint is on a column, alone or with others."""
        return any(own is column for own in self.columns.values())


@dataclass(eq=False)
class SqlTable:
    """A table or a view. `unread` describes each statement whose effect on it is not known."""

    address: SqlAddress
    columns: list[SchemaNode] = field(default_factory=list)
    constraints: list[Constraint] = field(default_factory=list)
    description: str | None = None
    children: list[SqlTable] = field(default_factory=list)  # its partitions, and the tables that inherit from it
    unread: list[str] = field(default_factory=list)
    has_known_columns: bool = True
    is_temporary: bool = False
    is_dropped: bool = False
    is_dropped_with_cascade: bool = False  # which drops the foreign keys to it too

    def find_column(self, name: str) -> SchemaNode | None:
        """Return the column with this name in any case, or None."""
        folded_name = name.casefold()
        return next((column for column in self.columns if column.name.casefold() == folded_name), None)

    def column(self, name: str) -> SchemaNode:
        """Return the column with this name in any case, and raise if there is none."""
        if column := self.find_column(name):
            return column
        remedy = suggest_alternative(name, [column.name for column in self.columns])
        raise NotUnderstoodError(f"names a column {quote_value(name)} that {self.address.name} lacks; {remedy}")

    def find_constraint(self, name: str, kinds: Collection[ConstraintKind] = ALL_KINDS) -> Constraint | None:
        """Return the constraint with this name in any case, or None. In MySQL two kinds may share a name."""
        namesakes = (other for other in self.constraints if (other.name or "").casefold() == name.casefold())
        return next((constraint for constraint in namesakes if constraint.kind in kinds), None)

    def constraints_of(self, *kinds: ConstraintKind) -> list[Constraint]:
        """Return the constraints of these kinds."""
        return [constraint for constraint in self.constraints if constraint.kind in kinds]

    def drop_column(self, column: SchemaNode) -> None:
        """Remove a column, and the constraints on it. The columns of a primary key stay required."""
        self.columns = [other for other in self.columns if other is not column]
        self.constraints = [constraint for constraint in self.constraints if not constraint.covers(column)]


@dataclass(eq=False)
class UserType:
    """A type or a domain. The columns of an enum type share its list of values, so that a change reaches them all."""

    address: SqlAddress
    values: list[str] | None = None
    is_temporary: bool = False

    def is_used_by(self, node: SchemaNode) -> bool:
        """Return whether a column, or anything nested in it, has this type."""
        has_type = node.physical == self.address.name.casefold() if self.values is None else node.enum is self.values
        return has_type or any(self.is_used_by(member) for member in node.members)


@dataclass
class Session:
    """Where a name without a database or a schema is looked up, as USE and `SET search_path` have left it."""

    database: str = ""
    search_path: tuple[str, ...] = ("",)

    def resolve(self, name: Name) -> SqlAddress:
        """Return the address that an object would get if it were created under a name."""
        written = SqlAddress.of(name)
        return SqlAddress(written.database or self.database, written.schema or self.search_path[0], written.name)


_Object = TypeVar("_Object", SqlTable, UserType)


class Namespace(Generic[_Object]):
    """Objects of one kind, in the order of their creation."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._in_order: dict[_Object, None] = {}
        self._by_name: dict[str, list[_Object]] = {}

    def __iter__(self) -> Iterator[_Object]:
        return iter(list(self._in_order))

    def add(self, item: _Object) -> None:
        """Add an object."""
        self._in_order[item] = None
        self._by_name.setdefault(item.address.name.casefold(), []).append(item)

    def remove(self, item: _Object) -> None:
        """Remove an object."""
        del self._in_order[item]
        self._by_name[item.address.name.casefold()].remove(item)

    def move(self, item: _Object, address: SqlAddress) -> None:
        """Give an object another name or another schema."""
        self._by_name[item.address.name.casefold()].remove(item)
        item.address = address
        self._by_name.setdefault(address.name.casefold(), []).append(item)

    def namesakes(self, name: Name) -> list[_Object]:
        """Return the objects of this name in any schema or, if it has a variable, all that it could stand for."""
        prefix = known_prefix(name[-1])
        if prefix is None:
            return list(self._by_name.get(name[-1].casefold(), ()))
        return [item for item in self if item.address.name.casefold().startswith(prefix.casefold())]

    def at(self, address: SqlAddress) -> _Object | None:
        """Return the permanent object at an address, or None."""
        namesakes = self._by_name.get(address.name.casefold(), ())
        return next((item for item in namesakes if not item.is_temporary and item.address.is_same(address)), None)

    def find_exactly(self, name: Name) -> _Object | None:
        """Return the object that a name is sure to mean: a temporary one, or the first on the search path."""
        address = self._session.resolve(name)
        if len(name) > 1:
            return self.at(address)
        for item in self._by_name.get(name[0].casefold(), ()):
            if item.is_temporary:
                return item
        for schema in self._session.search_path:
            if on_path := self.at(address._replace(schema=schema)):
                return on_path
        return None

    def find(self, name: Name) -> _Object | None:
        """Return the object that a name means, given that a script need not say which schema is the default."""
        if exact := self.find_exactly(name):
            return exact
        namesakes = self._by_name.get(name[-1].casefold(), ())
        possible = [item for item in namesakes if len(name) == 1 or not item.address.schema]
        return possible[0] if len(possible) == 1 else None


class PossibleDrop(NamedTuple):
    """A DROP IF EXISTS that may have meant a table in another schema than the one that it `named`."""

    named: SqlAddress
    table: SqlTable
    problem: str


class Catalog:
    """Everything that the statements so far have created."""

    def __init__(self) -> None:
        self.session = Session()
        self.tables: Namespace[SqlTable] = Namespace(self.session)
        self.types: Namespace[UserType] = Namespace(self.session)
        self.former_addresses: list[tuple[SqlAddress, SqlTable]] = []  # of tables that were dropped or moved
        self.possible_drops: list[PossibleDrop] = []

    def create_table(self, table: SqlTable) -> None:
        """Add a table. An earlier DROP IF EXISTS of its name evidently meant no other."""
        self.tables.add(table)
        self.possible_drops = [drop for drop in self.possible_drops if not drop.named.is_same(table.address)]

    def drop_table(self, table: SqlTable, cascade: bool = False) -> None:
        """Remove a table, with its partitions and the tables that inherit from it."""
        if table.is_dropped:
            return
        table.is_dropped, table.is_dropped_with_cascade = True, cascade
        self.tables.remove(table)
        self.former_addresses.append((table.address, table))
        for child in table.children:
            self.drop_table(child, cascade)

    def move_table(self, table: SqlTable, address: SqlAddress) -> None:
        """Rename a table, or move it to another schema."""
        if self.tables.at(address) not in (None, table):
            raise NotUnderstoodError(f"takes the name {quote_value(address.name)}, which a table has; drop that first")
        self.former_addresses.append((table.address, table))
        self.tables.move(table, address)

    def rename_table(self, table: SqlTable, name: Name) -> None:
        """Rename a table. It stays in its schema unless the new name has one."""
        self.move_table(table, self.session.resolve(name) if len(name) > 1 else table.address._replace(name=name[0]))
