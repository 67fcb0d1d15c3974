"""Collates packs into a packed batch, where data meets model. `shapes.py` owns the batch's shapes."""
