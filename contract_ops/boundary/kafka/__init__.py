"""Relay a Kafka topic through a contract: accepted messages to one topic, and the others to a dead-letter topic."""
