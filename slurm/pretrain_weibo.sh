#!/usr/bin/env bash
# Pretrains on one task a GPU, and requeues itself until the run is done. See docs/cluster.md.
#
#   sbatch [SLURM FLAGS] slurm/pretrain_weibo.sh --data URL --out URL [TRAINER FLAGS]
#   DBERT_DATA=URL DBERT_OUT=URL sbatch [SLURM FLAGS] slurm/pretrain_weibo.sh
#
# The recipe's batch is estimated to keep two H100s busy. For more, raise --batch: see Scaling in docs/performance.md.
#
#SBATCH --job-name=dbert
#SBATCH --nodes=1
#SBATCH --gpus-per-node=2
#SBATCH --mincpus=16
#SBATCH --mem=128G
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append

# ---- Your site: modules, the environment that puts dbert on PATH, and NCCL settings ----
# module load cuda
# source "$HOME/dbert/.venv/bin/activate"
# export NCCL_SOCKET_IFNAME=ib0 GLOO_SOCKET_IFNAME=ib0
# ---- End of your site ----

refuse() {
  echo "dbert: error: $1" >&2
  exit 2
}
[[ $# -gt 0 || ($DBERT_DATA && $DBERT_OUT) ]] || refuse "give --data URL --out URL, or set DBERT_DATA and DBERT_OUT"
[[ $SLURM_JOB_ID ]] || refuse "this is a batch script; submit it with sbatch"
command -v dbert >/dev/null || refuse "dbert is not on PATH; activate its environment, here or before sbatch"

# Not SLURM_GPUS_ON_NODE: an exclusive job holds all of a node's GPUs, and srun gets only those that were asked for.
gpus_a_node=${SLURM_GPUS_PER_NODE##*:} # as in a100:4
tasks_a_node=$((gpus_a_node > 0 ? gpus_a_node : ${SLURM_NTASKS_PER_NODE:-1}))
cpus_a_task=$((SLURM_CPUS_ON_NODE > tasks_a_node ? SLURM_CPUS_ON_NODE / tasks_a_node : 1))

# The trainer fills this file once it has saved a checkpoint, and empties it if a restart would be of no use.
DBERT_REQUEUE_FILE=$(mktemp) && export DBERT_REQUEUE_FILE

# There must be no trap: scancel's TERM has to end this script here, or it would revive a cancelled job.
srun --kill-on-bad-exit --ntasks=$((tasks_a_node * SLURM_JOB_NUM_NODES)) --ntasks-per-node="$tasks_a_node" \
  --cpus-per-task="$cpus_a_task" \
  dbert train --recipe weibo ${DBERT_DATA:+--data "$DBERT_DATA"} ${DBERT_OUT:+--out "$DBERT_OUT"} "$@"
status=$?

wish=$(<"$DBERT_REQUEUE_FILE")
rm -f "$DBERT_REQUEUE_FILE"
if [[ $status == 75 || ($wish && $status != 0 && $status != 2) ]]; then
  echo "The trainer exited with status $status before the run's end. Requeueing job $SLURM_JOB_ID." >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
