"""Ranks, Slurm, signals, devices and their failures."""
