"""Refuses GPUs that torch cannot use, where DeepSpeed would only warn and train on the CPU."""

import ctypes
import os
import socket

import torch

from dbert.errors import UserError, one_line
from dbert.training.cluster import slurm

_OLDEST_DRIVERS = {12: 525, 13: 580}  # by CUDA's major version; a driver runs every minor one


def require_usable_gpus() -> None:
    """Raises a `UserError` if this process has GPUs and torch cannot start CUDA, unless the CPU was asked for."""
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
