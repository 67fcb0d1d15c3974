"""What reaches a terminal or a log: no control character, and no credential."""
