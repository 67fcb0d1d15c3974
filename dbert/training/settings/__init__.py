"""Resolves flags and recipes into one plan."""
