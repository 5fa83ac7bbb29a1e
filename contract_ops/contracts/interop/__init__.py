"""Convert between contracts and producers' own schemas: Avro, JSON Schema, Protobuf and SQL DDL.

`readers` reads a file or a registry's subject into the format-neutral `model`. From there, `odcs` turns it into a
new contract, and `merge` lays it over an existing one for the gate. `export` goes the other way. `dbt` and `dcs`
write ODCS themselves, from a dbt project and from the Data Contract Specification.
"""
