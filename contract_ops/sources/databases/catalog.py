"""Read what a database's catalog declares about its tables: their names, keys and comments."""

from __future__ import annotations

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from contract_ops.common import sql
from contract_ops.sources.databases.session import AlchemySession, Session

# Tables, partitioned tables, views, materialized views and foreign tables. A partition is read through its parent.
_POSTGRES_TABLES_SQL = """SELECT relname::text FROM pg_catalog.pg_class
    JOIN pg_catalog.pg_namespace ON pg_namespace.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition AND nspname = {schema}"""
_POSTGRES_NAMES_SQL = """(SELECT json_agg(attname ORDER BY position)
    FROM unnest({numbers}) WITH ORDINALITY AS listed(number, position)
    JOIN pg_catalog.pg_attribute ON attrelid = {table} AND attnum = number)"""
# The fields of a `CatalogEntry`, as JSON. An index on an expression or on some of the rows makes no column unique.
_POSTGRES_ENTRY_SQL = f"""SELECT json_build_object(
    'comment', obj_description(t.oid, 'pg_class'),
    'columns', (SELECT json_agg(json_build_array(attname, format_type(atttypid, atttypmod), attnotnull,
            col_description(t.oid, attnum),
            ARRAY(SELECT enumlabel FROM pg_catalog.pg_enum WHERE enumtypid = atttypid ORDER BY enumsortorder)))
        FROM pg_catalog.pg_attribute WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped),
    'keys', (SELECT json_agg(json_build_array(indisprimary,
            {_POSTGRES_NAMES_SQL.format(numbers="(indkey::int2[])[0:indnkeyatts - 1]", table="t.oid")})
            ORDER BY indexrelid)
        FROM pg_catalog.pg_index
        WHERE indrelid = t.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL),
    'foreign_keys', (SELECT json_agg(json_build_array(
            {_POSTGRES_NAMES_SQL.format(numbers="conkey", table="t.oid")}, parent.relname,
            {_POSTGRES_NAMES_SQL.format(numbers="confkey", table="confrelid")},
            CASE WHEN parent.relnamespace <> t.relnamespace THEN parent.relnamespace::regnamespace::text END,
            convalidated) ORDER BY conname)
        FROM pg_catalog.pg_constraint JOIN pg_catalog.pg_class AS parent ON parent.oid = confrelid
        WHERE conrelid = t.oid AND contype = 'f' AND NOT parent.relispartition),
    'has_children', relhassubclass AND relkind = 'r')::text
    FROM pg_catalog.pg_class AS t WHERE t.oid = {{table}}::regclass"""
# The tables in which a virtual table, such as a full-text index, keeps its own data. SQLite lists them since 3.37.
_SQLITE_SHADOWS_SQL = "SELECT name FROM pragma_table_list WHERE type = 'shadow'"
_WAREHOUSE_DIALECTS = ("snowflake", "bigquery", "databricks", "trino", "redshift")  # which do not enforce their keys


@dataclass(frozen=True)
class CatalogColumn:
    """What a catalog declares about a column."""

    name: str
    type: str
    is_required: bool
    comment: str | None
    labels: Sequence[str] = ()  # of an enum


@dataclass(frozen=True)
class CatalogForeignKey:
    """A declared foreign key."""

    columns: Sequence[str]
    parent: str
    parent_columns: Sequence[str]
    other_schema: str | None  # the parent's, unless it is the child's
    is_enforced: bool


@dataclass(frozen=True)
class CatalogEntry:
    """What a catalog declares about a table or a view. The case of its names may differ from the stored one."""

    comment: str | None = None
    columns: Sequence[CatalogColumn] = ()
    primary_key: Sequence[str] = ()
    unique_keys: Sequence[Sequence[str]] = ()
    foreign_keys: Sequence[CatalogForeignKey] = ()
    enforces_keys: bool = False


def list_tables(session: Session) -> list[str]:
    """Return the names of the tables and views in a session's schema, in order. Raises the driver's errors."""
    schema = session.database.schema
    if not isinstance(session, AlchemySession):
        return sorted(name for (name,) in session.stream_rows(_POSTGRES_TABLES_SQL.format(schema=sql.literal(schema))))
    from sqlalchemy import inspect

    inspector = inspect(session.connection)
    names = {*inspector.get_table_names(schema), *_ask(inspector.get_view_names, schema, default=())}
    names.update(_ask(inspector.get_materialized_view_names, schema, default=()))
    if session.connection.dialect.name == "sqlite":
        names.difference_update(name for (name,) in _ask(list, session.stream_rows(_SQLITE_SHADOWS_SQL), default=()))
    is_qualified = session.connection.dialect.name == "bigquery"
    return sorted({name.rpartition(".")[2] if is_qualified else name for name in names})


def read_entry(session: Session, name: str, relation: str) -> CatalogEntry:
    """Return what the catalog declares about a table, whose name as SQL is `relation`. Raises the driver's errors."""
    if isinstance(session, AlchemySession):
        return _reflect_entry(session, name)
    ((text,),) = session.stream_rows(_POSTGRES_ENTRY_SQL.format(table=sql.literal(relation)))
    found = json.loads(text)
    keys = found["keys"] or ()
    return CatalogEntry(
        found["comment"],
        [CatalogColumn(*column) for column in found["columns"] or ()],
        next((columns for is_primary, columns in keys if is_primary), ()),
        [columns for is_primary, columns in keys if not is_primary],
        [CatalogForeignKey(*key) for key in found["foreign_keys"] or ()],
        enforces_keys=not found["has_children"],  # whose rows are read with the table's, but outside its keys
    )


def _reflect_entry(session: AlchemySession, name: str) -> CatalogEntry:
    """Return a table's entry from SQLAlchemy's inspector, without what its dialect cannot tell."""
    from sqlalchemy import inspect

    inspector, schema, dialect = inspect(session.connection), session.database.schema, session.connection.dialect.name
    options = {"include_auto_indexes": True} if dialect == "sqlite" else {}
    indexes = _ask(lambda: inspector.get_indexes(name, schema, **options), default=())
    unique = [index for index in indexes if _makes_unique(index)]
    if dialect != "sqlite":  # where each constraint has an index, and its own text is not read reliably
        unique += _ask(inspector.get_unique_constraints, name, schema, default=())
    return CatalogEntry(
        _ask(inspector.get_table_comment, name, schema, default={}).get("text"),
        [
            CatalogColumn(
                found["name"],
                _ask(str, found["type"], default=""),
                not found["nullable"],
                found.get("comment"),
                getattr(found["type"], "enums", ()),
            )
            for found in _ask(inspector.get_columns, name, schema, default=())
        ],
        _ask(inspector.get_pk_constraint, name, schema, default={}).get("constrained_columns") or (),
        [key["column_names"] for key in unique],
        [
            _reflect_foreign_key(inspector, key, schema)
            for key in _ask(inspector.get_foreign_keys, name, schema, default=())
        ],
        enforces_keys=dialect not in _WAREHOUSE_DIALECTS,
    )


def _reflect_foreign_key(inspector: Any, key: Mapping[str, Any], schema: str | None) -> CatalogForeignKey:
    """Return a foreign key as the inspector gave it. One that names no columns of its parent means the primary key."""
    parent, parent_schema = key["referred_table"], key["referred_schema"]
    is_same_schema = parent_schema is None or parent_schema.lower() == (schema or "").lower()
    return CatalogForeignKey(
        key["constrained_columns"],
        parent,
        key["referred_columns"] or _find_primary_key(inspector, parent, schema),
        other_schema=None if is_same_schema else parent_schema,
        is_enforced=inspector.dialect.name not in (*_WAREHOUSE_DIALECTS, "sqlite"),
    )


def _find_primary_key(inspector: Any, table: str, schema: str | None) -> Sequence[str]:
    """Return the primary key of a table whose name may be in another case, as in a foreign key of SQLite's."""
    names = _ask(inspector.get_table_names, schema, default=())
    stored_name = next((name for name in names if name.casefold() == table.casefold()), table)
    return _ask(inspector.get_pk_constraint, stored_name, schema, default={}).get("constrained_columns") or ()


def _makes_unique(index: Mapping[str, Any]) -> bool:
    """Return whether a reflected index is unique, on plain columns, and over all rows."""
    options = index.get("dialect_options", {})
    is_partial = any(option.endswith("_where") and value is not None for option, value in options.items())
    return bool(index["unique"]) and all(index["column_names"]) and not is_partial


def _ask(method: Callable[..., Any], *arguments: Any, default: Any) -> Any:
    """Return an inspector's answer, or a default if its dialect lacks the method, or fails in it, as on views."""
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return method(*arguments) or default
    return default
