"""Picks a device's fastest floating-point type, and tunes the process for training on a CPU."""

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
    """Tunes memory allocation if the device is a CPU. It must be called before the first torch op."""
    if device.type == "cuda":
        return
    # malloc would return each large tensor to the OS, which would have to zero the pages again for the next step.
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_MAX, 0)
    mallopt(_M_TRIM_THRESHOLD, -1)
    # oneDNN caches a kernel for each of the last 1,024 shapes. They lie between freed tensors, so the heap fragments
    # and grows. In fp32 they are only GELU's, and quick to make again.
    if is_fp32:
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")
