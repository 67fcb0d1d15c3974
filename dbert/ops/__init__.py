"""The ops that dbert computes its own way. docs/kernels.md is their manual."""

from dbert.ops.choice import choose_kernels, dorn_loss, dropout_mask, gather_rows, sum_rows

__all__ = ["choose_kernels", "dorn_loss", "dropout_mask", "gather_rows", "sum_rows"]
