"""The model as the trainer knows it: a packed batch in, losses out."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.fx.experimental import _config as shapes_config

from dbert.batch import Batch, Counts
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import DialogBert
from dbert.model.layers import Layer, Memory, Transformer
from dbert.model.layout import Gathered, Packed
from dbert.model.objectives import ObjectiveSettings
from dbert.ops import gather_rows


class Pretraining(nn.Module):
    """Wraps a model whose config has the `heads` of these objectives."""

    def __init__(self, model: DialogBert, objectives: ObjectiveSettings) -> None:
        super().__init__()
        self.weights = objectives.weights
        self.model = model
        # ZeRO waits for a gradient for every parameter that asks for one.
        model.decoder.requires_grad_("nug" in self.weights)

    def checkpoint_activations(self) -> None:
        for module in self.modules():
            if isinstance(module, Transformer):
                module.gradient_checkpointing = True

    def compile_layers(self, backend: str = "inductor") -> None:
        """One graph then serves all encoder layers, and another the decoder's, for any number of blocks."""
        # Or it would compile again when two sizes that were equal by chance differ, and once more for the dropout rate.
        shapes_config.use_duck_shape, torch._dynamo.config.specialize_float = False, True
        for module in self.modules():
            if isinstance(module, Layer):
                module.compile(backend=backend, dynamic=True)

    def forward(self, batch: Batch, step_counts: Counts) -> dict[str, Tensor]:
        """This batch's part of each mean loss of its step, and of their weighted sum, `loss` (Eq. 12).

        `step_counts` cover all ranks and micro-batches, so the parts add up to the same however the step is split.
        """
        turn_vectors, context_states = encode(self.model, batch)
        long_contexts = max(step_counts.long_contexts, 1)
        losses = {}
        if "nug" in self.weights:
            losses["nug"] = self.model.decoder(*_replies(batch, context_states)) / step_counts.reply_tokens
        if self.model.mur:
            losses["mur"] = self.model.mur(context_states, turn_vectors, batch.masked) / long_contexts
        if self.model.duor:
            losses["duor"] = self.model.duor(context_states, batch.shuffled) / long_contexts
        return {"loss": torch.stack([self.weights[name] * loss for name, loss in losses.items()]).sum(), **losses}


def model_from_weights(config: DialogBertConfig, weights: Mapping[str, Tensor]) -> DialogBert:
    """The plain model, in evaluation mode, around the weights of a `Pretraining`; it takes them without a copy."""
    with torch.device("meta"):
        model = DialogBert(config)
    model.load_state_dict({name: weights[f"model.{name}"] for name in model.state_dict()}, assign=True)
    return model.eval()


def encode(model: DialogBert, batch: Batch) -> tuple[Tensor, Tensor]:
    """Each turn's vector, and the states of every view of every context, in one call to each encoder."""
    turn_vectors = model.utterance_encoder(batch.turn_tokens, Packed(batch.turns))
    return turn_vectors, model.context_encoder(gather_rows(turn_vectors, batch.windows), Packed(batch.views))


def reply_losses(model: DialogBert, batch: Batch) -> tuple[Tensor, Tensor]:
    """Eq. 5 for each reply, and the number of tokens that it is a sum over."""
    losses = model.decoder.token_losses(*_replies(batch, encode(model, batch)[1]))
    replies = Packed(batch.replies)
    return replies.pad(losses[:, None]).sum((1, 2)), replies.mask.sum(1)


def _replies(batch: Batch, context_states: Tensor) -> tuple[Tensor, Packed, Memory, Tensor]:
    """The decoder's arguments."""
    clean = Memory(context_states[: len(batch.contexts.to_rows.sources)], Gathered(batch.contexts))
    return batch.reply_inputs, Packed(batch.replies), clean, batch.reply_targets
