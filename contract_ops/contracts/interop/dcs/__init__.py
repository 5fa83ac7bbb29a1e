"""Convert a contract in the Data Contract Specification (datacontract.com, 0.9 to 1.2) to ODCS.

`convert` is the entry point. Each other module converts one part, which it reads through a `section.Section`.
"""
