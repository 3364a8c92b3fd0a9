"""Compaction, the deletion of files, and whose files they are after a copy or a loss."""
