"""Writes a data set."""
