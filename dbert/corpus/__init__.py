"""Reads users' files as dialogues: sources -> formats -> records -> a layout, detected once -> extracted turns."""
