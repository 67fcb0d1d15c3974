"""Prepares a synthetic corpus of Weibo's shape: 4.1 turns a dialogue, 11 characters a turn, many rare characters.

    python -m benchmarks.weibo_like --out DATA

Its made-up vocabulary is as large as bert-base-chinese's, and needs no network. The data is only for timing.
"""

import string
from collections.abc import Iterator
from itertools import chain

import numpy as np
import tokenizers

from dbert.corpus.dialogue import Dialogue
from dbert.errors import reporting_to_user, require_positive
from dbert.flags import Parser
from dbert.packing.indices import positions_in
from dbert.prepare.prepare import prepare
from dbert.prepare.settings import PrepareSettings
from dbert.storage import Location
from dbert.tokenizer.special import SPECIAL_TOKENS
from dbert.tokenizer.tokenizer import Tokenizer

_VOCABULARY = 21_128
_PUNCTUATION = "，。！？"
_HOLDOUT = 20
_IDEOGRAPHS = 5000
_DIALOGUES_AT_ONCE = 10_000
_SHARE_OF_TOP_COMMENTS = 1 / 3
_SHARE_OF_TURNS_WITH_A_RARE_WORD = 0.1  # numbers and names, which no cache of words has seen


def weibo_like(count: int, alphabet: list[str]) -> Iterator[list[str]]:
    """Yields the turns of `count` dialogues, whose characters are drawn from the alphabet by Zipf's law."""
    generator = np.random.default_rng(0)
    characters = np.array([*_PUNCTUATION, *generator.permutation(alphabet)[:_IDEOGRAPHS]])
    weights = 1 / np.arange(5, len(characters) + 5)
    for start in range(0, count, _DIALOGUES_AT_ONCE):
        sizes = 2 + generator.poisson(2.1, min(_DIALOGUES_AT_ONCE, count - start))
        lengths = 2 + generator.geometric(1 / 9, sizes.sum())
        text = "".join(generator.choice(characters, lengths.sum(), p=weights / weights.sum()).tolist())
        turns = [text[end - length : end] for end, length in zip(np.cumsum(lengths), lengths, strict=True)]
        for index in np.flatnonzero(generator.random(len(turns)) < _SHARE_OF_TURNS_WITH_A_RARE_WORD):
            turns[index] += f"{generator.integers(16**5):X}"
        yield from (turns[end - size : end] for end, size in zip(np.cumsum(sizes), sizes, strict=True))


def reddit_like(count: int, alphabet: list[str]) -> Iterator[dict[str, str]]:
    """Yields `count` Reddit comments in random order. A third answer the submission, and a few threads are huge."""
    generator = np.random.default_rng(0)
    ends = np.cumsum(np.ceil(generator.lognormal(1.5, 1.5, count)).astype(np.int64))
    threads = np.searchsorted(ends, np.arange(count), side="right")
    earlier = positions_in(np.bincount(threads))
    steps_back = np.ceil(earlier * (1 - generator.random(count))).astype(np.int64)
    steps_back[generator.random(count) < _SHARE_OF_TOP_COMMENTS] = 0
    texts = chain.from_iterable(weibo_like(count, alphabet))
    for number, text in zip(map(int, generator.permutation(count)), texts, strict=False):
        link, step = f"t3_p{threads[number]:x}", steps_back[number]
        parent = f"t1_c{number - step:x}" if step else link
        yield {"id": f"c{number:x}", "parent_id": parent, "link_id": link, "author": f"u{number % 9973}", "body": text}


def prepare_weibo_like(dialogues: int, out: Location) -> None:
    alphabet, digits = [chr(code) for code in range(0x4E00, 0x9FFF)], string.hexdigits[:16]
    tokens = [*SPECIAL_TOKENS.values(), *_PUNCTUATION, *digits, *(f"##{digit}" for digit in digits), *alphabet]
    tokens += [f"[unused{number}]" for number in range(_VOCABULARY - len(tokens))]
    wordpiece = tokenizers.BertWordPieceTokenizer({token: index for index, token in enumerate(tokens)})
    corpus = map(Dialogue.from_texts, weibo_like(dialogues + _HOLDOUT, alphabet))
    prepare(corpus, out, Tokenizer(wordpiece.to_str().encode()), PrepareSettings(holdout=_HOLDOUT))


def main() -> None:
    parser = Parser(prog="python -m benchmarks.weibo_like", description=__doc__)
    parser.add_argument("--out", required=True, metavar="URL")
    parser.add_argument("--dialogues", type=int, default=100_000)
    flags = parser.parse_args()
    require_positive(dialogues=flags.dialogues)
    prepare_weibo_like(flags.dialogues, Location(flags.out))


if __name__ == "__main__":
    with reporting_to_user():
        main()
