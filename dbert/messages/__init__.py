"""Reads chat messages: what a message says, and which roles speak. Corpora and inference share these rules."""
