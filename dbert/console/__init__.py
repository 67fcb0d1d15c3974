"""Keeps control characters and credentials out of terminals and logs."""
