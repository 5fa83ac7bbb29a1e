"""Errors, settings, formatting, SQL quoting, temporary files and worker processes, for every layer."""
