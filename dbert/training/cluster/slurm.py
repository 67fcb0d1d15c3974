"""Reads ranks and GPUs from Slurm's environment, and tells the batch script whether to requeue the job."""

import os
import subprocess
from pathlib import Path

from dbert.errors import UserError, is_first_rank, one_line

LOOPBACK = "127.0.0.1"


def adopt_srun_environment() -> None:
    """Sets RANK, WORLD_SIZE and the like from `srun`'s variables, unless a launcher has already set RANK."""
    environment = os.environ
    if "RANK" in environment or "SLURM_STEP_NUM_TASKS" not in environment:
        return
    environment["RANK"] = environment["SLURM_PROCID"]
    environment["WORLD_SIZE"] = environment["SLURM_STEP_NUM_TASKS"]
    environment["LOCAL_RANK"] = environment["SLURM_LOCALID"]
    environment["LOCAL_SIZE"] = environment["SLURM_STEP_TASKS_PER_NODE"].split(",")[0].split("(")[0]  # as in 8(x2),4
    # Jobs that share a node must not share a port. These lie below the range that Linux hands out by itself.
    environment.setdefault("MASTER_PORT", str(20_000 + int(environment["SLURM_JOB_ID"]) % 10_000))
    if "MASTER_ADDR" not in environment:
        environment["MASTER_ADDR"] = LOOPBACK if environment["SLURM_STEP_NUM_NODES"] == "1" else _first_node_hostname()


def holds_gpus() -> bool:
    """Returns whether Slurm has given this process GPUs. Older versions of Slurm list them, and give no count."""
    listed = os.environ.get("SLURM_STEP_GPUS") or os.environ.get("SLURM_JOB_GPUS")
    return bool(listed) or os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0"


def was_requeued() -> bool:
    return int(os.environ.get("SLURM_RESTART_COUNT", "0")) > 0


def ask_for_requeue(is_wanted: bool) -> None:
    """Tells the batch script, through a file, whether to requeue the job."""
    # An exit status would not do: a crash cannot choose its own, and `srun` reports the worst of all tasks.
    if is_first_rank() and (name := os.environ.get("DBERT_REQUEUE_FILE")) and Path(name).is_file():
        Path(name).write_text("requeue\n" if is_wanted else "")


def _first_node_hostname() -> str:
    command = ["scontrol", "show", "hostnames", os.environ["SLURM_STEP_NODELIST"]]
    try:
        return subprocess.check_output(command, text=True).split()[0]
    except (OSError, subprocess.CalledProcessError) as error:
        raise UserError(f"cannot ask Slurm for the first node ({one_line(error)}); set MASTER_ADDR to it") from error
