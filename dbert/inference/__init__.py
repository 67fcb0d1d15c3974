"""Strings in, replies out."""
