"""Extracts dialogues from records, given their layout. Nothing here guesses."""
