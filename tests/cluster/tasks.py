"""Tasks for the tests of executors, in a module that workers import quickly.

As a script, it coordinates: SCENE FOLDER SETTING=N...
"""

import gc
import os
import signal
import sys
import time
from functools import partial
from pathlib import Path

from dbert.errors import UserError, reporting_to_user
from dbert.prepare.executors.choice import started_executor
from dbert.prepare.settings import ExecutorSettings


def slept(seconds):
    time.sleep(seconds)
    return seconds


def refuse_the_first_two(folder, number):
    """The second fails before the first."""
    (folder / str(number)).touch()
    time.sleep({0: 0.3, 1: 0}.get(number, 0.05))
    if number < 2:
        raise UserError(f"task {number} is refused")


def conditions(_):
    return os.environ["TOKENIZERS_PARALLELISM"], gc.get_threshold()[0], "torch" in sys.modules


def hang(folder, _):
    (folder / f"{os.getpid()}.pid").touch()
    time.sleep(600)


def meet(folder, count, _):
    """Ends once so many workers are at it."""
    (folder / f"{os.getpid()}.pid").touch()
    while len(list(folder.glob("*.pid"))) < count:
        time.sleep(0.05)
    return os.environ["SLURMD_NODENAME"]


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def endless(executor, folder):
    (folder / "coordinator").write_text(str(os.getpid()))
    list(executor.map(partial(hang, folder), range(100)))


def hasty(executor, _):
    next(executor.map(bytes, [30_000_000] * 100))


def deadly(executor, _):
    list(executor.map(die, [0]))


def stages(executor, folder):
    print("nodes", *sorted(executor.map(partial(meet, folder, 4), range(4))))
    print("conditions", *executor.map(conditions, [0]))
    print("order", *executor.map(slept, [0.3, 0, 0.1]), *executor.map(slept, []))
    try:
        list(executor.map(partial(refuse_the_first_two, folder), range(200)))
    finally:
        print("later", *executor.map(slept, [0.5] * 8))


if __name__ == "__main__":
    scene, folder, *flags = sys.argv[1:]
    settings = ExecutorSettings(**{name: int(value) for name, value in (flag.split("=") for flag in flags)})
    with reporting_to_user(), started_executor(settings, Path(folder)) as executor:
        globals()[scene](executor, Path(folder))
