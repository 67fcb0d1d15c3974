"""Handles ranks, Slurm, signals, devices and their failures."""
