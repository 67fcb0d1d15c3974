"""Wraps the tokenizer that is stored with a data set, and travels on to checkpoints and models."""

import json
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, Self

import numpy as np
import tokenizers

from dbert.packing.indices import lengths_of
from dbert.tokenizer.lossless import is_lossless
from dbert.tokenizer.normalising import SPACED_OUT, joins_spaced_text, without_symbol_rule, works_word_by_word
from dbert.tokenizer.special import SPECIAL_TOKENS, special_tokens_in
from dbert.tokenizer.token_bytes import bytes_function
from dbert.tokenizer.word_cache import WordCache

_SPACED_OUT = re.compile(SPACED_OUT)


class Tokenizer:
    """Wraps a pretrained model's tokenizer, or dbert's own lossless one. Its whole state is one JSON document."""

    def __init__(self, definition: bytes) -> None:
        self.definition = definition
        self._backend = tokenizers.Tokenizer.from_buffer(definition)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True  # a "[SEP]" typed by a user stays text
        self.vocabulary: dict[str, int] = self._backend.get_vocab()
        self.vocab_size = max(self.vocabulary.values()) + 1
        parts = json.loads(self._backend.to_str())
        self.special_tokens = special_tokens_in(parts)
        special_ids = (self.vocabulary[token] for token in self.special_tokens.values())
        self.pad_id, self.unk_id, self.cls_id, self.sep_id, self.mask_id = special_ids
        self.is_lossless, self._bytes_of = is_lossless(parts), bytes_function(parts)
        self.keeps_spaces = self._bytes_of is not None
        self._drops_first_space = (parts["decoder"] or {}).get("type") == "Metaspace"
        self._prefix = ""
        if self.is_lossless and parts["normalizer"]:  # it is for each text, and the library will be given words
            self._prefix, self._backend.normalizer = parts["normalizer"]["prepend"], None
        only_special = all(token["special"] for token in parts["added_tokens"])
        by_word = only_special and (self.is_lossless or works_word_by_word(parts))
        self._words = WordCache(self._encode_whole) if by_word else None
        self._joins_spaced_text = joins_spaced_text(parts)

    def __reduce__(self) -> tuple[type[Self], tuple[bytes]]:
        """Pickles the definition alone. The library's own pickle forgets that typed special tokens are text."""
        return type(self), (self.definition,)

    @classmethod
    def of_whole_words(cls, texts: Iterable[str]) -> Self:
        """Builds a tokenizer with a token for every word of a small corpus."""
        splitter = tokenizers.pre_tokenizers.BertPreTokenizer()
        words = sorted({word for text in set(texts) for word, _ in splitter.pre_tokenize_str(text.lower())})
        vocabulary = {token: index for index, token in enumerate([*SPECIAL_TOKENS.values(), *words])}
        return cls(tokenizers.BertWordPieceTokenizer(vocabulary).to_str().encode())

    def without_symbol_rule(self) -> Self:
        """Returns the tokenizer as version 1 of a data set stored it, before words were split from unknown symbols."""
        parts = without_symbol_rule(json.loads(self.definition))
        return type(self)(tokenizers.Tokenizer.from_str(json.dumps(parts)).to_str().encode())

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the ids end to end, without `[CLS]` and `[SEP]`, and how many each text has."""
        if self._prefix:
            texts = [text and self._prefix + text for text in texts]
        if self._words is None:
            encoded = list(map(self._encode_whole, texts))
            return np.fromiter(chain.from_iterable(encoded), np.int64), lengths_of(encoded)
        if self._joins_spaced_text:
            texts = [text.replace(" ", "") if " " in text and _SPACED_OUT.fullmatch(text) else text for text in texts]
        return self._words.encode(texts)

    def _encode_whole(self, text: str) -> list[int]:
        return self._backend.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Iterable[int]) -> str:
        frame = (self.pad_id, self.cls_id, self.sep_id)
        ids = [token for token in ids if token not in frame]
        if not self.keeps_spaces:
            return self._backend.decode(ids, skip_special_tokens=False)
        # Where a turn was cut inside a character, the library would garble all that was written in bytes before it.
        text = b"".join(map(self.token_bytes, ids)).decode(errors="ignore")
        return text.removeprefix(" " if self._drops_first_space else self._prefix)

    def token_bytes(self, token_id: int) -> bytes:
        """Returns the UTF-8 bytes of a token, which may begin or end inside a character. It needs `keeps_spaces`."""
        assert self._bytes_of
        return self._bytes_of(self._backend.id_to_token(token_id) or "")

    def encodes_like(self, other: "Tokenizer") -> bool:
        """Says whether both give the same ids. The symbol rule does not count, since it only changes `[UNK]` words."""
        mine, theirs = (json.loads(each.without_symbol_rule().definition) for each in (self, other))
        return all(mine[part] == theirs[part] for part in ("normalizer", "pre_tokenizer", "model"))

    def for_transformers(self, max_turn_tokens: int | None = None) -> Any:
        from transformers import PreTrainedTokenizerFast

        backend = tokenizers.Tokenizer.from_buffer(self.definition)
        return PreTrainedTokenizerFast(
            tokenizer_object=backend, split_special_tokens=True, model_max_length=max_turn_tokens, **self.special_tokens
        )
