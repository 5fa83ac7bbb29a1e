"""Send queued alerts to Slack."""
