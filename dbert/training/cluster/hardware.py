"""What a device can do, and how it is set up for training."""

import ctypes
import os

import torch

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


def fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16
    # Other CPUs emulate bf16, which is slower than fp32.
    has_fast_bf16 = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.bfloat16 if has_fast_bf16 else torch.float32


def set_up(device: torch.device, is_fp32: bool) -> None:
    """Before the first op."""
    if device.type == "cuda":
        return
    _keep_freed_memory()
    if is_fp32:
        _keep_no_cpu_kernels()


def _keep_freed_memory() -> None:
    """malloc would return each large tensor to the kernel, which clears it for the next step."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, -1)


def _keep_no_cpu_kernels() -> None:
    """oneDNN would keep a kernel for each of the last 1,024 shapes.

    Each may lie between freed tensors, so that the next large one fits no hole and the heap grows. In fp32 they are
    only GELU's, and quick to make again.
    """
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")
