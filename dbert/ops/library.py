"""Calls the compiled kernels through their C interface, which kernels/common.cuh describes."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from dbert.ops.build import built_library

DTYPE_CODES = {torch.float32: 0, torch.bfloat16: 1, torch.float16: 2}  # numbered as in kernels/common.cuh


class LaunchError(RuntimeError):
    """CUDA refused to start a kernel."""


def launch(entry_point: str, *arguments: Tensor | int | float, dtype: torch.dtype) -> None:
    """Queues a kernel on torch's current stream for the tensors' device, and does not wait for it."""
    devices = {argument.device for argument in arguments if isinstance(argument, Tensor)}
    if len(devices) != 1:
        raise ValueError(f"{entry_point} needs its tensors on one device, but they are on {sorted(map(str, devices))}")
    (device,) = devices

    function = getattr(library_for(device), entry_point)
    function.restype = ctypes.c_char_p
    with current_stream_on(device) as stream:
        error = function(*map(_to_c, arguments), _to_c(DTYPE_CODES[dtype]), ctypes.c_void_p(stream))
    if error is not None:
        raise LaunchError(f"{entry_point} could not be launched: {error.decode()}")


@cache
def library_for(device: torch.device) -> ctypes.CDLL:
    return ctypes.CDLL(str(built_library(architecture_of(device))))


def architecture_of(device: torch.device) -> str:
    major, minor = torch.cuda.get_device_capability(device)
    return f"sm_{major}{minor}"


@contextmanager
def current_stream_on(device: torch.device) -> Iterator[int]:
    """Makes the device current, and yields the handle of torch's current stream on it."""
    with torch.cuda.device(device):
        yield torch.cuda.current_stream().cuda_stream


def _to_c(argument: Tensor | int | float) -> ctypes.c_void_p | ctypes.c_int64 | ctypes.c_float:
    if isinstance(argument, Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    return ctypes.c_int64(argument) if isinstance(argument, int) else ctypes.c_float(argument)
