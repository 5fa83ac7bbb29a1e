"""Producers' own schemas: Avro, JSON Schema, Protobuf and SQL DDL, in files or in a registry."""
