"""Read Parquet, CSV, JSON, Avro and Excel files."""
