"""Computes a model's scores on a held-out split."""
