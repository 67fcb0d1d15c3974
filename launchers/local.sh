#!/usr/bin/env bash
# Trains on every GPU of this machine, or on the first $NUM_GPUS. The arguments go to the trainer.

exec deepspeed ${NUM_GPUS:+--num_gpus "$NUM_GPUS"} --master_port "${MASTER_PORT:-29500}" --module dbert.train "$@"
