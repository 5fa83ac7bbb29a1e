"""Divide a batch into good rows and dead letters."""
