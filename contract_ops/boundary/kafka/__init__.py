"""Relay a topic through a contract: good messages to one topic, and the others to a dead-letter topic."""
