"""Keeps the dialogues that score a classifier out of its training, by the rules of `prepare --holdout`.

Dialogues are copies if they have the same tokens. Copies fall on one side, and so does a family: the paths of a tree,
or the windows of one dialogue.
"""

import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from itertools import chain, compress, pairwise

import numpy as np

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.findings import Findings
from dbert.corpus.splits import SPLITS
from dbert.corpus.windows import Merged, Windows
from dbert.errors import UserError
from dbert.labelling.settings import LabelSettings
from dbert.labelling.task import Labelled, Task
from dbert.packing.indices import lengths_of, offsets_of
from dbert.prepare.hashing import hash_runs
from dbert.prepare.holdout import draw_holdout, groups_of
from dbert.prepare.spilt import digests
from dbert.tokenizer.framing import frame_turns
from dbert.tokenizer.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_MOST_HELD_OUT = 1000  # by default
_DIALOGUES_AT_ONCE = 1000


def with_disjoint_splits(
    task: Task, tokenizer: Tokenizer, max_turn_tokens: int, settings: LabelSettings, finds_windows: bool = True
) -> Task:
    """Drops the copies of validation and test from train, and holds out a validation split if there is none."""
    seen = {name: _as_seen(split, tokenizer, max_turn_tokens) for name, split in task.splits.items()}
    scored = {turns for name in seen.keys() - {"train"} for turns in seen[name]}
    is_kept = [turns not in scored for turns in seen["train"]]
    splits = task.splits | {"train": (train := list(compress(task.splits["train"], is_kept)))}
    if not all(is_kept):
        logger.info(f"Left out of train: {is_kept.count(False):,} dialogues that are also in validation or test")
    if train and "validation" not in splits:
        groups = _groups(train, list(compress(seen["train"], is_kept)), finds_windows)
        is_held = _drawn(
            groups, settings.holdout or min(_MOST_HELD_OUT, max(1, len(train) // 10)), settings.schedule.seed
        )
        splits |= {"train": list(compress(train, ~is_held)), "validation": list(compress(train, is_held))}
    if not splits["train"]:
        raise UserError(
            f"no dialogue is left to train on, beside the {sum(map(len, splits.values())):,} held out, where copies "
            "count as one, as do those that share an id or overlap; give more, a lower --holdout, or other files as "
            "--validation"
        )
    return replace(task, splits={name: splits[name] for name in SPLITS if name in splits})


def _as_seen(dialogues: list[Labelled], tokenizer: Tokenizer, max_turn_tokens: int) -> list[tuple[str, ...]]:
    """Replaces each turn with the hash of its tokens."""
    seen = []
    for start in range(0, len(dialogues), _DIALOGUES_AT_ONCE):
        batch = [dialogue.turns for dialogue in dialogues[start : start + _DIALOGUES_AT_ONCE]]
        framed = frame_turns([turn for turns in batch for turn in turns], tokenizer, max_turn_tokens)
        hashes = list(map(hex, hash_runs(framed.tokens.astype(np.uint64), framed.turn_lengths).tolist()))
        seen += [tuple(hashes[first:stop]) for first, stop in pairwise(offsets_of(lengths_of(batch)).tolist())]
    return seen


def _groups(dialogues: list[Labelled], seen: list[tuple[str, ...]], finds_windows: bool) -> np.ndarray:
    """[dialogues]: the group of each. Windows are merged first, since short ones are equal by chance."""
    # An id that only one dialogue has may just number a row, and would hide its overlaps.
    sizes = Counter(dialogue.family for dialogue in dialogues)
    families = [dialogue.family if sizes[dialogue.family] > 1 else None for dialogue in dialogues]
    rows = [Dialogue(list(turns), family=family) for turns, family in zip(seen, families, strict=True)]
    links: list[tuple[int, object]] = []
    with closing(Windows(Findings())) as windows:
        windows.add(rows)
        unmerged = (Merged([number], row.family, [row]) for number, row in enumerate(rows, 1))
        for numbers, family, paths in windows.merged() if finds_windows else unmerged:
            keys = (*numbers, family, *(path.turns for path in paths))
            links += [(numbers[0], key) for key in keys if key]
    return groups_of(_hashes(range(1, len(rows) + 1)), _hashes(chain.from_iterable(links)).reshape(-1, 2))


def _hashes(keys: Iterable[object]) -> np.ndarray:
    return digests(repr(key).encode() for key in keys)


def _drawn(groups: np.ndarray, size: int, seed: int) -> np.ndarray:
    """[dialogues] bool: whether it is held out."""
    if (groups == groups[0]).all():
        return np.ones(len(groups), bool)
    order = np.random.default_rng(seed).permutation(len(groups))
    return np.isin(groups, groups[order[draw_holdout(np.arange(len(groups)), groups[order], size)]])
