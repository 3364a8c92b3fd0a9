"""Pipelines, which pass on a source's new rows exactly once, and the rollups that they feed."""
