"""Evaluate the partitions that an orchestrator has just written, and nothing else of their table.

`model` says which rows those are, and `pieces` evaluates them. `on_server` and `in_value` record the run.
"""
