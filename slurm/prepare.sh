#!/usr/bin/env bash
# Prepares data as a CPU job. The arguments go to `dbert prepare`:
#
#   sbatch slurm/prepare.sh weibo.txt.gz --tokenizer bert-base-chinese --holdout 2000 --out URL
#
#SBATCH --job-name=dbert-prepare
#SBATCH --cpus-per-task=8
#SBATCH --mem=16G
#SBATCH --time=4:00:00

exec dbert prepare "$@"
