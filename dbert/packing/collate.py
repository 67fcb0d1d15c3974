"""Collates samples into a packed batch."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F

from dbert.packing.batch import (
    NO_TOKEN,
    Batch,
    CandidateView,
    Counts,
    MaskedView,
    Memories,
    Ragged,
    RowMap,
    RowSums,
    ShuffledView,
    as_index,
)
from dbert.packing.blocks import choose_paired_blocks
from dbert.packing.corruption import MASK_TURN, Corruption
from dbert.packing.indices import offsets_of, positions_in, ranges, starts_in_blocks
from dbert.packing.pack import Limits
from dbert.packing.samples import Samples
from dbert.packing.shapes import Shapes, block_width, memory_width
from dbert.packing.speakers import speaker_features, without_roles


@dataclass(frozen=True)
class Views:
    """Says which corrupted views of each context go beside the clean one."""

    corruption: Corruption
    mask_turn: list[int]  # [CLS] [MASK] [SEP]
    masked: bool = True
    shuffled: bool = True


@dataclass(frozen=True)
class _Turns:
    """Holds the turns that are encoded: those that some context holds, and any candidates."""

    numbers: np.ndarray  # among the samples' turns; the mask turn comes after them, and has none
    lengths: np.ndarray
    tokens: np.ndarray
    in_contexts: np.ndarray  # those of `numbers` that some context holds

    def vectors_of(self, turns: np.ndarray) -> np.ndarray:
        """Returns the row of each of these turns among the encoded turn vectors."""
        return np.where(turns == MASK_TURN, len(self.numbers), np.searchsorted(self.numbers, turns))


def collate(
    samples: Samples,
    views: Views | None = None,
    shapes: Shapes | None = None,
    *,
    token_turns: int,
    roles: Mapping[int, int],
    candidates: bool = False,
) -> Batch:
    """Builds every index that the model needs.

    A reply attends to each token of the latest `token_turns`. With `candidates`, the replies are encoded as turns too.
    `roles` are the model's `role_numbers`.
    """
    shapes = shapes or Shapes()
    turns = _encoded_turns(samples, views.mask_turn if views and views.masked else [], candidates)
    starts, lengths = samples.context_starts[samples.is_long], samples.context_lengths[samples.is_long]
    view_turns = [samples.context_turns]
    if views and views.masked:
        view_turns.append(ranges(starts, lengths))
        view_turns[-1][offsets_of(lengths)[:-1] + views.corruption.hidden_places] = views.corruption.stand_ins
    if views and views.shuffled:
        view_turns.append(np.repeat(starts, lengths) + views.corruption.shuffled_places)
    windows = turns.vectors_of(np.concatenate(view_turns))

    encoded = Ragged.of_turns(turns.lengths, shapes)
    contexts = Ragged.of(np.concatenate([samples.context_lengths, *[lengths] * (len(view_turns) - 1)]), shapes, "views")
    replies, memories = _replies_and_memories(samples, turns, token_turns, encoded.rows, contexts.rows, shapes)
    masked = shuffled = None
    if views and views.masked:
        masked = _masked_view(samples, turns, views.corruption, encoded.count, shapes)
    if views and views.shuffled:
        shuffled = _shuffled_view(lengths, views.corruption, len(windows), contexts.rows, shapes)
    return Batch(
        turn_tokens=as_index(turns.tokens, encoded.rows),
        turns=encoded,
        windows=RowMap.of(windows, encoded.count, contexts.rows),
        views=contexts,
        speakers=_speakers(samples, views, roles, contexts.rows),
        memories=memories,
        reply_inputs=as_index(samples.tokens_of(samples.replies, samples.reply_lengths), replies.rows),
        reply_targets=as_index(samples.reply_targets, replies.rows, NO_TOKEN),
        replies=replies,
        masked=masked,
        shuffled=shuffled,
        candidates=_candidate_view(samples, turns, encoded.count, contexts.rows, shapes) if candidates else None,
        counts=Counts(
            samples=len(samples.replies),
            reply_tokens=int(samples.reply_lengths.sum()),
            long_contexts=len(lengths),
            turn_tokens=int(samples.turn_lengths[turns.in_contexts].sum()),
            context_turns=int(samples.context_lengths.sum()),
            long_context_turns=int(lengths.sum()),
            last_turn_tokens=int(samples.turn_lengths[np.setdiff1d(samples.replies, turns.in_contexts, True)].sum()),
        ),
        has_fixed_shapes=shapes.are_fixed,
    )


def longest_sequences(limits: Limits, token_turns: int) -> dict[str, int]:
    """Returns the most that each `.longest` dimension of a batch can be under these limits."""
    return {
        "turns.longest": limits.max_turn_tokens,
        "views.longest": limits.context_turns,
        "replies.longest": limits.max_turn_tokens - 1,
        "memories.longest": limits.context_turns + min(token_turns, limits.context_turns) * limits.max_turn_tokens,
    }


def _encoded_turns(samples: Samples, mask_turn: list[int], candidates: bool) -> _Turns:
    in_contexts = np.unique(samples.context_turns)
    numbers = np.union1d(in_contexts, samples.candidates) if candidates else in_contexts
    lengths = samples.turn_lengths[numbers]
    tokens = samples.tokens_of(numbers, lengths).astype(np.int64)
    if mask_turn:
        return _Turns(numbers, np.append(lengths, len(mask_turn)), np.append(tokens, mask_turn), in_contexts)
    return _Turns(numbers, lengths, tokens, in_contexts)


def _speakers(samples: Samples, views: Views | None, roles: Mapping[int, int], rows: int) -> torch.Tensor:
    """Returns the speakers' features for each context row. MUR hides what a turn says, and not who says it."""
    lengths = samples.context_lengths
    features = speaker_features(samples.turn_speakers[samples.context_turns], lengths, samples.repliers, roles)
    if views:
        features = without_roles(features, np.repeat(views.corruption.hides_roles, lengths))
    if views and views.masked:
        features = np.concatenate([features, features[np.repeat(samples.is_long, lengths)]])
    return F.pad(as_index(features), (0, 0, 0, rows - len(features)))


def _masked_view(samples: Samples, turns: _Turns, corruption: Corruption, vectors: int, shapes: Shapes) -> MaskedView:
    starts, lengths = samples.context_starts[samples.is_long], samples.context_lengths[samples.is_long]
    count, packs = shapes.size("masked.count", len(lengths)), samples.turn_packs[turns.in_contexts]
    shape, rows = (shapes.size("packs", packs.max() + 1), vectors), turns.vectors_of(turns.in_contexts)
    turn_packs = np.full(vectors, -1)
    turn_packs[rows] = packs
    return MaskedView(
        rows=as_index(samples.context_lengths.sum() + offsets_of(lengths)[:-1] + corruption.hidden_places, count),
        turns=as_index(turns.vectors_of(starts + corruption.hidden_places), count, -1),
        turn_packs=as_index(turn_packs),
        pack_sums=RowSums.of(packs, rows, shape, terms=vectors),
    )


def _shuffled_view(
    lengths: np.ndarray, corruption: Corruption, end: int, context_rows: int, shapes: Shapes
) -> ShuffledView:
    """Builds DUOR's view, whose context rows are the last before `end`."""
    real_rows = int(lengths.sum())
    rows = shapes.size("shuffled.rows", max(real_rows, shapes.are_fixed))  # a spare context needs a row to point at
    spare = shapes.size("shuffled.count", len(lengths) + 1) - len(lengths) if shapes.are_fixed else 0
    # Evenly, since the kernel gives each context to one block of threads.
    spare_ends = real_rows + (rows - real_rows) * np.arange(1, spare + 1) // max(spare, 1)
    gold_scores = torch.from_numpy((corruption.shuffled_places + 1) / np.repeat(lengths, lengths)).float()
    return ShuffledView(
        rows=RowMap.of(np.arange(end - real_rows, end), context_rows, rows),
        offsets=as_index(np.append(offsets_of(lengths), spare_ends)),
        gold_scores=F.pad(gold_scores, (0, rows - real_rows)),
    )


def _candidate_view(samples: Samples, turns: _Turns, vectors: int, context_rows: int, shapes: Shapes) -> CandidateView:
    candidates, count = samples.candidates, shapes.size("samples", len(samples.replies))
    size = max(count, shapes.size("candidates", len(candidates)))
    return CandidateView(
        contexts=RowMap.of(offsets_of(samples.context_lengths)[1:] - 1, context_rows, count),
        candidates=RowMap.of(turns.vectors_of(candidates), vectors, size),
        packs=as_index(samples.turn_packs[candidates], size, -1),
        dialogues=as_index(samples.turn_dialogues[candidates], size),
        hashes=as_index(samples.hashes_of(candidates), size),
        pack_count=as_index(samples.turn_packs[-1:] + 1),
    )


def _replies_and_memories(
    samples: Samples, turns: _Turns, token_turns: int, token_rows: int, context_rows: int, shapes: Shapes
) -> tuple[Ragged, Memories]:
    """Packs the replies into blocks, and each one's memory into the memory block of the same number."""
    lengths, memory_lengths = samples.reply_lengths, samples.memory_lengths(token_turns)
    reply_width = block_width(shapes.size("replies.longest", lengths.max()))
    rows_a_reply_row = shapes.size("memories.rows", memory_lengths.sum()) / shapes.size("replies.rows", lengths.sum())
    width = memory_width(shapes.size("memories.longest", memory_lengths.max()), rows_a_reply_row * reply_width)
    chosen = choose_paired_blocks(lengths, reply_width, memory_lengths, width)
    replies = Ragged.of(lengths, shapes, "replies", chosen)

    rows, places = _memory_rows(samples, turns, token_turns)
    slots, is_token = ranges(starts_in_blocks(memory_lengths, chosen, width), memory_lengths), places >= 0
    tokens, segment_ids = np.full((2, len(replies.shared.segment_ids) * width), [[NO_TOKEN], [-1]])
    tokens[slots[is_token]] = turns.tokens[places[is_token]]
    segment_ids[slots] = np.repeat(np.arange(len(lengths)), memory_lengths)
    clean_rows = shapes.size("memories.turns", samples.context_lengths.sum())
    sums = RowSums.of(
        np.append(slots, slots[is_token]),
        np.append(rows, clean_rows + places[is_token]),
        shape=(len(segment_ids), clean_rows + (token_rows if token_turns else 0)),
        terms=shapes.size("memories.terms", len(slots) + is_token.sum()),
    )
    clean = RowMap.of(np.arange(samples.context_lengths.sum()), context_rows, clean_rows)
    return replies, Memories(clean, sums, as_index(tokens).view(-1, width), as_index(segment_ids).view(-1, width))


def _memory_rows(samples: Samples, turns: _Turns, token_turns: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each row of the memories, its context row, and its place in the turn tokens or else -1."""
    lengths = samples.context_lengths
    ends, read = offsets_of(lengths)[1:], np.minimum(lengths, token_turns)
    # A memory is made of runs: one row for each turn, and then many for each turn that is read token by token.
    run_rows = ranges(np.stack([ends - lengths, ends - read], 1).ravel(), np.stack([lengths, read], 1).ravel())
    is_read = positions_in(lengths + read) >= np.repeat(lengths, lengths + read)
    run_turns = turns.vectors_of(samples.context_turns)[run_rows]
    run_lengths = np.where(is_read, turns.lengths[run_turns], 1)
    places = ranges(np.where(is_read, offsets_of(turns.lengths)[run_turns], -1), run_lengths)
    return np.repeat(run_rows, run_lengths), places
