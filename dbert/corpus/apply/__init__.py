"""Reads records by a layout. Nothing here guesses."""
