"""Users' files to dialogues."""
