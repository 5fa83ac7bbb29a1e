"""Convert Arrow arrays to types that DuckDB reads, and back, without changing a value."""

from __future__ import annotations

from typing import Any
from uuid import UUID

import pyarrow as pa

from contract_ops.sources.duckdb_types import MAX_DECIMAL_DIGITS, replace_leaves, wide_number_type


def readable_type(arrow_type: Any) -> Any:
    """Return an Arrow type that DuckDB reads, and that holds this one's values. A wide decimal becomes text."""
    if all(_readable_leaf(leaf) == leaf for leaf in arrow_leaves(arrow_type)):
        return arrow_type
    if pa.types.is_struct(arrow_type):
        return pa.struct([(member.name, readable_type(member.type)) for member in arrow_type])
    if pa.types.is_map(arrow_type):
        return pa.map_(readable_type(arrow_type.key_type), readable_type(arrow_type.item_type))
    if (inner := _encoded_type(arrow_type)) is not None:
        return readable_type(inner)
    return pa.large_list(readable_type(arrow_type.value_type)) if arrow_type.num_fields else _readable_leaf(arrow_type)


def with_wide_numbers(duckdb_type: Any, arrow_type: Any) -> Any:
    """Return a column's DuckDB type, with `wide_number_type` wherever its original Arrow type has a wide decimal."""
    return replace_leaves(
        duckdb_type, [wide_number_type() if _is_wide(leaf) else None for leaf in arrow_leaves(arrow_type)]
    )


def arrow_leaves(arrow_type: Any) -> list[Any]:
    """Return the scalar types within an Arrow type, depth first. A union counts as one."""
    if (inner := _encoded_type(arrow_type)) is not None:
        return arrow_leaves(inner)
    if pa.types.is_union(arrow_type) or not pa.types.is_nested(arrow_type):
        return [arrow_type]
    return [leaf for index in range(arrow_type.num_fields) for leaf in arrow_leaves(arrow_type.field(index).type)]


def restore_type(array: Any, target: Any) -> Any:
    """Return an array that DuckDB gave, in the Arrow type in which its values first came.

    An ordered dictionary is left as its plain values, as the order is no longer known.
    """
    if array.type == target:
        return array
    if pa.types.is_null(target):
        return pa.nulls(len(array))
    if isinstance(target, pa.BaseExtensionType):
        if target == pa.uuid():
            array = pa.array([text and UUID(text).bytes for text in array.to_pylist()], target.storage_type)
        return pa.ExtensionArray.from_storage(target, restore_type(array, target.storage_type))
    if pa.types.is_dictionary(target):
        values = restore_type(array, target.value_type)
        return values if target.ordered else values.dictionary_encode().cast(pa.dictionary(pa.int32(), values.type))
    return _restore_nested(array, target) if pa.types.is_nested(target) else array.cast(target)


def _restore_nested(array: Any, target: Any) -> Any:
    """Return a struct, a map or any sort of list with the type of each member restored."""
    nulls = array.is_null()
    if pa.types.is_struct(target):
        members = [restore_type(array.field(index), member.type) for index, member in enumerate(target)]
        fields = [member.with_type(values.type) for member, values in zip(target, members, strict=True)]
        return pa.StructArray.from_arrays(members, fields=fields, mask=nulls)
    if pa.types.is_map(target):
        keys, items = restore_type(array.keys, target.key_type), restore_type(array.items, target.item_type)
        return pa.MapArray.from_arrays(array.offsets, keys, items, mask=nulls)
    items = restore_type(array.values, target.value_type)
    if pa.types.is_list_view(target) or pa.types.is_large_list_view(target):
        view = pa.ListViewArray if pa.types.is_list_view(target) else pa.LargeListViewArray
        return view.from_arrays(array.offsets[:-1], array.value_lengths().fill_null(0), items, mask=nulls)
    lists = pa.ListArray.from_arrays(array.offsets, items, mask=nulls)
    if pa.types.is_fixed_size_list(target):
        return lists.cast(pa.list_(items.type, target.list_size))
    return lists.cast(pa.large_list(items.type)) if pa.types.is_large_list(target) else lists


def _encoded_type(arrow_type: Any) -> Any:
    """Return the type that an extension, a dictionary or a run-end encoding holds, or None for any other type."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return arrow_type.storage_type
    is_encoding = pa.types.is_dictionary(arrow_type) or pa.types.is_run_end_encoded(arrow_type)
    return arrow_type.value_type if is_encoding else None


def _readable_leaf(leaf: Any) -> Any:
    """Return a type that DuckDB reads for a scalar type. It has no 16-bit floats and no 256-bit decimals."""
    if _is_wide(leaf):
        return pa.string()
    if pa.types.is_decimal256(leaf):
        return pa.decimal128(leaf.precision, leaf.scale)
    return pa.float32() if pa.types.is_float16(leaf) else leaf


def _is_wide(leaf: Any) -> bool:
    """Return whether a type is a decimal whose precision or scale DuckDB does not allow."""
    return bool(pa.types.is_decimal(leaf) and not 0 <= leaf.scale <= leaf.precision <= MAX_DECIMAL_DIGITS)
