"""Compiles mock/ into a library, and builds the environment in which a process uses that library as its GPU."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory

from dbert.ops.build import find_nvcc

# The mock has its own caches, so that nothing that was built for the mock is ever loaded on a real GPU.
HOME = Path(sys.prefix, "null-gpu")
LIBRARY = HOME / "lib/libcuda.so.1"

_OTHER_CACHES = ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR")  # without them, dbert puts both under XDG_CACHE_HOME
_SOURCES = Path(__file__).with_name("mock")
_PACKAGES = Path(sysconfig.get_path("platlib"))
_TORCH_LIBRARIES = ("torch_cuda", "c10_cuda", "torch_python", "caffe2_nvrtc")
# The real libraries still turn error codes into messages.
_MOCKED = re.compile(r"(cuda[A-Z]|cu[A-Z]|cublas|nccl)(?!.*(etErrorString|etErrorName|etStatus|etLastError))\w+")
_QUEUES_WORK = re.compile("Launch|Memcpy|Memset|gem[mv]|nccl(Broadcast|Gather|Reduce)")


def build_library():
    """Compiles the mock, unless the library is newer than its sources."""
    changed_at = max(file.stat().st_mtime for file in [Path(__file__), *_SOURCES.iterdir()])
    if LIBRARY.exists() and LIBRARY.stat().st_mtime > changed_at:
        return
    LIBRARY.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        # nvcc only finds CUDA's headers for the host's compiler. It would link the real runtime in.
        compiler = [find_nvcc(), "-c", "-std=c++17", "-O1", "--compiler-options=-fPIC"]
        subprocess.run([*compiler, *_SOURCES.glob("*.cpp")], cwd=scratch, check=True)
        objects, stubs = list(Path(scratch).glob("*.o")), Path(scratch, "stubs.cpp")
        stubs.write_text(_stubs(_imported_functions() - _symbols("--defined-only", *objects)))
        linker = ["g++", "-shared", "-fPIC", f"-Wl,-soname,{LIBRARY.name}", "-Wl,-Bsymbolic"]
        subprocess.run([*linker, *objects, stubs, "-ldl", "-o", LIBRARY], check=True)


def environment(log, ranks):
    """Returns the environment of a process that is rank 0 of `ranks`, and logs its device calls to the file `log`."""
    as_launched = {"RANK": "0", "WORLD_SIZE": str(ranks), "LOCAL_RANK": "2"}  # so a tensor left on GPU 0 shows
    inherited = {name: value for name, value in os.environ.items() if name not in _OTHER_CACHES}
    return inherited | {
        "NULL_GPU_LOG": str(log),
        "LD_PRELOAD": str(LIBRARY),
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, [str(LIBRARY.parent), os.environ.get("LD_LIBRARY_PATH")])),
        "TRITON_LIBCUDA_PATH": str(LIBRARY.parent),
        "NVCC_APPEND_FLAGS": "--cudart=shared",  # or dbert's kernels would bring a runtime of their own
        "XDG_CACHE_HOME": str(HOME),
        "TORCHINDUCTOR_COMPILE_THREADS": "1",  # its workers would not have the patches
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
        **(as_launched if ranks > 1 else {}),
    }


def _imported_functions():
    libraries = [_PACKAGES / f"torch/lib/lib{name}.so" for name in _TORCH_LIBRARIES]
    of_triton = set(re.findall(r"\b(cu[A-Z]\w+)\(", (_PACKAGES / "triton/backends/nvidia/driver.c").read_text()))
    names = _symbols("--dynamic", "--undefined-only", *libraries) | of_triton | {f"{name}_v2" for name in of_triton}
    return set(filter(_MOCKED.fullmatch, names))


def _symbols(*arguments):
    listing = subprocess.run(["nm", "--just-symbols", *arguments], check=True, capture_output=True, text=True).stdout
    return {symbol.partition("@")[0] for symbol in listing.split()}


def _stubs(names):
    """Returns C++ in which each of these functions succeeds, and does nothing."""
    lines = ['extern "C" void null_gpu_unmodelled(const char*);']
    for name in sorted(names):
        report = f'null_gpu_unmodelled("{name}");' if _QUEUES_WORK.search(name) else ""
        lines.append(f'extern "C" int {name}() {{ {report} return 0; }}')
    return "\n".join(lines)
