"""Builds a WordPiece vocabulary from a corpus."""

import hashlib
import json
from collections.abc import Iterable
from typing import Self

import tokenizers

from dbert.data.normalising import fitted, is_chinese
from dbert.data.tokenizer import SPECIAL_TOKENS, Tokenizer
from dbert.errors import UserError
from dbert.manifest import Record

SMALLEST_VOCABULARY = 16
_SAMPLE_CHARACTERS = 20_000_000


class Training(Record):
    """What a tokenizer was trained from. Training is not deterministic, so this tells when to use the stored one."""

    size: int
    text_sha256: str

    @classmethod
    def of(cls, size: int, texts: list[str]) -> Self:
        return cls(size=size, text_sha256=hashlib.sha256(json.dumps(texts).encode()).hexdigest())


def sample_of(shuffled_turns: Iterable[str]) -> list[str]:
    texts, characters = [], 0
    for text in shuffled_turns:
        texts.append(text[:10_000])
        if (characters := characters + len(texts[-1])) > _SAMPLE_CHARACTERS:
            break
    return texts


def train_tokenizer(texts: list[str], size: int) -> Tokenizer:
    """Of up to `size` tokens, in lower case as BERT's own."""
    special_tokens, alphabet = list(SPECIAL_TOKENS.values()), size - len(SPECIAL_TOKENS)
    while alphabet > 0:
        backend = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0}))
        backend.normalizer = tokenizers.normalizers.BertNormalizer()
        backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
        backend = fitted(backend, for_chinese=is_chinese(texts))
        trainer = tokenizers.trainers.WordPieceTrainer(
            vocab_size=size, limit_alphabet=alphabet, special_tokens=special_tokens, show_progress=False
        )
        backend.train_from_iterator(texts, trainer)
        if backend.get_vocab_size() <= size:
            backend.decoder = tokenizers.decoders.WordPiece()
            ids = backend.get_vocab()
            backend.post_processor = tokenizers.processors.BertProcessing(
                ("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"])
            )
            return Tokenizer(fitted(backend).to_str().encode())
        # The trainer keeps its whole alphabet, with and without "##", even where that overruns the size.
        characters = sum(len(token) == 1 for token in backend.get_vocab())
        alphabet = characters - (backend.get_vocab_size() - size + 1) // 2
    raise UserError(f"--train_tokenizer {size} leaves no room for this corpus's characters; raise it")
