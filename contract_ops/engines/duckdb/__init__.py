"""Turn rules into SQL, and SQL into measurements."""
