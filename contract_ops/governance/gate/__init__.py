"""Judge a change of contract before it is merged."""
