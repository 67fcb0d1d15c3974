"""Keeps the dialogues that score a classifier out of its training.

Dialogues are copies if they have the same tokens. A group falls on one side, and train has no copy of a scored row.
"""

import logging
from collections import defaultdict
from dataclasses import replace
from itertools import chain, compress, pairwise

import numpy as np

from dbert.corpus.splits import SPLITS
from dbert.errors import UserError
from dbert.labelling.groups import BOILERPLATE_GROUPS, HashedRow, row_groups
from dbert.labelling.settings import LabelSettings
from dbert.labelling.task import Task
from dbert.packing.hashing import hash_runs
from dbert.packing.indices import lengths_of, offsets_of
from dbert.prepare.holdout import draw_holdout
from dbert.tokenizer.framing import frame_turns
from dbert.tokenizer.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_MOST_HELD_OUT = 1000  # by default
_DIALOGUES_AT_ONCE = 1000


def with_disjoint_splits(
    task: Task, tokenizer: Tokenizer, max_turn_tokens: int, settings: LabelSettings, finds_windows: bool = True
) -> Task:
    """Drops from train what validation or test has too, and holds out a validation split if there is none."""
    rows, sizes = _hash_dialogues(task, tokenizer, max_turn_tokens)
    groups, names = row_groups(rows, sizes, finds_windows), np.array([row.split for row in rows], object)
    is_left_out = _leaking_rows(rows, groups, names != "train")
    if "validation" not in task.splits and len(train := np.flatnonzero((names == "train") & ~is_left_out)):
        size = settings.holdout or min(_MOST_HELD_OUT, max(1, len(train) // 10))
        names[train[_draw_validation(groups[train], size, settings.schedule.seed)]] = "validation"
        is_left_out = _leaking_rows(rows, groups, names != "train")
    dialogues = list(chain.from_iterable(task.splits.values()))
    splits = {name: list(compress(dialogues, (names == name) & ~is_left_out)) for name in SPLITS}
    if is_left_out.any():
        logger.info(f"Left out of train: {is_left_out.sum():,} dialogues that copy or overlap with validation or test")
    if not splits["train"]:
        raise UserError(
            f"no dialogue is left to train on, beside the {(names != 'train').sum():,} held out: "
            + _why_none_is_left(task, tokenizer, max_turn_tokens)
        )
    return replace(task, splits={name: split for name, split in splits.items() if split})


def _hash_dialogues(task: Task, tokenizer: Tokenizer, max_turn_tokens: int) -> tuple[list[HashedRow], dict[int, int]]:
    """Replaces each turn of each split with the hash of its tokens. Also gives the count of tokens for each hash."""
    rows, sizes = [], dict[int, int]()
    for name, dialogues in task.splits.items():
        for start in range(0, len(dialogues), _DIALOGUES_AT_ONCE):
            batch = dialogues[start : start + _DIALOGUES_AT_ONCE]
            framed = frame_turns([turn for each in batch for turn in each.turns], tokenizer, max_turn_tokens)
            hashes = tuple(hash_runs(framed.tokens.astype(np.uint64), framed.turn_lengths).tolist())
            sizes.update(zip(hashes, (framed.turn_lengths - 2).tolist(), strict=True))  # less [CLS] and [SEP]
            spans = pairwise(offsets_of(lengths_of([each.turns for each in batch])).tolist())
            for dialogue, (first, stop) in zip(batch, spans, strict=True):
                rows.append(HashedRow(hashes[first:stop], name, dialogue.group))
    return rows, sizes


def _leaking_rows(rows: list[HashedRow], groups: np.ndarray, is_scored: np.ndarray) -> np.ndarray:
    """Returns [rows] bool: the train rows that share a group with a scored row, or copy one that is no boilerplate."""
    groups_with = defaultdict(set)
    for row, group in zip(rows, groups.tolist(), strict=True):
        groups_with[row.turns].add(group)
    scored = {row.turns for row in compress(rows, is_scored) if len(groups_with[row.turns]) <= BOILERPLATE_GROUPS}
    is_copy = np.array([row.turns in scored for row in rows])
    return (is_copy | np.isin(groups, groups[is_scored])) & ~is_scored


def _why_none_is_left(task: Task, tokenizer: Tokenizer, max_turn_tokens: int) -> str:
    turns = [turn for dialogue in task.splits["train"][:_DIALOGUES_AT_ONCE] for turn in dialogue.turns]
    tokens = frame_turns(turns, tokenizer, max_turn_tokens).tokens
    if (unknown := (tokens == tokenizer.unk_id).sum() / (len(tokens) - 2 * len(turns))) > 0.5:
        return f"{unknown:.0%} of the tokens are [UNK], so all look alike; use a model whose vocabulary suits this text"
    advice = "split the files by whole dialogues" if len(task.splits) > 1 else "give more, or a lower --holdout"
    return (
        f"copies count as one, as do those that share an id or overlap; {advice}, or pass --windows false if they "
        "overlap only by chance"
    )


def _draw_validation(groups: np.ndarray, size: int, seed: int) -> np.ndarray:
    """Returns [dialogues] bool: a seeded draw of whole groups, with about `size` dialogues, to hold out."""
    if (groups == groups[0]).all():
        return np.ones(len(groups), bool)
    order = np.random.default_rng(seed).permutation(len(groups))
    return np.isin(groups, groups[order[draw_holdout(np.arange(len(groups)), groups[order], size)]])
