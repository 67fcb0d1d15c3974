"""Starts the processes of one part of the rehearsal, and keeps their output and logs."""

import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.null_gpu import log
from tests.null_gpu.build import environment
from tests.null_gpu.checks import faults_in

_ROOT = Path(__file__).parents[2]


class Crash(Exception):
    """A process failed, so its part cannot go on."""


@dataclass(frozen=True)
class Finished:
    output: str
    events: list[log.Event]


class Stage:
    def __init__(self, name, trainer_flags):
        self.name, self.trainer_flags = name, trainer_flags
        self.faults, self.skipped, self.estimate = [], [], None
        self.folder = _ROOT / "runs/gpu-rehearsal" / name
        shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True)

    def say(self, line):
        print(f"  {line}", flush=True)

    def on_cpu(self, name, *arguments):
        self._raise_unless_zero(name, self._run(name, arguments, None))

    def on_null_gpu(self, name, *arguments, ranks=1):
        """Runs Python with these arguments as rank 0, and checks its log."""
        file = self.folder / f"{name}.jsonl"
        file.touch()
        status = self._run(name, arguments, environment(file, ranks))
        events = log.parse(file.read_text().splitlines())
        self.faults += faults_in(events)
        self.skipped += [event.name for event in events if event.call == "skipped"]
        self._raise_unless_zero(name, status)
        return Finished(self._output(name).read_text(), events)

    def _run(self, name, arguments, variables):
        command = [sys.executable, "-X", "faulthandler", *map(str, arguments)]
        with self._output(name).open("w") as output:
            return subprocess.call(
                command, cwd=_ROOT, env=variables, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    def _raise_unless_zero(self, name, status):
        if status:
            last_line = self._output(name).read_text().strip().rpartition("\n")[2]
            raise Crash(f"{self._output(name).name} ends with status {status}: {last_line}")

    def _output(self, name):
        return self.folder / f"{name}.txt"
