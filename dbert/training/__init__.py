"""A run: read `run.py`, and then `loop.py`."""
