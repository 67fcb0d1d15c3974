#!/usr/bin/env bash
# Trains under torchrun, on every GPU or on the first $NUM_GPUS. The arguments go to the trainer.
# For several machines, run it on each, with NNODES, its own NODE_RANK, and the first machine as MASTER_ADDR.

exec torchrun --nnodes "${NNODES:-1}" --node-rank "${NODE_RANK:-0}" --nproc-per-node "${NUM_GPUS:-auto}" \
  --master-addr "${MASTER_ADDR:-127.0.0.1}" --master-port "${MASTER_PORT:-29500}" --module dbert.train "$@"
