"""Takes strings, and gives replies, scores and vectors."""
