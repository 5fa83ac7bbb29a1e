"""Find and read Parquet, CSV, JSON, Avro and Excel files."""
