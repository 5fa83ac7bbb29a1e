"""Errors, settings, formatting, SQL quoting and temporary files, for every layer."""
