"""Turn a dbt project's artifacts into contracts. Nothing here imports or runs dbt.

`manifest` reads the artifacts, and `outputs` works out each table's columns. `draft` writes a node as ODCS, with the
rules that `data_tests` makes of its tests. `merge` lays that over the contract of an earlier import, for `importer`
and for the gate.
"""
