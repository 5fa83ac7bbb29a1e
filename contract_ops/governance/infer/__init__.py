"""Infer a draft contract from observed data.

`columns` finds the types, `date_formats` how dates are written, `cadence` the time column and the window, `keys` the
primary key, `segments` the fields that divide the rows, and `rules` and `bounds` each field's constraints. `draft` puts
them together, with the evidence for each guess as a comment. `database` does that for each table of a live database.

A rule is an error only if breaking it means a fault. One that growth or a new season could break is a warning.
"""
