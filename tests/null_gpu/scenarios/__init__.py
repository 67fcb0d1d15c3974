"""Tests that only the rehearsal runs. They are not named test_*.py, so that pytest collects them nowhere else."""
