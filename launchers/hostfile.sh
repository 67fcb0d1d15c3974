#!/usr/bin/env bash
# Trains on the machines of a DeepSpeed hostfile, which has lines such as `node1 slots=8`:
#
#   launchers/hostfile.sh HOSTFILE [TRAINER FLAGS]
#
# It needs pdsh here, ssh without a password to each machine, and this folder and Python at the same paths on all.

if [[ ! -f $1 ]]; then # DeepSpeed would go on, with this machine alone
  echo "dbert: error: the first argument must be a hostfile, and '$1' is not a file" >&2
  exit 2
fi
exec deepspeed --hostfile "$1" ${MASTER_ADDR:+--master_addr "$MASTER_ADDR"} --master_port "${MASTER_PORT:-29500}" \
  --module dbert.train "${@:2}"
