"""Runs tasks on Slurm's nodes. Dask is optional, and so is imported where it is used."""

import asyncio
import logging
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dbert.errors import Outage, UserError, one_line
from dbert.prepare.executors.node import DASK_CONFIG, KEY_FILE, MODULE, NO_DASHBOARD, tls_security
from dbert.prepare.executors.workers import OUT_OF_MEMORY, R, T
from dbert.prepare.settings import ExecutorSettings

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)


class SlurmCluster:
    """Runs Dask's scheduler in this process, and its workers in one Slurm step. Each takes tasks once it is up."""

    def __init__(self, settings: ExecutorSettings, scratch: Path) -> None:
        if not (find_spec("distributed") and find_spec("cryptography")):
            raise UserError(
                "spreading over Slurm needs Dask; in dbert's clone, run `pip install -c constraints.txt '.[cluster]'`"
            )
        if not shutil.which("srun"):
            raise UserError("--slurm_nodes needs Slurm's srun, which is not on PATH")
        self._settings, self._scratch, self._cleanup = settings, scratch, ExitStack()

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        from distributed import KilledWorker

        client, step = self._client_and_step
        loop = client.loop.asyncio_loop  # type: ignore[union-attr]
        # Each result is fetched as soon as it exists. Dask would compute it again if it were lost with its worker.
        results = deque(
            asyncio.run_coroutine_threadsafe(_fetch(task), loop) for task in client.map(function, items, pure=False)
        )
        try:
            while results:
                futures.wait([results[0], step], return_when=futures.FIRST_COMPLETED)
                if not results[0].done():
                    raise Outage("no worker is left, since srun has ended; the lines above say why")
                yield results.popleft().result()
        except KilledWorker as error:
            raise UserError(f"a task's worker was killed each time that it ran, {OUT_OF_MEMORY}") from error
        finally:
            for result in results:
                result.cancel()

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def _client_and_step(self) -> tuple["Client", futures.Future[int]]:
        enter = self._cleanup.enter_context
        folder = Path(enter(tempfile.TemporaryDirectory(prefix="dask-", dir=self._scratch, ignore_cleanup_errors=True)))
        client = enter(_scheduler(folder))
        node = [sys.executable, "-P", "-m", MODULE, client.scheduler.address, folder, self._settings.workers or 0]
        step = enter(_slurm_step(self._settings.slurm_nodes or 1, node))
        client.subscribe_topic("all", _report_lost_worker)
        self._cleanup.callback(client.unsubscribe_topic, "all")
        return client, step


async def _fetch(task: Awaitable[R]) -> R:
    return await task


def _report_lost_worker(event: tuple[float, dict[str, Any]]) -> None:
    _, details = event
    if details.get("action") == "remove-worker":
        logger.warning(f"lost the worker at {details['worker']}; its tasks will run again")


@contextmanager
def _scheduler(folder: Path) -> Iterator["Client"]:
    """Starts Dask's scheduler. Whoever connects can run code, so it demands a new key that only this user can read."""
    import dask
    from distributed import Client, LocalCluster, Security

    fresh = Security.temporary()
    (folder / KEY_FILE).touch(0o600)
    (folder / KEY_FILE).write_text(fresh.tls_worker_key + fresh.tls_worker_cert)
    dask_logger = logging.getLogger("distributed")
    dask_logger.handlers, dask_logger.propagate = [logging.NullHandler()], False
    with (
        dask.config.set(DASK_CONFIG, temporary_directory=str(folder)),
        LocalCluster(
            n_workers=0, host=_own_address(), security=tls_security(folder), scheduler_kwargs=NO_DASHBOARD
        ) as own,
        Client(own, set_as_default=False) as client,
    ):
        yield client


def _own_address() -> str:
    name = os.environ.get("MASTER_ADDR") or socket.gethostname()
    try:
        with socket.create_server((name, 0)) as trial:
            return trial.getsockname()[0]
    except OSError as error:
        raise UserError(
            f"cannot listen on {name}: {one_line(error)}; set MASTER_ADDR to this machine's address"
        ) from error


@contextmanager
def _slurm_step(nodes: int, command: list[Any]) -> Iterator[futures.Future[int]]:
    """Runs the command on each node, and gives srun's exit. The command's input closes when this process is done."""
    share = ["--whole", "--overlap"] if "SLURM_JOB_ID" in os.environ else ["--exclusive", "--mem=0"]
    layout = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--cpu-bind=none"]
    outliving_a_node = ["--no-kill", "--kill-on-bad-exit=0", "--wait=0"]
    srun = ["srun", "--job-name=dbert-prepare", "--export=ALL", *share, *layout, *outliving_a_node, *map(str, command)]
    with (
        futures.ThreadPoolExecutor(1) as watcher,
        subprocess.Popen(srun, stdin=subprocess.PIPE, stdout=2, start_new_session=True) as process,
    ):
        try:
            yield watcher.submit(process.wait)
        finally:
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=5)
            process.terminate()  # as when it is still in the queue
