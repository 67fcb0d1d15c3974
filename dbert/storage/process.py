"""Names a process in a stored file, so that others on its machine can tell whether it still runs."""

import os
from pathlib import Path
from typing import Self

from dbert.storage.manifest import FrozenModel


class Process(FrozenModel):
    machine: str  # the boot, PID namespace and user within which `number` is meaningful
    number: int  # the PID
    born: str | None  # the start time, since PIDs are reused

    @classmethod
    def this(cls) -> Self:
        return cls(machine=_machine(), number=os.getpid(), born=_birth_of(os.getpid()))

    @property
    def is_on_this_machine(self) -> bool:
        return self.machine == _machine()

    @property
    def is_known_to_be_dead(self) -> bool:
        return self.is_on_this_machine and _birth_of(self.number) != self.born


def _machine() -> str:
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {Path('/proc/self/ns/pid').readlink()} {os.getuid()}"


def _birth_of(process: int) -> str | None:
    """Returns the start time of the process with this PID, or None if it has exited. See proc_pid_stat(5)."""
    try:
        state, *fields = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    return None if state == b"Z" else fields[18].decode()
