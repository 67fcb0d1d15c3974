"""Builds a WordPiece vocabulary from a corpus."""

import hashlib
import json
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import Self

import tokenizers

from dbert.data.normalising import fitted, is_chinese
from dbert.data.tokenizer import SPECIAL_TOKENS, Tokenizer
from dbert.errors import UserError
from dbert.manifest import Record

SMALLEST_VOCABULARY = 16
_SAMPLE_CHARACTERS = 20_000_000


class Training(Record):
    """What a tokenizer was trained from. The same input again gets the stored one, whatever version made it."""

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
    """Of up to `size` tokens, in lower case as BERT's own. The same texts always give the same one."""
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece({"[UNK]": 0}))
    backend.normalizer = tokenizers.normalizers.BertNormalizer()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    backend = fitted(backend, for_chinese=is_chinese(texts))
    characters, pieces = _alphabet(texts, backend, room=size - len(SPECIAL_TOKENS))
    if not characters:
        raise UserError(f"--train_tokenizer {size} leaves no room for this corpus's characters; raise it")
    # The trainer breaks ties by token number, and numbers pieces in a hash table's order unless they are "special".
    trainer = tokenizers.trainers.WordPieceTrainer(
        vocab_size=size,
        initial_alphabet=characters,
        limit_alphabet=len(characters),
        special_tokens=[*SPECIAL_TOKENS.values(), *sorted(characters), *sorted(pieces)],
        show_progress=False,
    )
    trained = tokenizers.Tokenizer.from_str(backend.to_str())
    trained.train_from_iterator(texts, trainer)
    backend.model, backend.decoder = trained.model, tokenizers.decoders.WordPiece()
    backend.add_special_tokens(list(SPECIAL_TOKENS.values()))
    ids = backend.get_vocab()
    backend.post_processor = tokenizers.processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
    return Tokenizer(fitted(backend).to_str().encode())


def _alphabet(texts: list[str], backend: tokenizers.Tokenizer, room: int) -> tuple[list[str], list[str]]:
    """The commonest characters that fit in `room` tokens, and a `##` piece for each that occurs inside a word."""
    words = Counter(
        word
        for text in texts
        for word, _ in backend.pre_tokenizer.pre_tokenize_str(backend.normalizer.normalize_str(text))
    )
    counts = Counter("".join(words.elements()))
    inside = {character for word in words for character in word[1:]}
    commonest = sorted(counts, key=lambda character: (-counts[character], character))
    characters = commonest[: bisect_right(list(accumulate(1 + (each in inside) for each in commonest)), room)]
    return characters, [f"##{character}" for character in characters if character in inside]
