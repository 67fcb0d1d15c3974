import shutil

import pytest
import torch

from dbert.ops import build, choice, library
from tests.harness import unless_quick
from tests.ops.emulation import EmulatedBuilds, use_library


@pytest.fixture(scope="session")
def nvcc():
    unless_quick()
    try:
        return build.find_nvcc()
    except build.BuildError as error:
        pytest.skip(f"needs nvcc and its headers. {error}")


@pytest.fixture(scope="session")
def emulated_builds(nvcc, tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++, to compile the kernels for the CPU")
    return EmulatedBuilds(nvcc, tmp_path_factory)


@pytest.fixture(scope="session")
def emulated_library(emulated_builds):
    return emulated_builds.build()


@pytest.fixture
def emulated(emulated_library, monkeypatch):
    """Makes the custom ops take CPU tensors, and run the kernels in the emulator."""
    use_library(monkeypatch, emulated_library)


@pytest.fixture(scope="session")
def gpu_cache_home(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def gpu(nvcc, gpu_cache_home, monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    monkeypatch.setenv("XDG_CACHE_HOME", str(gpu_cache_home))
    return torch.device("cuda")


@pytest.fixture
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "dbert" / "kernels"


@pytest.fixture
def fake_nvcc(tmp_path, monkeypatch, cache_folder):
    """Installs a shell script as nvcc. The script gets the file to write as $output."""
    path = tmp_path / "cuda" / "bin" / "nvcc"
    path.parent.mkdir(parents=True)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "cuda"))

    def install(script='echo whole > "$output"', version="13.0"):
        answer_version = f'[ "$1" = --version ] && echo {version} && exit'
        path.write_text(f"#!/bin/sh\n{answer_version}\nfor output; do :; done\n{script}\n")
        path.chmod(0o755)

    return install


@pytest.fixture(autouse=True)
def forget_choices():
    caches = choice._kernels_work, library.library_for
    yield
    for cache in caches:
        cache.cache_clear()
