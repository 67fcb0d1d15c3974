"""Readies the device: refuses GPUs that torch cannot use, picks the fastest floating-point type, and tunes a CPU."""

import ctypes
import os
import socket

import torch

from dbert.errors import UserError, one_line
from dbert.training.cluster import slurm

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h
_OLDEST_DRIVERS = {12: 525, 13: 580}  # by CUDA's major version; a driver runs every minor one


def require_usable_gpus() -> None:
    """Raises a `UserError` if there are GPUs and CUDA cannot start. DeepSpeed would only warn, and train on the CPU."""
    if os.environ.get("DS_ACCELERATOR") == "cpu":
        return
    # Until CUDA has started, torch counts through NVML, which answers however old the driver is.
    if not (slurm.holds_gpus() or torch.cuda.device_count()):
        return
    if reason := _why_cuda_cannot_start():
        whose = "this Slurm job's GPUs" if slurm.holds_gpus() else "the GPUs"
        raise UserError(
            f"torch cannot use {whose} on {socket.gethostname()}: {reason}. "
            "To train on the CPU instead, set DS_ACCELERATOR=cpu"
        )


def _why_cuda_cannot_start() -> str | None:
    if not torch.version.cuda:
        return "it is built without CUDA; install a CUDA build of torch"
    try:
        torch.cuda.init()
    except RuntimeError as error:
        needed, supported = int(torch.version.cuda.partition(".")[0]), _driver_cuda_version()
        if supported and supported[0] < needed:
            driver = f"driver {_OLDEST_DRIVERS[needed]} or later" if needed in _OLDEST_DRIVERS else "a newer driver"
            return (
                f"it is built for CUDA {torch.version.cuda}, and the NVIDIA driver supports only CUDA "
                f"{supported[0]}.{supported[1]}; install {driver}, or a torch built for CUDA {supported[0]}"
            )
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        return f"{one_line(error)}; check nvidia-smi" + f" and CUDA_VISIBLE_DEVICES={visible}" * (visible is not None)
    return None


def _driver_cuda_version() -> tuple[int, int] | None:
    """Returns the newest version of CUDA that the driver supports, if there is a driver."""
    version = ctypes.c_int()  # 12040 stands for 12.4
    try:
        status = ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return divmod(version.value // 10, 100) if status == 0 else None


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
