"""Samples to a packed batch."""

from dataclasses import dataclass

import numpy as np
import torch

from dbert.batch import Batch, Blocks, Counts, MaskedView, Ragged, RowMap, ShuffledView, as_index
from dbert.data.corruption import MASK_TURN, Corruption
from dbert.data.samples import Samples
from dbert.indices import offsets_of, ranges


@dataclass(frozen=True)
class Views:
    """The corrupted views of each context that go beside the clean one."""

    corruption: Corruption
    mask_turn: list[int]  # [CLS] [MASK] [SEP]
    masked: bool = True
    shuffled: bool = True


def collate(samples: Samples, views: Views | None = None) -> Batch:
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

    # The [SEP] of a cut reply is no target: the speaker did not stop there.
    reply_lengths = samples.turn_lengths[samples.replies] - 1 - samples.turn_is_cut[samples.replies]
    replies = Ragged.of(reply_lengths)
    return Batch(
        turn_tokens=as_index(turn_tokens),
        turns=Ragged.of(turn_lengths),
        windows=RowMap.of(vector_of(np.concatenate(view_turns)), len(turn_lengths)),
        views=Ragged.of(np.concatenate(view_lengths)),
        contexts=replies.shared.beside(samples.context_lengths),
        reply_inputs=as_index(samples.tokens_of(samples.replies, reply_lengths)),
        reply_targets=as_index(samples.tokens_of(samples.replies, reply_lengths, skip=1)),
        replies=replies,
        masked=masked,
        shuffled=shuffled,
        counts=Counts(len(samples.replies), int(reply_lengths.sum()), len(lengths)),
    )
