"""The well-known dialects of the field, each a small reader of its own."""
