"""Reads a data set: its splits, shards and sample order."""
