"""Infer a draft contract from observed data.

`columns` finds the types, `cadence` the time column and the window, `keys` the primary key, and `rules` each field's
constraints. `draft` puts them together, with the evidence for each guess as a comment.
"""
