"""Strings in; replies, scores and vectors out."""
