"""Turn failing results into incidents, decide who is notified, and deliver the messages."""
