"""The Iceberg REST catalog protocol: our server, and a client of others."""
