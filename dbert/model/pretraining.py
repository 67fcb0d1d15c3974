"""The model as the trainer knows it: a packed batch in, losses out."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import DialogBert
from dbert.model.layers import Branch, Transformer
from dbert.model.layout import Packed, Summed
from dbert.model.memory import Memory
from dbert.model.settings import ObjectiveSettings
from dbert.ops import gather_rows
from dbert.packing.batch import Batch, Counts


class Pretraining(nn.Module):
    """Wraps a model whose config has the `heads` of these objectives."""

    def __init__(self, model: DialogBert, objectives: ObjectiveSettings) -> None:
        super().__init__()
        self.weights = objectives.weights
        self.model = model
        # ZeRO waits for a gradient for every parameter that asks for one.
        model.decoder.requires_grad_("nug" in self.weights)
        model.utterance_encoder.requires_grad_()  # its embeddings may be tied to the decoder's

    def checkpoint_activations(self) -> None:
        for module in self.modules():
            if isinstance(module, Transformer):
                module.gradient_checkpointing = True

    def checkpoint_selectively(self) -> None:
        """A branch keeps its input and its first projection, and recomputes LayerNorm, GELU, attention and memory."""
        for module in self.modules():
            if isinstance(module, Branch):
                module.selective_checkpointing = True

    def forward(self, batch: Batch, step_counts: Counts | Tensor) -> dict[str, Tensor]:
        """This batch's part of each mean loss of its step, and of their weighted sum, `loss` (Eq. 12).

        `step_counts` cover all ranks and micro-batches, so the parts add up to the same however the step is split.
        A CUDA graph takes them as a tensor, since it would freeze a number.
        """
        encoded = encode(self.model, batch)
        _, reply_tokens, long_contexts, *_ = step_counts
        long_contexts = long_contexts + (long_contexts == 0)
        losses = {}
        if "nug" in self.weights:
            losses["nug"] = self.model.decoder(*_replies(self.model, batch, encoded)) / reply_tokens
        if self.model.mur:
            losses["mur"] = self.model.mur(encoded.context_states, encoded.turn_vectors, batch.masked) / long_contexts
        if self.model.duor:
            losses["duor"] = self.model.duor(encoded.context_states, batch.shuffled) / long_contexts
        return {"loss": torch.stack([self.weights[name] * loss for name, loss in losses.items()]).sum(), **losses}


def spoiled_unless_finite(loss: Tensor) -> Tensor:
    """A step is skipped for its gradients alone, and an infinite loss can have finite ones. This makes them NaN."""
    return loss * (1 + 0 * loss.detach())


def model_from_weights(config: DialogBertConfig, weights: Mapping[str, Tensor]) -> DialogBert:
    """The plain model, in evaluation mode, around the weights of a `Pretraining`; it takes them without a copy."""
    with torch.device("meta"):
        model = DialogBert(config)
    each_once = {name: weights[f"model.{name}"] for name, _ in model.named_parameters()}
    model.load_state_dict(each_once, strict=False, assign=True)
    model.tie_weights()
    return model.eval()


@dataclass(frozen=True)
class Encoded:
    token_states: Tensor  # [turn tokens, hidden]
    turn_vectors: Tensor  # [turns, hidden]
    context_states: Tensor  # [context rows, hidden]: every view of every context


def encode(model: DialogBert, batch: Batch) -> Encoded:
    """In one call to each encoder."""
    turn_vectors, token_states = model.utterance_encoder(batch.turn_tokens, Packed(batch.turns))
    context_states = model.context_encoder(gather_rows(turn_vectors, batch.windows), Packed(batch.views))
    return Encoded(token_states, turn_vectors, context_states)


def reply_losses(model: DialogBert, batch: Batch) -> Tensor:
    """Eq. 5 for each reply of a batch that has no fixed shapes."""
    losses = model.decoder.token_losses(*_replies(model, batch, encode(model, batch)))
    return Packed(batch.replies).sum_of_each(losses)


def _replies(model: DialogBert, batch: Batch, encoded: Encoded) -> tuple[Tensor, Packed, Memory, Tensor]:
    """The decoder's arguments."""
    memories = batch.memories
    turn_states = gather_rows(encoded.context_states, memories.turns)
    token_states = encoded.token_states if model.config.token_turns else None
    memory = Memory(turn_states, Summed(memories), memories.tokens, token_states)
    return batch.reply_inputs, Packed(batch.replies), memory, batch.reply_targets
