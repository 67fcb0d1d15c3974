"""Checks this machine, and optionally a folder or bucket, before a run needs them."""

import platform
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib import metadata

import torch
from packaging.requirements import Requirement

from dbert.errors import UserError, one_line
from dbert.ops.build import BuildError, built_library, find_nvcc, nvcc_release
from dbert.ops.self_check import check_kernels
from dbert.storage import Location
from dbert.training.cluster.hardware import fastest_dtype, require_usable_gpus
from dbert.training.zero.optimizer import apex_adam

_SHOWN_VERSIONS = ("dbert", "torch", "deepspeed", "transformers", "webdataset", "s3fs", "tensorboard")


class _Absent(Exception):
    """The machine lacks something that training can do without."""


def main(flags: Namespace) -> None:
    checks: dict[str, Callable[[], str]] = {
        "versions": _versions,
        "GPUs": _gpus,
        "nvcc": _nvcc,
        "kernels": _kernels,
        "apex": _apex,
        "storage": partial(_storage, flags.url),
    }
    failed = []
    for name, check in checks.items():
        try:
            verdict, finding = "ok", check()
        except _Absent as absence:
            verdict, finding = "-", str(absence)
        except Exception as error:  # a broken installation can raise anything, and the other checks still count
            verdict, finding = "FAILED", one_line(error)
            failed.append(f"{name}: {finding}")
        print(f"{name:10}{verdict:8}{finding}", flush=True)
    if failed:
        raise UserError("; ".join(failed))


def _versions() -> str:
    for requirement in map(Requirement, metadata.requires("dbert") or []):
        if not requirement.marker:  # those with one are the extras
            installed = metadata.version(requirement.name)
            if not requirement.specifier.contains(installed, prereleases=True):
                raise UserError(f"dbert needs {requirement}, and {installed} is installed")
    shown = [f"{name} {metadata.version(name)}" for name in _SHOWN_VERSIONS]
    return ", ".join([f"Python {platform.python_version()}", *shown])


def _gpus() -> str:
    require_usable_gpus()
    if not torch.cuda.is_available():
        cause = "torch sees none" if torch.version.cuda else "this torch is built without CUDA"
        raise _Absent(f"{cause}; training would run on the CPU")
    gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return ", ".join(f"{gpu.name} ({gpu.total_memory / 1e9:.0f} GB)" for gpu in gpus) + f"; CUDA {torch.version.cuda}"


def _nvcc() -> str:
    try:
        nvcc = find_nvcc()
    except BuildError as error:
        raise _Absent(str(error)) from error
    return f"{nvcc}, {nvcc_release(nvcc)}"


def _kernels() -> str:
    if not torch.cuda.is_available():
        try:
            find_nvcc()
        except BuildError as error:
            raise _Absent("not needed without a GPU") from error
        built_library("sm_90")
        raise _Absent("they compile for sm_90, but there is no GPU to run them on")
    for index in range(torch.cuda.device_count()):
        device = torch.device("cuda", index)
        check_kernels(device, fastest_dtype(device))
    return "built, and equal to the reference implementations on every GPU"


def _apex() -> str:
    try:
        apex_adam()
    except UserError as error:
        raise _Absent("not installed with its CUDA extensions; only --apex needs it") from error
    return "FusedAdam can be used, with --apex"


def _storage(url: str | None) -> str:
    if url is None:
        raise _Absent("not checked; give a URL")
    Location(url).probe()
    return f"wrote, listed, read and deleted a file in {Location(url)}"
