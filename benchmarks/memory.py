"""Reads a process's peak memory. This module imports no torch, which would raise that peak."""

import re
from pathlib import Path


def peak_resident_bytes() -> int:
    """Returns this process's own peak from /proc, since a new process inherits its parent's peak in getrusage."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return 1024 * int(kibibytes)
