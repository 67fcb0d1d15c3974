"""Trains a grid of variants, learning rates and seeds, and reports their scores."""
