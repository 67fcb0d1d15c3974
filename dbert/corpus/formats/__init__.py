"""Parses files into records. Nothing here knows what a record means."""
