"""Read SQL DDL: a script, a dump or a folder of migrations, as the tables that it leaves behind.

`migrations` orders the files. `script` splits each as the database's own client would, and `blocks` and `dynamic`
find the statements inside procedural code and strings. `reader` applies those about tables to a `catalog`, which
`to_schema` turns into objects. `pairing` finds a contract's tables among them.

sqlglot parses only types and CHECK conditions. It refuses, or takes for an opaque command, a whole statement over
one storage option that it does not know, and real dumps are full of those.
"""
