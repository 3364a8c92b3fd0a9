"""Keeping Iceberg tables in step with heap tables: syncs of other databases, twins and tiering."""
