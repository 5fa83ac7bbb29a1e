"""Give the accepted rows' columns back the Arrow types in which they came, where DuckDB has only a wider one."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from contract_ops.engines.duckdb.relation import Relation
from contract_ops.engines.duckdb.stored_columns import StoredColumn
from contract_ops.sources.duckdb_types import leaves_of

# Arrow has other types for these than Parquet has, so only DuckDB writes them as they came.
_KINDS_FOR_DUCKDB = {"interval", "variant", "geometry"}


def find_arrow_types(relation: Relation, columns: Mapping[str, StoredColumn]) -> dict[str, Any]:
    """Return the Arrow type of each of these columns, if all the parts that have the column agree on one."""
    types_of_part = cache(lambda index: relation.source.parts[index].read_arrow_types())
    found = {}
    for name, column in columns.items():
        first, *others = (types_of_part(index).get(position) for index, position in column.positions.items())
        if first is not None and all(other == first for other in others) and suits_arrow(column.type):
            found[name] = first
    return found


def find_extension_types(rows: Any) -> dict[str, Any]:
    """Return the Arrow types of a DuckDB relation's JSON and UUID columns, which it gives to Arrow as plain text."""
    import pyarrow as pa

    extensions = {"JSON": pa.json_(), "UUID": pa.uuid()}
    columns = zip(rows.columns, map(str, rows.types), strict=True)
    return {name: extensions[type_name] for name, type_name in columns if type_name in extensions}


def suits_arrow(duckdb_type: Any) -> bool:
    """Return whether a type stays what it is on its way through Arrow to Parquet."""
    return not any(leaf.id in _KINDS_FOR_DUCKDB for leaf in leaves_of(duckdb_type))


def restore_types(batch: Any, arrow_types: Mapping[str, Any]) -> Any:
    """Return a batch that DuckDB gave, with the named columns in these Arrow types."""
    import pyarrow as pa

    from contract_ops.sources.arrow_types import restore_type

    names = batch.schema.names
    arrays = [
        restore_type(array, arrow_types.get(name, array.type)) for name, array in zip(names, batch.columns, strict=True)
    ]
    return pa.record_batch(arrays, names)
