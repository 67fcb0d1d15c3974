"""What runs the tasks of a stage: this process, a pool of processes, or Dask on Slurm's nodes."""
