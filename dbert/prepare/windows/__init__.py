"""Finds the rows that are overlapping windows of one dialogue, merges them, and groups them for a holdout."""
