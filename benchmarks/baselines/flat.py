"""Holds the flat baselines, from transformers, whose context is its turns' tokens, end to end.

They are judged at equal time, so they are spared what would only slow them: most padding, logits that nothing scores,
and dropout on attention weights, which has no fused kernel on a CPU.
"""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import BartConfig, BartModel, GPT2Config, GPT2Model

from benchmarks.baselines.training import Baseline
from dbert.data.frequencies import reply_token_counts
from dbert.data.mixture import Mixture
from dbert.model.config import DialogBertConfig
from dbert.model.networks import log_frequencies
from dbert.packing.batch import as_index
from dbert.packing.indices import mask_of, offsets_of, ranges
from dbert.packing.pack import PACK_TOKENS
from dbert.packing.samples import Samples

_IGNORED = -1  # on padding, and as the label of a token that is only read
_LENGTH_GROUPS = {"cpu": 4, "cuda": 1}  # on a GPU, more calls would cost more than padding does
_MOST_BART_LAYERS = 6  # the paper's base size is BART's own, with half of BERT's layers in each stack


class FlatBaseline(Baseline):
    """Ties the output layer to the token embeddings, as the models' own heads do. Its bias starts as dbert's does."""

    model: BartModel | GPT2Model

    def __init__(self, like: DialogBertConfig) -> None:
        super().__init__(like)
        self.vocabulary_bias = nn.Parameter(torch.zeros(like.vocab_size))

    @torch.no_grad()
    def start_from(self, data: Mixture) -> None:
        self.vocabulary_bias.copy_(log_frequencies(reply_token_counts(data)))

    def padded(self, rows: np.ndarray, lengths: np.ndarray) -> Tensor:
        """Cuts `rows` into sequences of `lengths`, and returns them as [sequences, longest] on the device."""
        table = np.full((len(lengths), lengths.max()), _IGNORED)
        table[mask_of(lengths)] = rows
        return as_index(table).to(self.device)

    def losses(self, states_of: Callable[[np.ndarray], Tensor], lengths: np.ndarray, labels: Tensor) -> Tensor:
        """Returns each row's summed cross-entropy. `states_of` runs the model on a group of rows of similar length."""
        losses = torch.zeros(len(labels), device=self.device)
        table = self.model.get_input_embeddings().get_parameter("weight")
        for group in np.array_split(np.argsort(lengths), min(_LENGTH_GROUPS[self.device.type], len(lengths))):
            states = states_of(group)
            wanted = labels[group, : states.shape[1]]
            rows, places = (wanted != _IGNORED).nonzero(as_tuple=True)
            logits = F.linear(states[rows, places], table, self.vocabulary_bias)
            token_losses = F.cross_entropy(logits.float(), wanted[rows, places], reduction="none")
            losses = losses.index_add(0, as_index(group).to(self.device)[rows], token_losses)
        return losses


class Bart(FlatBaseline):
    def __init__(self, like: DialogBertConfig) -> None:
        super().__init__(like)
        stack = {
            "layers": min(like.num_hidden_layers, _MOST_BART_LAYERS),
            "attention_heads": like.num_attention_heads,
            "ffn_dim": like.intermediate_size,
        }
        config = BartConfig(
            vocab_size=like.vocab_size,
            d_model=like.hidden_size,
            max_position_embeddings=like.context_turns * like.max_turn_tokens,
            dropout=like.dropout,
            pad_token_id=like.pad_token_id,
            use_cache=False,
        )
        config.update({f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in stack.items()})
        self.model = BartModel(config)

    def reply_losses(self, samples: Samples) -> Tensor:
        (starts, lengths), reply_lengths = _context_spans(samples), samples.reply_lengths
        contexts = self.padded(samples.tokens[ranges(starts, lengths)], lengths)
        replies = self.padded(samples.tokens_of(samples.replies, reply_lengths), reply_lengths)

        def states_of(group: np.ndarray) -> Tensor:
            context, reply = contexts[group, : lengths[group].max()], replies[group, : reply_lengths[group].max()]
            return self.model(context.clamp(min=0), context != _IGNORED, reply.clamp(min=0)).last_hidden_state

        return self.losses(states_of, lengths, self.padded(samples.reply_targets, reply_lengths))


class Gpt2(FlatBaseline):
    """Trains on a whole dialogue at once, as DialoGPT does, and so reads each token once."""

    def __init__(self, like: DialogBertConfig) -> None:
        super().__init__(like)
        config = GPT2Config(
            vocab_size=like.vocab_size,
            n_positions=max(PACK_TOKENS, 2 * (like.context_turns + 1) * like.max_turn_tokens),
            n_embd=like.hidden_size,
            n_layer=like.num_hidden_layers,
            n_head=like.num_attention_heads,
            n_inner=like.intermediate_size,
            activation_function="gelu_pytorch_tanh",  # GPT-2's own, in one kernel
            resid_pdrop=like.dropout,
            embd_pdrop=like.dropout,
            attn_pdrop=0.0,
            bos_token_id=like.decoder_start_token_id,
            eos_token_id=like.eos_token_id,
            use_cache=False,
        )
        self.model = GPT2Model(config)

    def reply_losses(self, samples: Samples) -> Tensor:
        starts, lengths = np.stack([_context_spans(samples), _reply_spans(samples)], axis=-1)  # [samples, 2] each
        is_scored = np.repeat(np.tile([False, True], len(lengths)), lengths.ravel())
        return self._text_losses(samples, ranges(starts.ravel(), lengths.ravel()), lengths.sum(1), is_scored)

    def training_loss(self, samples: Samples) -> Tensor:
        opens_dialogue = np.append(True, samples.context_starts[1:] > samples.replies[:-1])
        reply_starts, reply_lengths = _reply_spans(samples)
        starts = _context_spans(samples)[0][opens_dialogue]
        lengths = (reply_starts + reply_lengths)[np.roll(opens_dialogue, -1)] - starts
        places = ranges(starts, lengths)
        is_scored = np.isin(places, ranges(reply_starts, reply_lengths))
        return self._text_losses(samples, places, lengths, is_scored).sum() / reply_lengths.sum()

    def _text_losses(self, samples: Samples, places: np.ndarray, lengths: np.ndarray, is_scored: np.ndarray) -> Tensor:
        """Returns each text's loss. `places` index `samples.tokens`. Causal attention needs no padding mask."""
        texts = self.padded(samples.tokens[places], lengths).clamp(min=0)
        labels = self.padded(np.where(is_scored, samples.tokens[places + 1].astype(int), _IGNORED), lengths)
        return self.losses(
            lambda group: self.model(texts[group, : lengths[group].max()]).last_hidden_state, lengths, labels
        )


def _context_spans(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    """Returns where each context starts in `samples.tokens`, and its number of tokens."""
    offsets = offsets_of(samples.turn_lengths)
    starts = offsets[samples.context_starts]
    return starts, offsets[samples.context_starts + samples.context_lengths] - starts


def _reply_spans(samples: Samples) -> tuple[np.ndarray, np.ndarray]:
    return offsets_of(samples.turn_lengths)[samples.replies], samples.reply_lengths
