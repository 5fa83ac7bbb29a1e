"""Read CREATE TABLE statements, and the ALTER TABLE and COMMENT statements that follow them."""

from __future__ import annotations

import logging
import re
from decimal import Decimal
from typing import Any

import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import Dialects
from sqlglot.errors import ParseError, SqlglotError

from contract_ops.common.formatting import quote_value, suggest_alternative
from contract_ops.contracts.interop.model import Link, Schema, SchemaNode, map_of
from contract_ops.contracts.model import NUMERIC_TYPES
from contract_ops.contracts.physical_types import parse_physical_type

_WITHOUT_KEYS = ("athena", "clickhouse", "hive", "presto", "spark", "spark2", "trino")
_WITHOUT_CHECKS = (*_WITHOUT_KEYS, "bigquery", "redshift", "snowflake")
# sqlglot's names for types, where a contract would not know them or would read them otherwise.
_SPELLINGS = {
    "float": "real",
    "uint": "uinteger",
    "mediumint": "int",
    "umediumint": "uinteger",
    "timestampntz": "timestamp_ntz",
    "timestampltz": "timestamp_ltz",
    "datetime64": "datetime",
    "smalldatetime": "datetime",
    "bigdecimal": "bignumeric",
    "money": "decimal(19,4)",
    **dict.fromkeys(("tinytext", "mediumtext", "longtext"), "text"),
    **dict.fromkeys(("tinyblob", "mediumblob", "longblob"), "blob"),
}
_COMPARISONS: dict[type, str] = {
    exp.GTE: "minimum",
    exp.GT: "exclusiveMinimum",
    exp.LTE: "maximum",
    exp.LT: "exclusiveMaximum",
}
_HARMLESS = re.compile(r"\b(OWNER TO|SET DEFAULT|ROW LEVEL SECURITY|REPLICA IDENTITY|ADD GENERATED)\b", re.IGNORECASE)
_RESHAPING = re.compile(
    r"(?is)\s*(DO\b.*)?\b(CREATE\s+(\w+\s+){0,3}?TABLE|(ALTER|DROP|RENAME)\s+(\w+\s+)?TABLE|ALTER\s+(TYPE|DOMAIN))\b"
)
_TEXT = r"'((?:[^']|'')*)'"
_OF_ENUM = re.compile(
    rf"(?is)ALTER\s+TYPE\s+(\S+)\s+(?:ADD\s+VALUE(?:\s+IF\s+NOT\s+EXISTS)?|RENAME\s+VALUE\s+{_TEXT}\s+TO)\s+{_TEXT}"
)


def read_sql(schema: Schema, text: str, dialect: str | None) -> None:
    named = re.search(r"^--\s*dialect:\s*(\S+)", text, re.MULTILINE | re.IGNORECASE)
    dialect = (dialect or (named[1] if named else "postgres")).lower().replace("postgresql", "postgres")
    if dialect not in (known := [each.value for each in Dialects if each.value]):
        raise schema.fault("", f"unknown dialect {quote_value(dialect)}; {suggest_alternative(dialect, known)}")
    schema.has_keys, schema.has_checks = dialect not in _WITHOUT_KEYS, dialect not in _WITHOUT_CHECKS
    schema.bare_timestamp_has_zone = (
        exp.DataType.build("timestamp", dialect=dialect).this != exp.DataType.Type.TIMESTAMP
    )
    reader = _Reader(schema, dialect)
    logging.getLogger("sqlglot").setLevel(logging.ERROR)  # it warns of each statement that it passes over
    try:
        # pg_dump writes commands for psql between the statements.
        for statement in sqlglot.parse(re.sub(r"(?m)^\\\w.*$", "", text), read=dialect):
            reader.apply(statement)
    except SqlglotError as error:
        first = error.errors[0] if isinstance(error, ParseError) and error.errors else {}
        place = f"line {first['line']}, at {quote_value(first['highlight'])}" if first else ""
        raise schema.fault(place, f"is not valid {dialect} SQL; {reader.remedy}") from None
    if not reader.tables:
        raise schema.fault("", "has no CREATE TABLE with columns; give the table's DDL")
    reader.finish()


def _number(node: Any) -> Decimal | None:
    while isinstance(node, exp.Paren | exp.Cast):
        node = node.this
    text = node.sql().strip("'") if isinstance(node, exp.Literal | exp.Neg) else ""
    return Decimal(text) if re.fullmatch(r"-?[0-9]{1,60}(\.[0-9]{1,60})?", text) else None


def _type_name(qualified: str) -> str:
    return qualified.rpartition(".")[2].strip('"').casefold()


def _is_harmless(statement: str) -> bool:
    """One action, and one that changes no column."""
    return bool(_HARMLESS.search(statement)) and not re.search("[,;]", re.sub(rf"{_TEXT}|\([^()]*\)", "", statement))


def _names(nodes: list[Any]) -> list[str]:
    return [(node.find(exp.Identifier) or node).name for node in nodes]


class _Reader:
    remedy = "correct it, or name its dialect with --dialect or a line '-- dialect: NAME'"

    def __init__(self, schema: Schema, dialect: str) -> None:
        self.schema, self.dialect = schema, dialect
        self.tables: dict[str, SchemaNode] = {}
        self.enums: dict[str, list[str]] = {}
        self.links: list[tuple[SchemaNode, list[str], Any]] = []

    def apply(self, node: Any) -> None:
        if node is None or isinstance(node, exp.Semicolon):
            return
        text = node.sql(self.dialect, comments=False)
        if match := re.match(r"CREATE TYPE\s+(\S+)\s+AS ENUM\s*\((.*)\)", text, re.IGNORECASE | re.DOTALL):
            values = [value.replace("''", "'") for value in re.findall(_TEXT, match[2])]
            self.enums[_type_name(match[1])] = values
        elif (match := _OF_ENUM.match(text)) and _type_name(match[1]) in self.enums:
            values = self.enums[_type_name(match[1])]  # the very list that its columns hold
            was, now = (each and each.replace("''", "'") for each in match.group(2, 3))
            values[:] = [*(each for each in values if each not in (was, now)), now]
        elif isinstance(node, exp.Create) and node.kind == "TABLE" and isinstance(node.this, exp.Schema):
            self._create(node)
        elif isinstance(node, exp.Alter) and node.kind == "TABLE" and node.this.name.casefold() in self.tables:
            for action in node.args.get("actions") or ():
                self._alter(self.tables[node.this.name.casefold()], action)
        elif isinstance(node, exp.Comment):
            of_column = isinstance(node.this, exp.Column)
            if table := self.tables.get((node.this.table if of_column else node.this.name).casefold()):
                (self._column(table, node.this.name) if of_column else table).description = node.expression.name
        elif isinstance(node, exp.Command | exp.Alter) and _RESHAPING.match(text) and not _is_harmless(text):
            unknown = "changes a table that this file does not create; put its CREATE TABLE first"
            fault = unknown if isinstance(node, exp.Alter) else f"is not understood; {self.remedy}"
            raise self.schema.fault(quote_value(" ".join(text.split())), fault)
        elif isinstance(node, exp.Drop) and node.kind == "TABLE":
            for table_node in node.find_all(exp.Table):
                self.tables.pop(table_node.name.casefold(), None)
        else:
            self.schema.note(" ".join(text.split()[:2]).upper(), "such statements are passed over")

    def _create(self, node: Any) -> None:
        table = SchemaNode(name=node.this.this.name, type="object")
        if self.tables.setdefault(table.name.casefold(), table) is not table:
            raise self.schema.fault(table.name, "two tables have this name; keep one in each file")
        if node.find(exp.LikeProperty, exp.InheritsProperty):
            raise self.schema.fault(table.name, "takes columns from another table; list them in full")
        comment, partitions = node.find(exp.SchemaCommentProperty), node.find(exp.PartitionedByProperty)
        table.description = comment.name if comment else None
        parts = [*node.this.expressions, *(partitions.find_all(exp.ColumnDef) if partitions else ())]
        for part in sorted(parts, key=lambda part: not isinstance(part, exp.ColumnDef | exp.Identifier)):
            self._add(table, part)

    def _alter(self, table: SchemaNode, action: Any) -> None:
        present = {column.name.casefold() for column in table.members}
        if isinstance(action, exp.ColumnDef | exp.AddConstraint):
            if not (action.args.get("exists") and action.name.casefold() in present):
                self._add(table, action)
        elif isinstance(action, exp.Drop) and action.kind == "COLUMN":
            if (name := _names([action])[0]).casefold() in present or not action.args.get("exists"):
                table.members.remove(self._column(table, name))
        elif isinstance(action, exp.RenameColumn):
            column = self._column(table, action.this.name)
            column.aliases, column.name = (*column.aliases, column.name), action.args["to"].name
        elif isinstance(action, exp.AlterColumn):
            column = self._column(table, action.this.name)
            if kind := action.args.get("dtype"):
                typed = self._type(kind, f"{table.name}.{column.name}", 1)
                column.enum = typed.enum if "enum" in (column.physical, typed.physical) else column.enum
                column.type, column.physical, column.members = typed.type, typed.physical, typed.members
            if action.args.get("allow_null") is not None:
                column.required = not action.args["allow_null"]
        else:
            fault = (
                f"the change {quote_value(action.sql(self.dialect))} is not understood; write it into the CREATE TABLE"
            )
            raise self.schema.fault(table.name, fault)

    def _column(self, table: SchemaNode, name: str) -> SchemaNode:
        for column in sorted(table.members, key=lambda each: each.name.casefold() != name.casefold()):
            if name.casefold() in map(str.casefold, (column.name, *column.aliases)):
                return column
        remedy = suggest_alternative(name, [column.name for column in table.members])
        raise self.schema.fault(table.name, f"has no column {quote_value(name)}; {remedy}")

    def _add(self, table: SchemaNode, part: Any) -> None:
        if isinstance(part, exp.ColumnDef | exp.Identifier):
            table.members.append(column := self._member(part, table.name, 1))
            for constraint in part.args.get("constraints") or ():
                self._constraint(table, constraint.args.get("kind"), [column.name])
        elif isinstance(part, exp.Constraint | exp.AddConstraint):
            for each in part.expressions:
                self._add(table, each)
        else:
            self._constraint(table, part, [])

    def _member(self, node: Any, place: str, depth: int) -> SchemaNode:
        shape = self._type(node.args.get("kind"), f"{place}.{node.name}", depth)
        shape.name, shape.required = node.name, shape.required or (False if depth == 1 else None)
        for kind in (constraint.args.get("kind") for constraint in node.args.get("constraints") or ()):
            if isinstance(kind, exp.NotNullColumnConstraint):
                shape.required = not kind.args.get("allow_null")
            elif isinstance(kind, exp.CommentColumnConstraint):
                shape.description = kind.name
            elif isinstance(kind, exp.DefaultColumnConstraint):
                self.schema.note("defaults", "a contract has no place for them")
        return shape

    def _type(self, node: Any, place: str, depth: int) -> SchemaNode:
        self.schema.visit(place)
        if not isinstance(node, exp.DataType) or not hasattr(node.this, "value"):
            return SchemaNode(physical=node.sql(self.dialect).lower() if node else None)
        name, inner = node.this.value.lower(), node.expressions
        if name == "lowcardinality":
            return self._type(inner[0], place, depth)
        if name in ("array", "struct", "map") and (cut := self.schema.too_deep(place, depth)):
            return cut
        if name == "struct":
            members = [self._member(each, place, depth + 1) for each in inner]
            return SchemaNode(type="object", members=self.schema.distinct(place, members))
        if name == "array":
            return SchemaNode(type="array", members=[self._type(each, f"{place}[]", depth + 1) for each in inner[:1]])
        if name == "map" and len(inner) == 2:
            return map_of(self._type(inner[1], place, depth + 1), self._type(inner[0], place, depth + 1))
        if name == "user-defined":
            name = _type_name(node.sql(self.dialect))
        if name in self.enums or name.startswith("enum"):
            values = self.enums.get(name) or [(each.find(exp.Literal) or each).name for each in inner]
            return SchemaNode(type="string", physical="enum", enum=values)
        sizes = f"({','.join(each.name.lower() for each in inner)})" if inner else ""
        physical = parse_physical_type(_SPELLINGS.get(name, name) + sizes)
        if not physical.kinds:
            self.schema.note(
                place, f"the type {quote_value(physical.spelling)} has no logical type, and is declared as text"
            )
        never_null = name.endswith("serial") or node.args.get("nullable") is False
        kind = None if physical.logical == "map" else physical.logical
        return SchemaNode(type=kind, physical=physical.spelling, required=never_null or None)

    def _constraint(self, table: SchemaNode, node: Any, own: list[str]) -> None:
        if isinstance(node, exp.PrimaryKey | exp.PrimaryKeyColumnConstraint):
            for position, name in enumerate(own or _names(node.expressions), 1):
                column = self._column(table, name)
                column.key_position, column.required = position, True
        elif isinstance(node, exp.UniqueColumnConstraint):
            if len(names := own or _names(node.this.expressions if node.this else [])) == 1:
                self._column(table, names[0]).unique = True
            else:
                self.schema.note(table.name, f"UNIQUE ({', '.join(names)}) is left out; add a duplicateValues rule")
        elif isinstance(node, exp.Reference):
            self.links.append((table, own, node.this))
        elif isinstance(node, exp.ForeignKey) and node.args.get("reference"):
            self.links.append((table, _names(node.expressions), node.args["reference"].this))
        elif isinstance(node, exp.CheckColumnConstraint | exp.Check):
            self._check(table, node.this)

    def _check(self, table: SchemaNode, node: Any) -> None:
        node = node.unnest()
        if isinstance(node, exp.And):
            self._check(table, node.this)
            self._check(table, node.expression)
            return
        subject = node.this
        while isinstance(subject, exp.Paren | exp.Cast):
            subject = subject.this
        if not (isinstance(subject, exp.Column) and _restrict(self._column(table, subject.name), node)):
            self.schema.note(
                table.name, f"CHECK {quote_value(node.sql(self.dialect))} is left out; add a condition rule"
            )

    def finish(self) -> None:
        for table in self.tables.values():
            self.schema.distinct(table.name, table.members)
            self.schema.objects.append(table)
        for table, names, reference in self.links:
            name = reference.find(exp.Table).name
            if (target := self.tables.get(name.casefold())) is None:
                self.schema.note(table.name, f"its foreign key to {quote_value(name)}, which is not here, is left out")
                continue
            keys = sorted((c for c in target.members if c.key_position), key=lambda c: c.key_position or 0)
            targets = [self._column(target, each) for each in _names(reference.expressions)] or keys
            fields = tuple(self._column(table, each).name for each in names)
            self.schema.links.append(Link(table.name, fields, target.name, tuple(each.name for each in targets)))


def _restrict(column: SchemaNode, node: Any) -> bool:
    """Give a column the bounds or the values that a CHECK allows it, if that is all that the CHECK says."""
    if isinstance(node, exp.In) or (isinstance(node, exp.EQ) and isinstance(node.expression, exp.Any)):
        array = node.find(exp.Array)  # PostgreSQL dumps IN as = ANY (ARRAY[...])
        items = [each.this if isinstance(each, exp.Cast) else each for each in (array or node).expressions]
        if column.type in NUMERIC_TYPES:
            values: list[Any] = [_number(each) for each in items]
        else:
            values = [each.name if each.is_string and column.type == "string" else None for each in items]
        if values and None not in values:
            column.enum = values
            return True
        return False
    if isinstance(node, exp.Between):
        bounds = {"minimum": _number(node.args["low"]), "maximum": _number(node.args["high"])}
    else:
        bounds = {_COMPARISONS[type(node)]: _number(node.expression)} if type(node) in _COMPARISONS else {}
    if not bounds or None in bounds.values() or column.type not in NUMERIC_TYPES:
        return False
    column.options |= bounds
    return True
