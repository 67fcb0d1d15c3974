#!/usr/bin/env bash
# Prepares data as a CPU job. The arguments go to `dbert prepare`. See docs/cluster.md.
#
#   sbatch slurm/prepare.sh weibo.txt.gz --tokenizer bert-base-chinese --holdout 2000 --out URL
#   sbatch --nodes 8 --exclusive --mem 0 slurm/prepare.sh reddit/ --out URL --scratch SHARED_FOLDER
#
# CPUs and memory are those of each node. More than one node needs dbert's `cluster` extra.
#
#SBATCH --job-name=dbert-prepare
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

((SLURM_JOB_NUM_NODES > 1)) && set -- --slurm_nodes "$SLURM_JOB_NUM_NODES" "$@"
exec dbert prepare "$@"
