"""Pretrain, fine-tune and use DialogBERT, a hierarchical dialogue model.

The names in `__all__`, as docs/inference.md uses them, and the documented commands are the public interface. Everything
else is internal. Importing any of these names registers the model with the `Auto` classes of transformers.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dbert.inference.auto import (
        DialogBert,
        DialogBertForSequenceClassification,
        DialogBertModel,
        DialogBertProcessor,
        Responder,
    )

__all__ = ["DialogBert", "DialogBertForSequenceClassification", "DialogBertModel", "DialogBertProcessor", "Responder"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # on demand, so that `dbert --help` need not import torch
        from dbert.inference import auto

        return getattr(auto, name)
    raise AttributeError(f"module 'dbert' has no attribute {name!r}")
