"""Everything that is specific to Slack: its markup, its client, and the sender that drains the outbox."""
