"""Run a contract's SQL rules on its server, in that server's dialect.

`dialects` says which dialect a server's rules are in, and `tokens` reads its text. `inspection` refuses all but one
SELECT over the contract's objects that calls only the `functions` that are listed, `answers` tells whether its answer
may be private, and `measure` sends it. `silent_errors` finds the answers that are wrong although the server gives no
error. `portability` tells whether DuckDB would read the same text alike.

Only `dialects` and `tokens` may be imported at start-up, as sqlglot is slow to import.
"""
