"""Starts the workers of one node under `srun`, and holds the settings that they share with Dask's scheduler."""

import asyncio
import logging
import os
import signal
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenacity import retry, stop_after_attempt

from dbert.errors import one_line
from dbert.prepare.executors.workers import tune_worker

if TYPE_CHECKING:
    from distributed import Security

MODULE = "dbert.prepare.executors.node"
KEY_FILE = "tls.pem"
# Dask's HTTP servers cannot be turned off, so they stay on loopback and get no routes.
NO_DASHBOARD: dict[str, Any] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
DASK_CONFIG = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.scheduler.worker-saturation": 1.0,  # no task waits behind a long one while other workers are idle
    "distributed.worker.profile.enabled": False,
    "distributed.worker.use-file-locking": False,  # which shared file systems may lack
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,  # it slows large allocations
    "distributed.admin.large-graph-warning-threshold": "1TB",
}


def tls_security(folder: Path) -> "Security":
    from distributed import Security

    file = str(folder / KEY_FILE)
    roles = {f"tls_{role}_cert": file for role in ("scheduler", "worker", "client")}
    return Security(require_encryption=True, tls_ca_file=file, **roles)


def _serve_on_node(scheduler: str, folder: Path, workers: int) -> None:
    """Keeps workers running until standard input closes. A node that cannot serve says why, and the others go on."""
    import dask

    left_out = f"dbert: warning: {os.environ['SLURMD_NODENAME']} is left out"
    if not (folder / KEY_FILE).exists():
        sys.exit(f"{left_out}: it cannot see {folder.parent}; choose a --scratch that all nodes share")
    logging.disable()
    dask.config.set(DASK_CONFIG, temporary_directory=str(folder))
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
    """Runs a worker under Dask's nanny, which replaces it if it is killed. The retries cover a kill as it starts."""
    from distributed import Nanny
    from distributed.comm import get_address_host
    from distributed.utils import get_ip

    async with Nanny(
        scheduler,
        host=get_ip(get_address_host(scheduler)),  # or the worker would listen on every interface
        security=tls_security(folder),
        nthreads=1,
        memory_limit=0,
        preload=[MODULE],
        silence_logs=logging.CRITICAL,
        **NO_DASHBOARD,
    ) as nanny:
        await nanny.finished()


def _leave_node() -> None:
    time.sleep(0.5)  # a worker that a thread is just spawning would be orphaned, and print a traceback
    sys.exit()


def dask_setup(_worker: object) -> None:
    """Tunes each worker. Dask finds this function by its name."""
    tune_worker()


if __name__ == "__main__":
    _serve_on_node(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]) or int(os.environ["SLURM_CPUS_ON_NODE"]))
