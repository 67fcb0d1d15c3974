"""Builds a lossless vocabulary from a corpus."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable
from typing import Self

import tokenizers

from dbert.storage.manifest import FrozenModel
from dbert.tokenizer.lossless import ASCII, BYTE_TOKENS, untrained
from dbert.tokenizer.normalising import is_chinese
from dbert.tokenizer.special import SPECIAL_TOKENS
from dbert.tokenizer.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

SMALLEST_VOCABULARY = 16
_FIXED_TOKENS = len(SPECIAL_TOKENS) + len(ASCII) + len(BYTE_TOKENS)
_SHARE_FOR_CHARACTERS = 0.75  # at most, or the rarest ideographs would leave no room for merges
_LONGEST_TOKEN = 32  # characters
_SAMPLE_CHARACTERS = 20_000_000


class Training(FrozenModel):
    """Records what a tokenizer was trained on, so that the same input gets the stored one again in any version."""

    size: int
    text_sha256: str

    @classmethod
    def of(cls, size: int, texts: list[str]) -> Self:
        return cls(size=size, text_sha256=hashlib.sha256(json.dumps(texts).encode()).hexdigest())


def sample_of(shuffled_turns: Iterable[str]) -> list[str]:
    """Takes the first turns, up to the amount of text that a tokenizer is trained on."""
    texts, characters = [], 0
    for text in shuffled_turns:
        texts.append(text[:10_000])
        if (characters := characters + len(texts[-1])) > _SAMPLE_CHARACTERS:
            break
    return texts


def train_tokenizer(texts: list[str], size: int) -> Tokenizer:
    """Trains a lossless BPE tokenizer of up to `size` tokens. The same texts always give the same one."""
    if size < _FIXED_TOKENS:
        logger.info("It takes %d tokens to spell any text, so those come on top of the %d", _FIXED_TOKENS, size)
        size += _FIXED_TOKENS
    alphabet = ASCII + _commonest_beyond_ascii(texts)[: int((size - _FIXED_TOKENS) * _SHARE_FOR_CHARACTERS)]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        special_tokens=[*SPECIAL_TOKENS.values(), *BYTE_TOKENS],
        max_token_length=_LONGEST_TOKEN,
        show_progress=False,
    )
    trained, backend = (untrained(with_prefix_space=not is_chinese(texts)) for _ in range(2))
    trained.train_from_iterator(texts, trainer)
    backend.model = trained.model  # alone, since training has made the bytes special tokens too
    backend.add_special_tokens(list(SPECIAL_TOKENS.values()))
    ids = backend.get_vocab()
    backend.post_processor = tokenizers.processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
    return Tokenizer(backend.to_str().encode())


def _commonest_beyond_ascii(texts: list[str]) -> list[str]:
    counts = Counter("".join(text for text in texts if not text.isascii()))
    return sorted(counts.keys() - ASCII, key=lambda character: (-counts[character], character))
