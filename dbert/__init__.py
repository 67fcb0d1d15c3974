"""Pretrain DialogBERT, a hierarchical dialogue model.

The names in `__all__` and the documented commands are the public interface. Everything else is internal.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dbert.model.dialogbert import DialogBert

__all__ = ["DialogBert"]


def __getattr__(name: str) -> Any:
    if name == "DialogBert":  # on demand, so that `dbert --help` need not import torch
        from dbert.model.dialogbert import DialogBert

        return DialogBert
    raise AttributeError(f"module 'dbert' has no attribute {name!r}")
