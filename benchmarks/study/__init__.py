"""A grid of variants, learning rates and seeds: train each, and report."""
