"""Measure files on a Spark cluster: the same engine in each task, and the counts merged."""
