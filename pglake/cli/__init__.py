"""The `pglake` command."""
