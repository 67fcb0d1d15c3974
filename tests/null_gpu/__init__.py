"""Rehearses the CUDA path on a GPU that computes nothing. docs/rehearsal.md describes it."""
