#!/usr/bin/env bash
# Trains on every GPU of this machine, or on the first $NUM_GPUS. The arguments go to the trainer.

if [[ $NUM_GPUS && $CUDA_VISIBLE_DEVICES ]]; then # with --num_gpus, DeepSpeed would take other GPUs than these
  CUDA_VISIBLE_DEVICES=$(cut --delimiter , --fields "1-$NUM_GPUS" <<<"$CUDA_VISIBLE_DEVICES") || exit 2
  unset NUM_GPUS
fi
exec deepspeed ${NUM_GPUS:+--num_gpus "$NUM_GPUS"} --master_port "${MASTER_PORT:-29500}" --module dbert.train "$@"
