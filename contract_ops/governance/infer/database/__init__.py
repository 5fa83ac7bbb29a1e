"""Infer contracts from a live database, one for each table.

`address` turns the URL into a server entry, and `sampling` reads a bounded part of a table. `table_draft` joins the
catalog's declarations with the guesses that are made for files too, and has `verification` try each on all the rows.
`foreign_keys` links the drafts, and `drafts` drives all this.
"""
