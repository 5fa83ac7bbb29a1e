"""Let a database count, hash and compare its own rows, so that a run fetches only those that can change a result.

The server never evaluates a rule. `time_steps` has it summarise each step of time, `keys` has it propose the rows that
may be duplicates or orphans, and `freshness` has it find the newest time. `partial_read` decides from these which rows
stay on the server, and `reads` connects that to the engine. Wherever the server's answer cannot be shown to be the
engine's, the columns in question are fetched for every row.
"""
