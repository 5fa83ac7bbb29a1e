"""Render results and contract health: for terminals, Dagster's Markdown, HTML, CI systems and OpenMetrics."""
