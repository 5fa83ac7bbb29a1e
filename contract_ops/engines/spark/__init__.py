"""The Spark engine: run the DuckDB engine on some of a table's files in each task, and merge the counts.

Start at `driver`, which divides the files into splits and runs two rounds of `tasks` through `jobs`. The first round
surveys each split's columns and row counts, and the second measures the rules. Keys have to be compared across splits,
so they go through Spark's shuffle. `merging` puts the rest together, and `session` reaches the cluster.
"""
