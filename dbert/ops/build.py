"""Compiles kernels/ with nvcc into a shared library, once, in the user's cache folder.

A library is renamed into place once it is complete, so any number of processes and machines may build at once, and
any of them may be killed. The lock only saves them from repeating each other's work.
"""

import os
import platform
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from dbert.bundled import bundled_folder
from dbert.caches import cache_folder, cache_key

NVCC_FLAGS = ("-O3", "-std=c++17", "--shared", "--compiler-options=-fPIC")
LOCK_WAIT_SECONDS = 120  # many times the length of a build


class BuildError(RuntimeError):
    """The kernels cannot be compiled on this machine."""


def built_library(architecture: str) -> Path:
    """Returns the library for an architecture such as "sm_90", and builds it unless the cache has it.

    A machine that cannot build takes the newest library that any nvcc has made of the same sources.
    """
    sources, flags = bundled_folder("kernels"), [*NVCC_FLAGS, f"--gpu-architecture={architecture}"]
    host = (platform.machine(), platform.libc_ver())  # different kinds of machine may share a home folder
    contents = [(path.name, path.read_bytes()) for path in sorted(sources.glob("*.cu*"))]
    prefix = f"{architecture}-{cache_key(flags, host, contents)}"
    try:
        nvcc = find_nvcc()
        library = cache_folder("kernels") / f"{prefix}-{cache_key(_run_nvcc(nvcc, '--version'))}.so"
        if not library.exists():
            _compile_under_lock(nvcc, flags, sources, library)
        return library
    except (BuildError, OSError):
        if cached := list(cache_folder("kernels").glob(f"{prefix}-*.so")):
            return max(cached, key=os.path.getmtime)
        raise


def find_nvcc() -> Path:
    cuda_home = os.environ.get("CUDA_HOME")
    nvcc = (cuda_home and shutil.which(Path(cuda_home, "bin", "nvcc"))) or shutil.which("nvcc")
    if not nvcc:
        raise BuildError("nvcc is neither under CUDA_HOME nor on PATH: install the CUDA toolkit, or set CUDA_HOME")
    return Path(nvcc)


def nvcc_release(nvcc: Path) -> str:
    return next(line for line in _run_nvcc(nvcc, "--version").splitlines() if "release" in line)


def _compile_under_lock(nvcc: Path, flags: list[str], sources: Path, library: Path) -> None:
    library.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as held:
        # Some cluster file systems have no locks, or are slow to free a dead machine's. Build without one then.
        with suppress(OSError, NotImplementedError):
            held.enter_context(FileLock(library.with_suffix(".lock"), timeout=LOCK_WAIT_SECONDS))
        if library.exists():
            return
        draft = Path(held.enter_context(TemporaryDirectory(prefix="unfinished-", dir=library.parent)), library.name)
        _run_nvcc(nvcc, *flags, *sorted(sources.glob("*.cu")), "-o", draft)
        with draft.open("rb") as file:
            os.fsync(file.fileno())  # or a power cut could leave the name without the contents
        draft.replace(library)


def _run_nvcc(nvcc: Path, *arguments: str | Path) -> str:
    result = subprocess.run([nvcc, *arguments], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
    if result.returncode != 0:
        raise BuildError(f"{nvcc} failed with status {result.returncode}: {result.stdout.strip()}")
    return result.stdout
