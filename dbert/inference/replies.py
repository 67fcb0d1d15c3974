"""Greedy replies, as the paper decodes them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dbert.data.pack import Limits, frame_turns
from dbert.data.tokenizer import Tokenizer
from dbert.model.dialogbert import DialogBert


def pad_contexts(contexts: Sequence[Sequence[str]], tokenizer: Tokenizer, limits: Limits) -> tuple[Tensor, Tensor]:
    """`input_ids` and `attention_mask`, with turns framed and cut as `prepare` does it."""
    input_ids = torch.full((len(contexts), limits.context_turns, limits.max_turn_tokens), tokenizer.pad_id)
    mask = torch.zeros_like(input_ids)
    for row, context in enumerate(contexts):
        for place, tokens in enumerate(frame_turns(context[-limits.context_turns :], tokenizer, limits).turns()):
            input_ids[row, place, : len(tokens)] = torch.tensor(tokens)
            mask[row, place, : len(tokens)] = 1
    return input_ids, mask


@torch.inference_mode()
def greedy_replies(model: DialogBert, tokenizer: Tokenizer, contexts: Sequence[Sequence[str]]) -> list[str]:
    limits = Limits(max_turn_tokens=model.config.max_turn_tokens, context_turns=model.config.context_turns)
    memory = model.encode(*(tensor.to(model.device) for tensor in pad_contexts(contexts, tokenizer, limits)))
    replies = torch.full((len(contexts), 1), tokenizer.cls_id, device=model.device)
    ended = torch.zeros(len(contexts), dtype=torch.bool, device=model.device)
    while replies.shape[1] < limits.max_turn_tokens - 1 and not ended.all():
        tokens = model.decode(replies, memory)[:, -1].argmax(-1).masked_fill(ended, tokenizer.pad_id)
        replies = torch.cat([replies, tokens[:, None]], dim=1)
        ended |= tokens == tokenizer.sep_id
    return [tokenizer.decode(reply) for reply in replies.tolist()]
