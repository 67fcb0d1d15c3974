"""The checkpoint format: write, list, read, consolidate."""
