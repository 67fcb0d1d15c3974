"""Writes, lists, reads and consolidates checkpoints, and keeps a run's attempts and events."""
