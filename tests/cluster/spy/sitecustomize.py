"""On PYTHONPATH, it watches every process for the rename that ends a task of `prepare`, and interferes as asked."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

NOTES = Path(os.environ["SPY_NOTES"])


def before_a_task_ends(event, arguments):
    if event != "os.rename" or not (Path(arguments[0]) / "result.json").exists():
        return
    task, node = "/".join(Path(arguments[1]).parts[-2:]), os.environ["SLURMD_NODENAME"]
    if "SLURM_STEP_ID" in os.environ:  # or the first node to start could do all of so little work
        (NOTES / f"{node}.node").touch()
        while len(list(NOTES.glob("*.node"))) < 2:
            time.sleep(0.05)
    if task == os.environ.get("SPY_KILLS"):
        with suppress(FileExistsError):
            (NOTES / "killed").touch(exist_ok=False)
            os.kill(os.getpid(), signal.SIGKILL)
    if task == os.environ.get("SPY_HOLDS"):
        (NOTES / "held").touch()
        time.sleep(600)
    with (NOTES / f"job-{os.environ['SLURM_JOB_ID']}").open("a") as ended:
        print(node, task, file=ended)


sys.addaudithook(before_a_task_ends)
