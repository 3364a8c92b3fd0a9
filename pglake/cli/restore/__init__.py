"""`pglake restore`: from a dump's bytes, to its script, to its statements, into the lake."""
