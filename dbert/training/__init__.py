"""Trains a run. Read `run.py` first, and then `loop.py`."""
