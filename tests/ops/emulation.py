"""Builds the kernels for the CPU with g++, and puts them behind the product's own binding."""

import ctypes
import subprocess
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from dbert.bundled import bundled_folder
from dbert.ops import library

EMULATOR = Path(__file__).with_name("emulator")
COMPILE = ["g++", "-O1", "-g1", "-fPIC", "-Wall", "-Wextra", "-Werror", "-Wno-unknown-pragmas"]


@dataclass(frozen=True)
class Bug:
    """Describes a deliberate fault in a kernel, which shows that a check can fail."""

    op: str
    correct: str
    faulty: str

    def planted_in(self, source, folder):
        text, faulty_source = source.read_text(), folder / source.name
        assert text.count(self.correct) == 1, f"{source.name} must hold {self.correct!r} once"
        faulty_source.write_text(text.replace(self.correct, self.faulty))
        return faulty_source


class EmulatedBuilds:
    """Makes libraries of the kernels. An object file is compiled once, however many libraries hold it."""

    def __init__(self, nvcc, folders):
        self.folders = folders
        self.includes = f"-I{EMULATOR}", "-isystem", cuda_headers(nvcc)
        self.objects = {}

    def build(self, flags=(), bug=None):
        objects = [self._object(EMULATOR / "scheduler.cpp", ("-std=c++20",))]
        for source in sorted(bundled_folder("kernels").glob("*.cu")):
            if bug and bug.op == source.stem:
                source = bug.planted_in(source, self.folders.mktemp("faulty"))
            objects.append(self._object(source, ("-std=c++17", f"-I{bundled_folder('kernels')}", *flags)))
        output = self.folders.mktemp("emulated") / "kernels.so"
        subprocess.run(["g++", "-shared", *flags, *objects, "-o", output], check=True)
        return output

    def _object(self, source, flags):
        if (source, flags) not in self.objects:
            output = self.folders.mktemp("object") / f"{source.stem}.o"
            subprocess.run([*COMPILE, *self.includes, *flags, "-c", "-xc++", source, "-o", output], check=True)
            self.objects[source, flags] = output
        return self.objects[source, flags]


def cuda_headers(nvcc):
    """Asks nvcc for the folder of CUDA's headers, since nvcc may be a wrapper that lies far from its toolkit."""
    listing = subprocess.run([nvcc, "-M", "-x=cu", "/dev/null"], check=True, capture_output=True, text=True).stdout
    return next(Path(word).parent for word in listing.split() if word.endswith("/cuda_runtime_api.h"))


def stand_in_for_gpu(monkeypatch):
    """Replaces the binding's two calls into torch.cuda, so that it launches on CPU tensors."""
    monkeypatch.setattr(library, "architecture_of", lambda device: "sm_90")
    monkeypatch.setattr(library, "current_stream_on", lambda device: nullcontext(0))


def use_library(monkeypatch, path):
    stand_in_for_gpu(monkeypatch)
    loaded = ctypes.CDLL(str(path))
    monkeypatch.setattr(library, "library_for", lambda device: loaded)
