"""Delta tables in Iceberg's terms: a schema with field ids, data files and deletion vectors.

Uses `metadata` and the layers below it.
"""
