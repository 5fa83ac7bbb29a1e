"""Build the SQL that casts stored values to their declared types.

`columns` is the entry point. It turns each `RawValue` of a source into a typed `Cell` (both are in `expressions`), with
`numbers`, `datetimes` and `booleans` for the scalar types. `native_types` says which stored types can hold which
fields, and `format_detection` works out how a file writes its numbers and dates.
"""
