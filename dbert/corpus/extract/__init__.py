"""Extracts dialogues from records, by their layout. Nothing here guesses."""
