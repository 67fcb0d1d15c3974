#!/usr/bin/env bash
# Pretrains on one task a GPU, and requeues itself until the run is done. See docs/cluster.md.
#
#   sbatch [SLURM FLAGS] slurm/pretrain_weibo.sh --data URL --out URL [TRAINER FLAGS]
#   DBERT_DATA=URL DBERT_OUT=URL sbatch [SLURM FLAGS] slurm/pretrain_weibo.sh
#
# Change the GPUs with --nodes and --gpus-per-node: sbatch may refuse --gres or --gpus beside the lines below.
# A rank needs three CPUs, for its main thread, NCCL and the loader, so --mincpus serves up to eight GPUs.
# There must be no --cpus-per-gpu here: nodes without GPUs could not take the job, even with --gpus-per-node 0.
#
#SBATCH --job-name=dbert
#SBATCH --nodes=2
#SBATCH --gpus-per-node=4
#SBATCH --mincpus=24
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
[[ $SLURM_GPUS_ON_NODE || ! $SLURM_JOB_GPUS ]] || refuse "this Slurm is too old to set SLURM_GPUS_ON_NODE"

# srun would take these as its own request. They bind GPUs to tasks, which breaks NCCL, or are stale after --gres.
unset "${!SLURM_GPUS_PER_@}" SLURM_{CPUS,NTASKS}_PER_GPU SLURM_{GPU,TRES}_BIND SLURM_{CPUS,TRES}_PER_TASK

# A step that names no GPUs gets those that were asked for, by whichever flag. An exclusive job holds more.
shares=$(srun --gpu-bind=none sh -c 'echo "${SLURM_GPUS_ON_NODE:-0} $SLURM_CPUS_ON_NODE"') || exit
read -r gpus cpus < <(sort -k1,1n -k2,2n <<<"$shares")
grep -qv "^$gpus " <<<"$shares" && refuse "the nodes got unequal numbers of GPUs; ask with --gpus-per-node alone"
((SLURM_GPUS_ON_NODE > gpus)) && echo "Using $gpus of $SLURM_GPUS_ON_NODE GPUs a node; raise --gpus-per-node for more."
((gpus > 0)) || export DS_ACCELERATOR=cpu # as asked, though the node or an exclusive job may have GPUs
tasks_a_node=$((gpus > 0 ? gpus : ${SLURM_NTASKS_PER_NODE:-1}))
cpus_a_task=$((cpus > tasks_a_node ? cpus / tasks_a_node : 1))
((cpus < 3 * gpus)) && echo "dbert: warning: a node has $cpus CPUs for $gpus GPUs; submit with --cpus-per-gpu 6" >&2

# The trainer fills this file once it has saved a checkpoint, and empties it if a restart would be of no use.
DBERT_REQUEUE_FILE=$(mktemp) && export DBERT_REQUEUE_FILE

# No --gpu-bind=none here: Slurm 22.05 then drops CUDA_VISIBLE_DEVICES, and ranks could take another job's GPUs.
# There must be no trap: scancel's TERM has to end this script here, or it would revive a cancelled job.
srun --kill-on-bad-exit --ntasks=$((tasks_a_node * SLURM_JOB_NUM_NODES)) --ntasks-per-node="$tasks_a_node" \
  --gpus-per-node="$gpus" --cpus-per-task="$cpus_a_task" --cpu-bind=none \
  dbert train --recipe weibo ${DBERT_DATA:+--data "$DBERT_DATA"} ${DBERT_OUT:+--out "$DBERT_OUT"} "$@"
status=$?

wish=$(<"$DBERT_REQUEUE_FILE")
rm -f "$DBERT_REQUEUE_FILE"
if [[ $status == 75 || ($wish && $status != 0 && $status != 2) ]]; then
  echo "The trainer exited with status $status before the run's end. Requeueing job $SLURM_JOB_ID." >&2
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
