"""Runs the optimizer step. No other package imports DeepSpeed."""
