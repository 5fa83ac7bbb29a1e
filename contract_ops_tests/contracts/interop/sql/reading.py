"""Short ways to say what a script leaves behind."""

from contract_ops.contracts.interop.odcs import to_contract
from contract_ops.contracts.interop.readers import read_schema
from contract_ops_tests.building import text


def describe_column(column):
    """Such as `id int! pk`, where `!` is NOT NULL."""
    words = [column.name, (column.physical or column.type or "any") + "!" * bool(column.required)]
    words += ["pk"] * bool(column.key_position) + ["unique"] * column.unique
    words += ["|".join(map(str, column.enum))] if column.enum else []
    return " ".join([*words, *(f"{option}={bound}" for option, bound in column.options.items())])


def describe(schema):
    """Each table's columns, and under `->` the foreign keys."""
    to_contract(schema)
    tables = {node.name: ", ".join(map(describe_column, node.members)) for node in schema.objects}
    keys = [
        f"{key.table}({','.join(key.columns)}) {key.target_table}({','.join(key.target_columns)})"
        for key in schema.foreign_keys
    ]
    return tables | ({"->": "; ".join(keys)} if keys else {})


def read(script, dialect="postgres", encoding="utf-8"):
    return read_schema(text("t.sql", script, encoding), dialect)


def unread(schema):
    """The messages on statements that touch a table, and were not understood."""
    return [message for name in schema.sql_names if name.node for message in name.unread]
