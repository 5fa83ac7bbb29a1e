"""The CI gate: decide whether a change to a contract may be merged.

`versions` loads the old and the new contracts, `compare` lists their differences, `policy` decides which of those
block the merge, and `render` shows the result.
"""
