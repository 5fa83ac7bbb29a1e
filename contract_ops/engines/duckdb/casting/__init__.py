"""Build the SQL that casts stored values to their declared types."""
