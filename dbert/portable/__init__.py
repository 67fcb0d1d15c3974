"""Writes the code that travels in a model's folder, so that it loads where dbert is not installed."""
