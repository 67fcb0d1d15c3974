"""Training jobs whose ranks are forked from a process that has made the imports, which take longer than most tests.

They are real processes, with real DeepSpeed and gloo. This stands in for the launcher alone.
"""

import multiprocessing
import os
import re
import tempfile
from contextlib import AbstractContextManager

from dbert import cli
from dbert.checkpoint.catalog import Catalog
from dbert.model.settings import SIZES
from dbert.storage import Location
from tests.harness import as_arguments, free_port, unless_quick, wait_for

_FORKS = multiprocessing.get_context("forkserver")
# `deepspeed.initialize` imports Muon, and with it torch's whole compiler.
_FORKS.set_forkserver_preload(["dbert.training.run", "tests.jobs", "deepspeed.runtime.zero.muon.muon_optimizer"])


class Job(AbstractContextManager):
    """`fault` is called in each rank before the trainer starts. On leaving, the ranks are killed.

    `narrow` makes the tiny model a quarter as wide, for tests of bf16 and fp16, which many CPUs only emulate.
    """

    def __init__(self, ranks=1, fault=None, env=None, narrow=False, **flags):
        unless_quick()
        self._log = tempfile.NamedTemporaryFile("r", errors="replace")  # noqa: SIM115
        shared = {**os.environ, "WORLD_SIZE": ranks, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
        self.ranks = []
        for rank in range(ranks):
            variables = shared | {"RANK": rank, "LOCAL_RANK": rank} | (env or {})
            self.ranks.append(
                _FORKS.Process(target=_rank, args=(as_arguments(flags), variables, self._log.name, fault, narrow))
            )
            self.ranks[-1].start()

    @property
    def output(self):
        self._log.seek(0)
        return self._log.read()

    def wait_to_see(self, pattern):
        wait_for(lambda: not self.ranks[0].is_alive() or re.search(pattern, self.output))
        assert re.search(pattern, self.output), self.output

    def send(self, signal, rank=0):
        os.kill(self.ranks[rank].pid, signal)

    def finish(self, status=0, rank=0):
        """Waits for one rank. As launchers do, it kills the others if that one has failed."""
        self.ranks[rank].join(400)
        assert self.ranks[rank].exitcode == status, self.output
        if status in (0, os.EX_TEMPFAIL):
            for other in self.ranks:
                other.join(60)
                assert other.exitcode == status, self.output
        self.kill()
        return self.output

    def kill(self):
        for rank in self.ranks:
            rank.kill()
        for rank in self.ranks:
            rank.join()

    def __exit__(self, *_):
        self.kill()
        self._log.close()


def train(ranks=1, status=0, **options):
    with Job(ranks, **options) as job:
        return job.finish(status)


def saved(run):
    """The run's checkpoints, newest first."""
    return Catalog.read(Location(str(run))).checkpoints


def saved_steps(run):
    return sorted(checkpoint.manifest.progress.step for checkpoint in saved(run))


def _rank(arguments, variables, log, fault, narrow):
    os.environ.clear()
    os.environ |= {name: str(value) for name, value in variables.items()}
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    if narrow:
        SIZES["tiny"] = SIZES["tiny"]._replace(width=32)
    if fault:
        fault()
    cli.main(["train", *arguments])
