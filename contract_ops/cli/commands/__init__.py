"""The commands of `contract-ops`, one module for each group."""
