"""Read Delta Lake and Iceberg tables."""
