"""Metadata, commits and catalogs of others, none of which is trusted."""
