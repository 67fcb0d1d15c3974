"""What runs the tasks of a stage: this process, a pool of processes, or Dask on Slurm's nodes.

As a script, it is what `srun` starts on each node. Dask is optional, and so is imported where it is used.
"""

import asyncio
import gc
import logging
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent import futures
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cached_property
from importlib.util import find_spec
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from tenacity import retry, stop_after_attempt
from tqdm import tqdm

from dbert.errors import Outage, UserError, one_line
from dbert.prepare.engine_settings import EngineSettings

if TYPE_CHECKING:
    from distributed import Client, Security

logger = logging.getLogger(__name__)

T = TypeVar("T")
R = TypeVar("R")

_MODULE = "dbert.prepare.engines"
_OUT_OF_MEMORY = "perhaps for lack of memory; try fewer --workers"
_KEY_FILE = "tls.pem"
# Dask's HTTP servers cannot be turned off, so they stay on loopback and get no routes.
_NO_DASHBOARD: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
_DASK_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-saturation": 1.0,  # no task waits behind a long one while other workers are idle
    "distributed.worker.profile.enabled": False,
    "distributed.worker.use-file-locking": False,  # which shared file systems may lack
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,  # it slows large allocations
    "distributed.admin.large-graph-warning-threshold": "1TB",
}


class Engine(Protocol):
    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        """The results in order. The first failure in order is raised as it was, and the rest are cancelled.

        The function and the items must be picklable. A task may be run twice, or be killed at any point.
        """


@contextmanager
def started_engine(settings: EngineSettings, scratch: Path) -> Iterator[Engine]:
    """Workers start with the first task. On leaving, they end without finishing their tasks."""
    workers = settings.workers or len(os.sched_getaffinity(0))
    if settings.is_spread:
        with closing(_Cluster(settings, scratch)) as cluster:
            yield cluster
    elif workers > 1:
        with closing(_Pool(workers)) as pool:
            yield pool
    else:
        yield _ThisProcess()


class _ThisProcess:
    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        return map(function, items)


class _Pool:
    def __init__(self, workers: int) -> None:
        self._workers, self._cleanup = workers, ExitStack()

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        try:
            for result in self._submitted(function, items):
                yield result.result()
        except futures.BrokenExecutor as error:
            raise UserError(f"a worker was killed, {_OUT_OF_MEMORY}") from error

    def close(self) -> None:
        self._cleanup.close()

    def _submitted(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[futures.Future[R]]:
        """A few at a time. Python 3.11's executor prints a traceback if it breaks as tasks are added or cancelled."""
        executor = self._executor
        results: deque[futures.Future[R]] = deque()
        unfinished: set[futures.Future[R]] = set()
        for item in items:
            with _holding_ctrl_c():
                results.append(executor.submit(_call_in_pool, function, item))
            unfinished.add(results[-1])
            if len(unfinished) == 2 * self._workers:
                _, unfinished = futures.wait(unfinished, return_when=futures.FIRST_COMPLETED)
            while results and results[0].done():
                yield results.popleft()
        yield from results

    @cached_property
    def _executor(self) -> futures.Executor:
        # Spawned, since the threads of fsspec and of tokenizers do not survive a fork.
        spawning = multiprocessing.get_context("spawn")
        workers_end, lifeline = spawning.Pipe(duplex=False)
        executor = futures.ProcessPoolExecutor(self._workers, spawning, _start_in_pool, (workers_end,))
        self._cleanup.callback(executor.shutdown, cancel_futures=True)
        self._cleanup.callback(lifeline.close)
        return executor


@contextmanager
def _holding_ctrl_c() -> Iterator[None]:
    """Ctrl-C is for the parent. A worker that starts here inherits the mask, and so is deaf to it from birth."""
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


_in_task = threading.Semaphore(0)  # a worker that ended while sending a result would leave the executor waiting


def _start_in_pool(lifeline: Connection) -> None:
    def exit_when_closed() -> None:
        """The executor cannot stop a task, and its workers would wait for ever on a parent that was killed."""
        lifeline.poll(None)
        parent = multiprocessing.parent_process()
        while parent and parent.is_alive() and not _in_task.acquire(timeout=0.1):
            pass
        os._exit(1)

    _tune_worker()
    threading.Thread(target=exit_when_closed, daemon=True).start()


def _call_in_pool(function: Callable[[T], R], item: T) -> R:
    _in_task.release()
    try:
        return function(item)
    finally:
        _in_task.acquire()


def _tune_worker() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    # Searching millions of short-lived records for cycles, which they never have, would take a fifth of the time.
    gc.set_threshold(50_000)
    tqdm.set_lock(threading.RLock())  # its own is a semaphore, which a killed worker leaks with a warning


class _Cluster:
    """Dask's scheduler runs in this process, and its workers in one Slurm step. Each takes tasks once it is up."""

    def __init__(self, settings: EngineSettings, scratch: Path) -> None:
        if not (find_spec("distributed") and find_spec("cryptography")):
            raise UserError(
                "spreading over Slurm needs Dask; in dbert's clone, run `pip install -c constraints.txt '.[cluster]'`"
            )
        if not shutil.which("srun"):
            raise UserError("--slurm_nodes needs Slurm's srun, which is not on PATH")
        self._settings, self._scratch, self._cleanup = settings, scratch, ExitStack()

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
        from distributed import KilledWorker

        client, step = self._started
        loop = client.loop.asyncio_loop  # type: ignore[union-attr]
        # Each result is fetched as soon as it exists. Dask would compute it again if it were lost with its worker.
        results = deque(
            asyncio.run_coroutine_threadsafe(_fetched(task), loop) for task in client.map(function, items, pure=False)
        )
        try:
            while results:
                futures.wait([results[0], step], return_when=futures.FIRST_COMPLETED)
                if not results[0].done():
                    raise Outage("no worker is left, since srun has ended; the lines above say why")
                yield results.popleft().result()
        except KilledWorker as error:
            raise UserError(f"a task's worker was killed each time that it ran, {_OUT_OF_MEMORY}") from error
        finally:
            for result in results:
                result.cancel()

    def close(self) -> None:
        self._cleanup.close()

    @cached_property
    def _started(self) -> tuple["Client", futures.Future[int]]:
        enter = self._cleanup.enter_context
        folder = Path(enter(tempfile.TemporaryDirectory(prefix="dask-", dir=self._scratch, ignore_cleanup_errors=True)))
        client = enter(_scheduler(folder))
        node = [sys.executable, "-P", "-m", _MODULE, client.scheduler.address, folder, self._settings.workers or 0]
        step = enter(_slurm_step(self._settings.slurm_nodes or 1, node))
        client.subscribe_topic("all", _report_lost_worker)
        self._cleanup.callback(client.unsubscribe_topic, "all")
        return client, step


async def _fetched(task: Awaitable[R]) -> R:
    return await task


def _report_lost_worker(event: tuple[float, dict[str, Any]]) -> None:
    _, facts = event
    if facts.get("action") == "remove-worker":
        logger.warning(f"lost the worker at {facts['worker']}; its tasks will run again")


@contextmanager
def _scheduler(folder: Path) -> Iterator["Client"]:
    """Whoever can connect can run code, so it takes a key that is made here, and that only this user can read."""
    import dask
    from distributed import Client, LocalCluster, Security

    fresh = Security.temporary()
    (folder / _KEY_FILE).touch(0o600)
    (folder / _KEY_FILE).write_text(fresh.tls_worker_key + fresh.tls_worker_cert)
    dask_logger = logging.getLogger("distributed")
    dask_logger.handlers, dask_logger.propagate = [logging.NullHandler()], False
    with (
        dask.config.set(_DASK_CONFIG, temporary_directory=str(folder)),
        LocalCluster(
            n_workers=0, host=_own_address(), security=_security(folder), scheduler_kwargs=_NO_DASHBOARD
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


def _security(folder: Path) -> "Security":
    from distributed import Security

    file = str(folder / _KEY_FILE)
    roles = {f"tls_{role}_cert": file for role in ("scheduler", "worker", "client")}
    return Security(require_encryption=True, tls_ca_file=file, **roles)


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


def _serve_on_node(scheduler: str, folder: Path, workers: int) -> None:
    """Until the input closes. A node that cannot serve says why, and the others go on."""
    import dask

    left_out = f"dbert: warning: {os.environ['SLURMD_NODENAME']} is left out"
    if not (folder / _KEY_FILE).exists():
        sys.exit(f"{left_out}: it cannot see {folder.parent}; choose a --scratch that all nodes share")
    logging.disable()
    dask.config.set(_DASK_CONFIG, temporary_directory=str(folder))
    # Not `asyncio.run`, which would let the tasks finish. The workers are daemons, and end with this process.
    loop = asyncio.new_event_loop()
    loop.add_reader(sys.stdin, _leave_node)
    loop.add_signal_handler(signal.SIGTERM, _leave_node)
    kept = [loop.create_task(_keep_a_worker(scheduler, folder)) for _ in range(workers)]
    for failure in loop.run_until_complete(asyncio.gather(*kept, return_exceptions=True)):
        if failure:
            reason = one_line(failure.__cause__ or failure)
            sys.exit(f"{left_out}: {reason}; set MASTER_ADDR to an address that all nodes can reach")


@retry(stop=stop_after_attempt(3), reraise=True)
async def _keep_a_worker(scheduler: str, folder: Path) -> None:
    """Dask's nanny replaces a worker that is killed, unless that happens as the first one starts."""
    from distributed import Nanny
    from distributed.comm import get_address_host
    from distributed.utils import get_ip

    async with Nanny(
        scheduler,
        host=get_ip(get_address_host(scheduler)),  # or the worker would listen on every interface
        security=_security(folder),
        nthreads=1,
        memory_limit=0,
        preload=[_MODULE],
        silence_logs=logging.CRITICAL,
        **_NO_DASHBOARD,
    ) as nanny:
        await nanny.finished()


def _leave_node() -> None:
    time.sleep(0.5)  # a worker that a thread is just spawning would be orphaned, and print a traceback
    sys.exit()


def dask_setup(_worker: object) -> None:
    """Dask calls this, by its name, in each worker."""
    _tune_worker()


if __name__ == "__main__":
    _serve_on_node(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) or int(os.environ["SLURM_CPUS_ON_NODE"]))
