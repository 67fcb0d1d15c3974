"""Rehearses the CUDA path on a GPU that computes nothing. docs/development.md describes it."""
