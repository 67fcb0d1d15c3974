"""Decodes replies to encoded contexts: greedily, by sampling, or by beam search."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from transformers import (
    LogitsProcessor,
    LogitsProcessorList,
    MinLengthLogitsProcessor,
    NoRepeatNGramLogitsProcessor,
    RepetitionPenaltyLogitsProcessor,
    TopKLogitsWarper,
    TopPLogitsWarper,
)

from dbert.inference.bans import Bans
from dbert.inference.characters import WholeCharacters
from dbert.inference.settings import Decoding
from dbert.model.cache import empty_cache
from dbert.model.dialogbert import DialogBert, shift_right
from dbert.model.dialogbert_model import Encoding
from dbert.tokenizer.tokenizer import Tokenizer


@dataclass(frozen=True)
class Constraints:
    """Holds the rules that keep a reply to valid text, however its tokens are chosen."""

    bans: Bans
    processors: LogitsProcessorList
    prefix: LogitsProcessor | None = None  # it comes after all other processors

    @classmethod
    def of(cls, tokenizer: Tokenizer, longest_reply: int) -> Self:
        processors = [WholeCharacters(tokenizer, longest_reply)] if tokenizer.keeps_spaces else []
        return cls(Bans.of(tokenizer), LogitsProcessorList(processors))

    def starting_with(self, prefix: LogitsProcessor) -> Self:
        return replace(self, prefix=prefix)


@dataclass(frozen=True)
class _WithoutStartToken(LogitsProcessor):
    """Hides the start token from a rule against repeats, since GPT-2's is also its end token."""

    processor: LogitsProcessor

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        return self.processor(input_ids[:, 1:], scores) if input_ids.shape[1] > 1 else scores


def decode(
    model: DialogBert, contexts: Encoding, numbers: range, decoding: Decoding, constraints: Constraints
) -> Tensor:
    """Returns the replies, padded to [contexts, tokens]. A context's number, not its place, seeds its sampling."""
    rules = [*constraints.processors, *_requested_processors(decoding, model), constraints.prefix]
    bans, processors = constraints.bans, LogitsProcessorList(filter(None, rules))
    if decoding.num_beams > 1:
        return model.generate(
            encoder_outputs=contexts,
            num_beams=decoding.num_beams,
            do_sample=False,
            logits_processor=processors,
            no_repeat_ngram_size=0,  # the processors have what was asked for, whatever the folder says
            **vars(bans),
        )

    # Not `generate`, which would go on working on each finished reply until the batch's longest has ended.
    config, memory, cache = model.config, contexts.memory, empty_cache()
    replies = torch.full((len(numbers), config.longest_reply), config.pad_token_id, device=model.device)
    draws = _uniform_draws(decoding.seed, numbers, config.longest_reply).to(model.device) if decoding.samples else None
    never, not_first = (replies.new_tensor(ids) for ids in (bans.suppress_tokens, bans.begin_suppress_tokens))
    unfinished = torch.arange(len(numbers), device=model.device)
    tokens = torch.full_like(unfinished, config.decoder_start_token_id)
    for place in range(config.longest_reply):
        logits = model.decoder.next_logits(tokens[:, None], memory, cache)[:, 0]
        logits.index_fill_(1, never if place else torch.cat([never, not_first]), -torch.inf)
        so_far = shift_right(replies[unfinished, : place + 1], config.decoder_start_token_id)
        for processor in processors:
            logits = processor(so_far, logits)
        tokens = logits.argmax(-1) if draws is None else _sample(logits, draws[unfinished, place], decoding)
        replies[unfinished, place] = tokens
        going_on = (tokens != config.eos_token_id).nonzero()[:, 0]
        if not len(going_on):
            break
        if len(going_on) < len(tokens):
            unfinished, tokens = unfinished[going_on], tokens[going_on]
            memory = memory.select(going_on)
            cache.batch_select_indices(going_on)
    return replies


def sample_contexts(model: DialogBert, count: int, constraints: Constraints) -> Tensor:
    """Returns the `input_ids` of contexts of up to two turns, which the model samples by talking to itself."""
    config = model.config
    start, end, pad = config.decoder_start_token_id, config.eos_token_id, config.pad_token_id
    contexts = F.pad(torch.tensor([[[start, end]]] * count, device=model.device), (0, config.longest_reply), value=pad)
    for seed in range(3):  # the first reply answers an empty turn, and is left out too
        replies = decode(model, model.encode(contexts), range(count), Decoding(temperature=1.0, seed=seed), constraints)
        ends = torch.where((replies == end).any(1, keepdim=True), pad, end)
        turns = torch.cat([torch.full_like(ends, start), replies, ends], dim=1)
        contexts = torch.cat([contexts, turns[:, None]], dim=1)[:, -min(2, config.context_turns) :]
    return contexts


def _requested_processors(decoding: Decoding, model: DialogBert) -> Iterator[LogitsProcessor]:
    if decoding.repetition_penalty != 1:
        yield _WithoutStartToken(RepetitionPenaltyLogitsProcessor(float(decoding.repetition_penalty)))
    if decoding.no_repeat_ngram_size:
        yield _WithoutStartToken(NoRepeatNGramLogitsProcessor(decoding.no_repeat_ngram_size))
    if decoding.min_tokens > 1:
        end = torch.tensor([model.config.eos_token_id], device=model.device)
        yield MinLengthLogitsProcessor(1 + decoding.min_tokens, end)  # it counts `[CLS]`


def _uniform_draws(seed: int, numbers: range, tokens: int) -> Tensor:
    return torch.from_numpy(np.stack([np.random.default_rng([seed, number]).random(tokens) for number in numbers]))


def _sample(logits: Tensor, draws: Tensor, decoding: Decoding) -> Tensor:
    """Samples a token for each row: the one at which the running sum of probabilities passes its uniform draw."""
    scores = (logits.double() - logits.amax(-1, keepdim=True)) / (decoding.temperature or 1)
    if decoding.top_k:
        scores = TopKLogitsWarper(decoding.top_k)(None, scores)
    if decoding.top_p:
        scores = TopPLogitsWarper(decoding.top_p)(None, scores)
    running_sums = scores.softmax(-1).cumsum(-1)
    return torch.searchsorted(running_sums, draws[:, None] * running_sums[:, -1:], right=True)[:, 0]
