"""Reads users' files as dialogues: it opens each file, detects its layout, parses records and extracts their turns."""
