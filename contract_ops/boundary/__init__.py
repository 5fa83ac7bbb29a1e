"""Keep bad rows out: split a batch or a Kafka topic into accepted rows and dead letters, and replay the letters."""
