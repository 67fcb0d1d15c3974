"""Holds tests that only the rehearsal runs. They are not named test_*.py, so pytest collects them nowhere else."""
