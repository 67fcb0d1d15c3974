"""Drops what the user asks to have dropped: test data, duplicates, and the usual noise of dialogue corpora."""
