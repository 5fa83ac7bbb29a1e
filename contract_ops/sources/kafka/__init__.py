"""Kafka: reach a cluster, turn its messages into records, and read a topic as a table."""
