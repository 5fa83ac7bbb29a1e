"""Read tables and views in SQL databases and warehouses.

`database.Database` is what is particular to one kind of server, and `registry` lists the kinds. `session` holds a
connection, `pool` the connections of one run, and `table` copies a table's rows. Only `registry` and `pool` may be
imported at start-up, as SQLAlchemy and the drivers are slow to import.
"""
