"""A synthetic corpus with Weibo's shape: 4.1 turns a dialogue, 11 characters a turn, and a long tail of characters."""

from collections.abc import Iterator

import numpy as np

_IDEOGRAPHS = 5000
_DIALOGUES_AT_ONCE = 10_000
_SHARE_OF_TURNS_WITH_A_RARE_WORD = 0.1  # numbers and names, which no cache of words has seen


def weibo_like(count: int, alphabet: list[str]) -> Iterator[list[str]]:
    """Characters are drawn from the alphabet by Zipf's law."""
    generator = np.random.default_rng(0)
    characters = np.array(["，", "。", "！", "？", *generator.permutation(alphabet)[:_IDEOGRAPHS]])
    weights = 1 / np.arange(5, len(characters) + 5)
    for start in range(0, count, _DIALOGUES_AT_ONCE):
        sizes = 2 + generator.poisson(2.1, min(_DIALOGUES_AT_ONCE, count - start))
        lengths = 2 + generator.geometric(1 / 9, sizes.sum())
        text = "".join(generator.choice(characters, lengths.sum(), p=weights / weights.sum()).tolist())
        turns = [text[end - length : end] for end, length in zip(np.cumsum(lengths), lengths, strict=True)]
        for index in np.flatnonzero(generator.random(len(turns)) < _SHARE_OF_TURNS_WITH_A_RARE_WORD):
            turns[index] += f"{generator.integers(16**5):X}"
        yield from (turns[end - size : end] for end, size in zip(np.cumsum(sizes), sizes, strict=True))
