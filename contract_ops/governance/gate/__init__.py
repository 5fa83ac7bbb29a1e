"""The CI gate: decide whether a change to a contract may be merged.

`versions` loads the old and the new contracts, `compare` lists their differences, `references` finds the foreign keys
of other contracts that they break, `policy` decides which changes block the merge, and `render` shows the result.
Where the new side is a dbt project, `dbt` finds the changes.
"""
