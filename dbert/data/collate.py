"""Samples to a packed batch."""

from dataclasses import dataclass

import numpy as np
import torch

from dbert.batch import NO_TOKEN, Batch, Blocks, Counts, MaskedView, Memories, Ragged, RowMap, ShuffledView, as_index
from dbert.data.corruption import MASK_TURN, Corruption
from dbert.data.samples import Samples
from dbert.indices import offsets_of, positions_in, ranges


@dataclass(frozen=True)
class Views:
    """The corrupted views of each context that go beside the clean one."""

    corruption: Corruption
    mask_turn: list[int]  # [CLS] [MASK] [SEP]
    masked: bool = True
    shuffled: bool = True


def collate(samples: Samples, views: Views | None = None, *, token_turns: int) -> Batch:
    """A reply attends to each token of the latest `token_turns` of its context."""
    # A dialogue's last turn is in no context, so the utterance encoder is spared it.
    encoded = np.unique(samples.context_turns)
    turn_lengths = samples.turn_lengths[encoded]
    turn_tokens = samples.tokens_of(encoded, turn_lengths)

    def vector_of(turns: np.ndarray) -> np.ndarray:
        return np.where(turns == MASK_TURN, len(encoded), np.searchsorted(encoded, turns))

    starts, lengths = samples.context_starts[samples.is_long], samples.context_lengths[samples.is_long]
    view_turns, view_lengths = [samples.context_turns], [samples.context_lengths]
    masked = shuffled = None

    if views and views.masked:
        turn_tokens = np.append(turn_tokens, views.mask_turn)
        turn_lengths = np.append(turn_lengths, len(views.mask_turn))
        hidden_rows = offsets_of(lengths)[:-1] + views.corruption.hidden_places
        shown = ranges(starts, lengths)
        masked = MaskedView(
            rows=as_index(samples.context_lengths.sum() + hidden_rows),
            turns=as_index(vector_of(shown[hidden_rows])),
            packs=as_index(samples.packs[samples.is_long]),
            turns_by_pack=Blocks.one_each(np.bincount(samples.turn_packs[encoded])),
        )
        shown[hidden_rows] = views.corruption.stand_ins
        view_turns.append(shown)
        view_lengths.append(lengths)

    if views and views.shuffled:
        places = views.corruption.shuffled_places
        gold_scores = (places + 1) / np.repeat(lengths, lengths)
        shuffled = ShuffledView(as_index(offsets_of(lengths)), torch.from_numpy(gold_scores).float())
        view_turns.append(np.repeat(starts, lengths) + places)
        view_lengths.append(lengths)

    windows, reply_lengths = vector_of(np.concatenate(view_turns)), samples.reply_lengths
    memory_lengths = samples.memory_lengths(token_turns)
    rows, places = _memory_rows(samples.context_lengths, windows, turn_lengths, token_turns)
    # A block of short replies with long memories would make all blocks of memories wide, and mostly padding.
    replies = Ragged.of(reply_lengths, least_room=memory_lengths // (4 + token_turns))
    memories = Memories(
        turns=RowMap.of(rows, len(windows)),
        token_states=RowMap.of(places, len(turn_tokens)) if token_turns else None,
        tokens=as_index(np.where(places < 0, NO_TOKEN, turn_tokens[places].astype(np.int64))),
        blocks=replies.shared.beside(memory_lengths),
    )
    return Batch(
        turn_tokens=as_index(turn_tokens),
        turns=Ragged.of(turn_lengths),
        windows=RowMap.of(windows, len(turn_lengths)),
        views=Ragged.of(np.concatenate(view_lengths)),
        memories=memories,
        reply_inputs=as_index(samples.tokens_of(samples.replies, reply_lengths)),
        reply_targets=as_index(samples.reply_targets),
        replies=replies,
        masked=masked,
        shuffled=shuffled,
        counts=Counts(len(samples.replies), int(reply_lengths.sum()), len(lengths)),
    )


def _memory_rows(
    context_lengths: np.ndarray, windows: np.ndarray, turn_lengths: np.ndarray, token_turns: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each row of the memories, its context row, and its place in the turn tokens or else -1."""
    ends, read = offsets_of(context_lengths)[1:], np.minimum(context_lengths, token_turns)
    # A memory is made of runs: one row for each turn, and then many for each turn that is read token by token.
    run_rows = ranges(
        np.stack([ends - context_lengths, ends - read], 1).ravel(), np.stack([context_lengths, read], 1).ravel()
    )
    is_read = positions_in(context_lengths + read) >= np.repeat(context_lengths, context_lengths + read)
    turns = windows[run_rows]
    run_lengths = np.where(is_read, turn_lengths[turns], 1)
    places = ranges(np.where(is_read, offsets_of(turn_lengths)[turns], -1), run_lengths)
    return np.repeat(run_rows, run_lengths), places
