"""Wraps the model for the trainer: a packed batch goes in, and losses come out."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import DialogBert
from dbert.model.layers import Sublayer, Transformer
from dbert.model.objectives import OBJECTIVES
from dbert.model.packed_passes import encode_batch
from dbert.model.settings import ObjectiveSettings
from dbert.packing.batch import Batch, Counts


class Pretraining(nn.Module):
    """Computes the objectives' losses for a model whose config has their `heads`."""

    def __init__(self, model: DialogBert, objectives: ObjectiveSettings) -> None:
        super().__init__()
        self.weights = objectives.weights
        self.model = model
        # ZeRO waits for a gradient for every parameter that asks for one.
        model.decoder.requires_grad_("nug" in self.weights)
        model.utterance_encoder.requires_grad_()  # its embeddings may be tied to the decoder's

    def checkpoint_activations(self) -> None:
        """Makes the backward pass recompute each whole layer."""
        for module in self.modules():
            if isinstance(module, Transformer):
                module.gradient_checkpointing = True

    def checkpoint_selectively(self) -> None:
        """Makes each sublayer keep only its input and its first projection, and recompute its cheap activations."""
        for module in self.modules():
            if isinstance(module, Sublayer):
                module.selective_checkpointing = True

    def forward(self, batch: Batch, step_counts: Counts | Tensor) -> dict[str, Tensor]:
        """Returns this batch's part of each mean loss of its step, and of their weighted sum, `loss` (Eq. 12).

        `step_counts` cover all ranks and micro-batches, so the parts add up to the same however the step is split.
        A CUDA graph takes them as a tensor, since it would freeze a number.
        """
        encoded, losses = encode_batch(self.model, batch), {}
        counts: dict[str, Any] = dict(zip(Counts._fields, step_counts, strict=True))
        for name in self.weights:
            count = counts[OBJECTIVES[name].mean_over]
            losses[name] = OBJECTIVES[name].loss(self.model, batch, encoded) / (count + (count == 0))
        return {"loss": torch.stack([self.weights[name] * loss for name, loss in losses.items()]).sum(), **losses}


def nan_unless_finite(loss: Tensor) -> Tensor:
    """Gives an infinite loss NaN gradients. It may have finite ones, and only the gradients get a step skipped."""
    return loss * (1 + 0 * loss.detach())


def model_from_weights(config: DialogBertConfig, weights: Mapping[str, Tensor]) -> DialogBert:
    """Builds the plain model, in evaluation mode, around the weights of a `Pretraining`, without copying them."""
    with torch.device("meta"):
        model = DialogBert(config)
    untied = {name: weights[f"model.{name}"] for name, _ in model.named_parameters()}
    model.load_state_dict(untied, strict=False, assign=True)
    model.tie_weights()
    return model.eval()
