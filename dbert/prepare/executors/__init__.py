"""Runs the tasks of a stage in this process, in a pool of processes, or with Dask on Slurm's nodes."""
