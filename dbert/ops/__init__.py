"""Provides the ops that have custom kernels. docs/gpu.md describes them."""

from dbert.ops.choice import choose_kernels, dorn_loss, dropout_mask, gather_rows, sum_rows

__all__ = ["choose_kernels", "dorn_loss", "dropout_mask", "gather_rows", "sum_rows"]
