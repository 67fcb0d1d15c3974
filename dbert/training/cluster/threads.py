"""Keeps torch's CPU threads to a rank's share of the cores. Slurm's and DeepSpeed's launchers set no limit."""

import ctypes
import os

import torch


def share_cores() -> None:
    """Divides the cores among this machine's ranks. Ranks with a GPU use them too, to initialise and to save."""
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, torch.get_num_threads() // int(os.environ.get("LOCAL_SIZE", "1"))))


def use_one_openmp_thread() -> None:
    """Limits the calling thread to one OpenMP thread. `torch.set_num_threads` would limit later threads too."""
    if torch.backends.openmp.is_available():
        torch.get_num_threads()  # torch sets a thread's count at its first use, which would undo the next line
        ctypes.CDLL(torch._C.__file__).omp_set_num_threads(1)  # of the OpenMP library that torch is linked with
