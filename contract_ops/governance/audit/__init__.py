"""Audit a contract: compare its rules and SLAs with what is delivered and what is used, and recommend changes."""
