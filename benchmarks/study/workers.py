"""Workers take a study's runs one at a time. A lock on each run lets any number share a study, on any machines."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from benchmarks.study.grid import Run, Study

logger = logging.getLogger("dbert")

_SECONDS_BETWEEN_LOOKS = 10


class Workers:
    def __init__(self, study: Study, count: int) -> None:
        self._study, self._count = study, count
        self._stopping = threading.Event()
        self.failed: set[Run] = set()

    def work(self) -> None:
        """Runs until no run is left for these workers to take."""
        with ThreadPoolExecutor(self._count) as pool:
            try:
                for worker in [pool.submit(self._work) for _ in range(self._count)]:
                    worker.result()
            finally:
                self._stopping.set()

    def _work(self) -> None:
        while not self._stopping.is_set() and (
            runs := [run for run in self._study.unfinished() if run not in self.failed]
        ):
            if any(self._try_run(run) for run in runs):
                continue
            if all(map(self._study.chosen_runs, self._study.grid.variants)):
                return  # others have the rest, and no more will follow from them
            self._stopping.wait(_SECONDS_BETWEEN_LOOKS)

    def _try_run(self, run: Run) -> bool:
        """Carries out the run unless it has finished or failed. Returns False if another worker has locked it."""
        try:
            with locked(self._study, str(run), timeout=0):
                if run not in self.failed and not self._study.result(run):
                    self._run(run)
        except Timeout:
            return False
        return True

    def _run(self, run: Run) -> None:
        study, baseline = self._study, self._study.grid.variants[run.variant].baseline
        command = [sys.executable, "-m", "benchmarks.study.single_run", *study.arguments(run)]
        command += [f"--result={study.file(run)}", f"--split={study.grid.split}"]
        if baseline:
            steps = study.steps_of(run.variant)
            command += [f"--baseline={baseline}", *([f"--baseline_steps={steps}"] if steps else [])]
        threads = {"OMP_NUM_THREADS": str(max(1, len(os.sched_getaffinity(0)) // self._count))}
        log = _work_folder(study) / f"{run}.log"
        logger.info("Starting %s; its log is %s", run, log)
        with log.open("w") as output:
            status = subprocess.call(command, env=threads | os.environ, stdout=output, stderr=output)
        if result := study.result(run):
            logger.info(f"Finished {run}: validation perplexity {result.validation_perplexity:.2f}")
        else:
            self.failed.add(run)
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
            logger.warning("%s ended with status %d: %s", run, status, last_line.removeprefix("dbert: error: "))


@contextmanager
def locked(study: Study, name: str, timeout: float = -1) -> Iterator[None]:
    """Holds the study's file lock `name`. The system releases it when its holder dies."""
    with FileLock(_work_folder(study) / f"{name}.lock", timeout):
        yield


def _work_folder(study: Study) -> Path:
    (folder := study.out / "work").mkdir(parents=True, exist_ok=True)
    return folder
