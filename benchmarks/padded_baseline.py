"""Trains DialogBERT the usual way: stock BERT modules, NUG alone, and every context padded to 9 x 30 tokens."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import torch
from torch import Tensor, nn
from transformers import BertConfig, BertLMHeadModel, BertModel

from benchmarks.racing import LocalContender, Steps, steps_that_fill
from dbert.data.split import Split
from dbert.errors import UserError
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import IGNORED_LABEL
from dbert.packing.batch import Tensors
from dbert.packing.pack import unpack_dialogues
from dbert.training.cluster import hardware

_READY_BATCHES = 4  # all cost the same


@dataclass(frozen=True)
class PaddedBatch(Tensors):
    contexts: Tensor  # [batch, turns and two marker turns, tokens], -1 on padding
    replies: Tensor  # [batch, tokens], -1 on padding


def padded_batches(split: Split, size: int) -> Iterator[PaddedBatch]:
    """Yields batches of `size` samples, going through the split in order and without end."""
    limits, tokenizer = split.manifest.limits, split.tokenizer
    opening, closing = ([tokenizer.cls_id, marker, tokenizer.sep_id] for marker in (tokenizer.cls_id, tokenizer.sep_id))
    samples: Iterator[tuple[list[list[int]], list[int]]] = (
        ([opening, *turns[max(0, index - limits.context_turns) : index], closing], turns[index])
        for turns in cycle(unpack_dialogues(split.packs()))
        for index in range(1, len(turns))
    )
    while True:
        contexts = torch.full((size, limits.context_turns + 2, limits.max_turn_tokens), -1)
        replies = torch.full((size, limits.max_turn_tokens), -1)
        for row, (context, reply) in enumerate(islice(samples, size)):
            replies[row, : len(reply)] = torch.tensor(reply)
            for place, turn in enumerate(context):
                contexts[row, place, : len(turn)] = torch.tensor(turn)
        yield PaddedBatch(contexts, replies)


class PaddedDialogBert(nn.Module):
    def __init__(self, like: DialogBertConfig) -> None:
        super().__init__()

        def config(vocab_size: int, layers: int | None = None, is_decoder: bool = False) -> BertConfig:
            return BertConfig(
                vocab_size=vocab_size,
                hidden_size=like.hidden_size,
                num_hidden_layers=layers or like.num_hidden_layers,
                num_attention_heads=like.num_attention_heads,
                intermediate_size=like.intermediate_size,
                hidden_dropout_prob=like.dropout,
                attention_probs_dropout_prob=like.dropout,
                is_decoder=is_decoder,
                add_cross_attention=is_decoder,
                use_cache=False,
            )

        self.utterance_encoder = BertModel(config(like.vocab_size), add_pooling_layer=False)
        self.context_encoder = BertModel(config(1, like.context_layers), add_pooling_layer=False)  # it has no tokens
        self.decoder = BertLMHeadModel(config(like.vocab_size, is_decoder=True))
        self.decoder.loss_type = "ForCausalLM"  # its default, of which it would warn

    def forward(self, batch: PaddedBatch) -> Tensor:
        turns, turn_mask = batch.contexts.flatten(0, 1), batch.contexts[:, :, 0] >= 0
        vectors = self.utterance_encoder(turns.clamp(min=0), attention_mask=turns >= 0).last_hidden_state[:, 0]
        context = self.context_encoder(inputs_embeds=vectors.unflatten(0, turn_mask.shape), attention_mask=turn_mask)
        return self.decoder(
            batch.replies.clamp(min=0),
            attention_mask=batch.replies >= 0,
            encoder_hidden_states=context.last_hidden_state,
            encoder_attention_mask=turn_mask,
            labels=batch.replies.masked_fill(batch.replies < 0, IGNORED_LABEL),
        ).loss


@dataclass(frozen=True)
class PaddedBaseline:
    """Trains the padded model with AdamW, at the size of `like` and on `samples_a_step` samples for each update."""

    split: Split
    like: DialogBertConfig
    samples_a_step: int
    device: torch.device
    dtype: torch.dtype  # autocast's

    def steps(self, micro_batch: int) -> Steps:
        """Trains on a few prebuilt batches. It yields after each micro-batch, since a step can take a minute."""
        if self.device.type == "cpu":  # dbert's malloc settings. oneDNN keeps its kernels, which suits fixed shapes
            hardware.set_up(self.device, is_fp32=False)
        accumulation = math.ceil(self.samples_a_step / micro_batch)
        size = round(self.samples_a_step / accumulation)
        ready = [batch.to(self.device) for batch in islice(padded_batches(self.split, size), _READY_BATCHES)]
        with self.device:
            model = PaddedDialogBert(self.like).train()
        optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
        for number, batch in enumerate(cycle(ready)):
            with torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32):
                loss = model(batch)
            (loss / accumulation).backward()
            if number % accumulation == 0:  # first of all, so that Adam's state has its memory from the start
                nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                optimizer.zero_grad()
            yield size

    def best_micro_batch(self, candidates: Sequence[int], seconds: float) -> int:
        """Returns the fastest candidate size. It times each for `seconds`, from the smallest until one does not fit."""
        rates = {}
        for micro_batch in sorted({min(candidate, self.samples_a_step) for candidate in candidates}):
            try:
                with LocalContender(self.steps(micro_batch), self.device) as runner:
                    rates[micro_batch] = runner.lap(steps_that_fill(seconds, runner)).rate
            except torch.OutOfMemoryError:
                break
        if not rates:
            raise UserError("the padded baseline does not fit in memory; give smaller --plain_micro_batches")
        tried = ", ".join(f"{rate:,.1f} at {micro_batch}" for micro_batch, rate in rates.items())
        print(f"The padded baseline's samples a second, by micro-batch: {tried}", flush=True)
        return max(rates, key=rates.__getitem__)
