"""Tasks for the tests of engines, in a module that workers import quickly. As a script, it runs endless ones."""

import gc
import os
import sys
import time
from functools import partial
from pathlib import Path

from dbert.errors import UserError, reporting_to_user
from dbert.prepare.engine_settings import EngineSettings
from dbert.prepare.engines import started_engine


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
    (folder / str(os.getpid())).touch()
    time.sleep(600)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with reporting_to_user(), started_engine(EngineSettings(workers=2), folder) as engine:
        list(engine.map(partial(hang, folder), range(100)))
