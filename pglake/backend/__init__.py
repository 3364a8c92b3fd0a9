"""Runs in PL/Python, on the standard library alone: DDL, catalog rows, commit, maintenance."""
