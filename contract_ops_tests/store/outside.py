"""A store, as another program sees it."""

import duckdb


def stored(store, statement):
    if "://" not in store:
        with duckdb.connect(store) as connection:
            return connection.execute(statement).fetchall()
    import psycopg

    with psycopg.connect(store, options="-c search_path=contract_ops -c extra_float_digits=3") as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []
