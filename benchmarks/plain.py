"""The plain way to train DialogBERT: stock BERT modules, NUG alone, and every context padded to 9 x 30 tokens."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor, nn
from transformers import BertConfig, BertLMHeadModel, BertModel

from dbert.data.pack import unpack_dialogues
from dbert.data.split import Split
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import IGNORED_LABEL

BATCH = 32


@dataclass(frozen=True)
class PaddedBatch:
    contexts: Tensor  # [batch, turns and two marker turns, tokens], -1 on padding
    replies: Tensor  # [batch, tokens], -1 on padding


def padded_batches(split: Split) -> Iterator[PaddedBatch]:
    limits, tokenizer = split.manifest.limits, split.tokenizer
    opening, closing = ([tokenizer.cls_id, marker, tokenizer.sep_id] for marker in (tokenizer.cls_id, tokenizer.sep_id))
    samples: Iterator[tuple[list[list[int]], list[int]]] = (
        ([opening, *turns[max(0, index - limits.context_turns) : index], closing], turns[index])
        for turns in unpack_dialogues(split.packs())
        for index in range(1, len(turns))
    )
    while len(chunk := list(islice(samples, BATCH))) == BATCH:
        contexts = torch.full((BATCH, limits.context_turns + 2, limits.max_turn_tokens), -1)
        replies = torch.full((BATCH, limits.max_turn_tokens), -1)
        for row, (context, reply) in enumerate(chunk):
            replies[row, : len(reply)] = torch.tensor(reply)
            for place, turn in enumerate(context):
                contexts[row, place, : len(turn)] = torch.tensor(turn)
        yield PaddedBatch(contexts, replies)


class PlainDialogBert(nn.Module):
    def __init__(self, like: DialogBertConfig) -> None:
        super().__init__()

        def config(vocab_size: int, is_decoder: bool = False) -> BertConfig:
            return BertConfig(
                vocab_size=vocab_size,
                hidden_size=like.hidden_size,
                num_hidden_layers=like.num_hidden_layers,
                num_attention_heads=like.num_attention_heads,
                intermediate_size=like.intermediate_size,
                hidden_dropout_prob=like.dropout,
                attention_probs_dropout_prob=like.dropout,
                is_decoder=is_decoder,
                add_cross_attention=is_decoder,
                use_cache=False,
            )

        self.utterance_encoder = BertModel(config(like.vocab_size), add_pooling_layer=False)
        self.context_encoder = BertModel(config(vocab_size=1), add_pooling_layer=False)  # it looks up no tokens
        self.decoder = BertLMHeadModel(config(like.vocab_size, is_decoder=True))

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


def plain_steps(split: Split, like: DialogBertConfig, device: torch.device) -> Iterator[int]:
    """Trains in fp32, and yields each step's number of samples."""
    model = PlainDialogBert(like).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, fused=True)
    while True:
        for batch in padded_batches(split):
            model(PaddedBatch(batch.contexts.to(device), batch.replies.to(device))).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
            yield BATCH
