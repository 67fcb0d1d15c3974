"""A machine of the tests' own: its network is loopback alone, and all its processes end with it.

Slurm and torchrun listen on every interface, and Slurm's jobs outlive its daemons.
"""

import shutil
import subprocess
from contextlib import ExitStack, contextmanager

import pytest

from tests.harness import finish, running

_UNSHARE = ["unshare", "--net", "--pid", "--mount-proc", "--kill-child"]


def require(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{', '.join(missing)}: not installed; .ci/run names the Debian packages")


class Machine(ExitStack):
    def __init__(self):
        super().__init__()
        require("unshare", "nsenter", "ip")
        if subprocess.run([*_UNSHARE, "true"], capture_output=True).returncode:
            pytest.skip("making a network namespace needs root")
        # The C library resolves no name on a machine whose only address is 127.0.0.1.
        boot = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && echo up && while :; do sleep 3600; done"
        holder = self.enter_context(running([*_UNSHARE, "bash", "-c", boot], stdout=subprocess.PIPE))
        assert holder.stdout.readline() == "up\n"
        spaces = f"/proc/{holder.pid}/ns"
        self._nsenter = ["nsenter", f"--net={spaces}/net", f"--mount={spaces}/mnt", f"--pid={spaces}/pid_for_children"]

    def run(self, *command, status=0, folder="/", **options):
        return finish([*self._nsenter, f"--wd={folder}", *command], status, **options)

    @contextmanager
    def running(self, *command, log, folder="/", **options):
        with log.open("a") as stream:
            command = [*self._nsenter, f"--wd={folder}", *command]
            with running(command, stdout=stream, stderr=stream, **options) as process:
                yield process
