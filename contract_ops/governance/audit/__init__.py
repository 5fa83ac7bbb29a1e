"""Weigh a contract's promises against what is delivered and what is used."""
