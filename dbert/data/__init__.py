"""Dialogues to packs to shards; the sample order; batches."""
