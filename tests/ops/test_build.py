"""Tests the build and its cache. A shell script stands in for nvcc unless the compiler itself is the subject."""

import ctypes
import multiprocessing
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from filelock import FileLock

from dbert.bundled import bundled_folder
from dbert.ops import build
from dbert.ops.build import BuildError, built_library, find_nvcc

ENTRY_POINTS = ["gather_rows_forward", "gather_rows_backward", "dorn_loss_forward", "dorn_loss_backward"]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
def test_nvcc_builds_a_library_that_loads(nvcc, cache_folder, architecture):
    path = built_library(architecture)
    library = ctypes.CDLL(str(path))
    assert path.parent == cache_folder
    assert [name for name in ENTRY_POINTS if hasattr(library, name)] == ENTRY_POINTS
    assert f"-arch {architecture}".encode() in path.read_bytes()  # the device code records ptxas's options
    assert b"libcudart.so" not in path.read_bytes()  # it must load on a node that has no toolkit


def test_the_kernels_folder_holds_no_python():
    """transformers imports a package called `kernels`."""
    assert {path.suffix for path in bundled_folder("kernels").iterdir()} == {".cu", ".cuh"}


def test_nvcc_is_taken_from_cuda_home_and_then_from_path(fake_nvcc, tmp_path, monkeypatch):
    fake_nvcc()
    on_path = shutil.copytree(tmp_path / "cuda" / "bin", tmp_path / "bin")
    monkeypatch.setenv("PATH", str(on_path))
    assert find_nvcc() == tmp_path / "cuda" / "bin" / "nvcc"
    monkeypatch.setenv("CUDA_HOME", str(tmp_path / "missing"))
    assert find_nvcc() == on_path / "nvcc"


def test_whatever_changes_the_library_changes_its_name(fake_nvcc, tmp_path, monkeypatch):
    sources = shutil.copytree(bundled_folder("kernels"), tmp_path / "kernels")
    monkeypatch.setattr(build, "bundled_folder", lambda name: sources)
    fake_nvcc()
    libraries = [built_library("sm_80"), built_library("sm_90")]
    for change in [
        lambda: (sources / "dorn_loss.cu").write_text("another source"),
        lambda: (sources / "common.cuh").write_text("another header"),
        lambda: fake_nvcc(version="13.1"),
        lambda: monkeypatch.setattr(build, "NVCC_FLAGS", ("-O2",)),
        lambda: monkeypatch.setattr(build.platform, "machine", lambda: "another processor"),
    ]:
        change()
        libraries.append(built_library("sm_90"))
    assert len(set(libraries)) == len(libraries)


def test_a_machine_without_nvcc_takes_the_newest_library_of_the_same_sources(fake_nvcc, tmp_path, monkeypatch):
    sources = shutil.copytree(bundled_folder("kernels"), tmp_path / "kernels")
    monkeypatch.setattr(build, "bundled_folder", lambda name: sources)
    fake_nvcc(version="12.8")
    os.utime(built_library("sm_90"), (0, 0))
    fake_nvcc(version="13.0")
    newest = built_library("sm_90")

    monkeypatch.delenv("CUDA_HOME")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert built_library("sm_90") == newest
    with pytest.raises(BuildError, match="nvcc is neither"):
        built_library("sm_80")
    (sources / "dorn_loss.cu").write_text("another source")
    with pytest.raises(BuildError, match="nvcc is neither"):
        built_library("sm_90")


def test_a_machine_whose_nvcc_cannot_build_takes_the_library_of_another(fake_nvcc):
    fake_nvcc()
    library = built_library("sm_90")
    fake_nvcc('echo "Unsupported gpu architecture" >&2; exit 1', version="11.5")
    assert built_library("sm_90") == library


def test_ranks_that_start_together_build_once(fake_nvcc, tmp_path):
    builds = tmp_path / "builds"
    fake_nvcc(f'echo build >> "{builds}"; echo half > "$output"; sleep 0.3; echo whole > "$output"')
    with ThreadPoolExecutor(4) as ranks:
        seen = list(ranks.map(lambda _: built_library("sm_90").read_text(), range(4)))
    assert seen == ["whole\n"] * 4
    assert builds.read_text() == "build\n"


def test_a_failed_build_gives_the_compilers_words_and_leaves_no_library(fake_nvcc, cache_folder):
    fake_nvcc('echo half > "$output"; echo "Unsupported gpu architecture" >&2; exit 1')
    with pytest.raises(BuildError, match="Unsupported gpu architecture"):
        built_library("sm_90")
    assert not list(cache_folder.rglob("*.so"))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_killed_build_leaves_neither_a_library_nor_a_held_lock(fake_nvcc, cache_folder):
    fake_nvcc('echo half > "$output"; kill -KILL $PPID')
    rank = multiprocessing.get_context("fork").Process(target=built_library, args=["sm_90"])
    rank.start()
    rank.join()
    assert rank.exitcode == -signal.SIGKILL

    (lock,) = cache_folder.glob("*.lock")
    with FileLock(lock, blocking=False):
        fake_nvcc()
    assert built_library("sm_90").read_text() == "whole\n"


def test_a_lock_that_is_never_freed_does_not_stop_the_build(fake_nvcc, monkeypatch):
    fake_nvcc()
    library = built_library("sm_90")
    library.unlink()
    monkeypatch.setattr(build, "LOCK_WAIT_SECONDS", 0)
    with FileLock(library.with_suffix(".lock")):
        assert built_library("sm_90").read_text() == "whole\n"
