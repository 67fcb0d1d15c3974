#!/usr/bin/env bash
# Runs a study as an array. Each task takes runs until none is left, so the array may have any size. Submit it from the
# top of a clone; the arguments go to `python -m benchmarks.study`. See docs/results.md.
#
#   sbatch [SLURM FLAGS] slurm/study.sh --data URL --out SHARED_FOLDER [--grid NAME|FILE] [TRAINER FLAGS]
#
#SBATCH --job-name=dbert-study
#SBATCH --array=1-8
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=4
#SBATCH --mem=32G
#SBATCH --time=12:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

exec python -m benchmarks.study "$@"
