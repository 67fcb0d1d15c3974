"""The ops that have CUDA kernels. docs/kernels.md is their manual."""

from dbert.ops.choice import choose_kernels, dorn_loss, gather_rows, sum_rows

__all__ = ["choose_kernels", "dorn_loss", "gather_rows", "sum_rows"]
