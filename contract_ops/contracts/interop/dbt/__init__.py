"""Turn a dbt project's artifacts into contracts. Nothing here imports or runs dbt.

`artifacts` reads the files into `nodes`, `manifest` links those, and `outputs` works out each table's columns. `draft`
writes a node as ODCS, with the rules that `data_tests` makes of its tests. `merge` lays that over the contract of an
earlier import, which `record` reads and edits, for `importer` and for the gate.
"""
