"""Makes replies begin with given words."""

import re
from functools import lru_cache

import torch
from torch import Tensor
from transformers import LogitsProcessor

from dbert.errors import BadArgument
from dbert.tokenizer.detokenizing import UNSPACED_SCRIPTS, detokenize
from dbert.tokenizer.tokenizer import Tokenizer

_LETTER = re.compile(rf"[^\W_{UNSPACED_SCRIPTS}]")  # or a digit, in a script whose words have spaces between them


class Prefix(LogitsProcessor):
    """Forces the tokens of a text, whatever other rules say, and then keeps its last word from growing."""

    def __init__(self, text: str, tokenizer: Tokenizer, longest_reply: int) -> None:
        self._text, self._tokenizer = text.strip(), tokenizer
        self._tokens: list[int] = tokenizer.encode([self._text])[0].tolist()
        if len(self._tokens) > longest_reply:
            raise BadArgument(
                f"the prefix has {len(self._tokens):,} tokens, and this model writes up to {longest_reply}"
            )
        self._decoded = detokenize(self._tokens, tokenizer)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        place = input_ids.shape[1] - 1
        if place < len(self._tokens):
            return torch.full_like(scores, -torch.inf).index_fill(1, input_ids.new_tensor(self._tokens[place]), 0)
        if place == len(self._tokens) and _LETTER.match(self._text[-1:]):
            return scores.index_fill(1, input_ids.new_tensor(_word_endings(self._tokenizer)), -torch.inf)
        return scores

    def kept_in(self, shortened: Tensor, replies: Tensor) -> Tensor:
        """Returns the `shortened` replies, except for those that have lost some of the prefix with their loops."""
        if not self._text:
            return shortened
        has_it = [detokenize(row, self._tokenizer).startswith(self._decoded) for row in shortened.tolist()]
        return torch.where(replies.new_tensor(has_it).bool()[:, None], shortened, replies)

    def as_typed(self, reply: str) -> str:
        """Puts back what the tokenizer changed in the prefix, such as its case."""
        if not (self._text and reply.startswith(self._decoded)):
            return reply
        rest = reply.removeprefix(self._decoded)
        return self._text + " " * (not self._decoded and bool(rest)) + rest


@lru_cache(maxsize=1)
def _word_endings(tokenizer: Tokenizer) -> list[int]:
    """Returns the tokens that would go on with the word before them."""
    if not tokenizer.keeps_spaces:
        return [index for token, index in tokenizer.vocabulary.items() if token.startswith("##")]
    tokens = range(tokenizer.vocab_size)
    return [token for token in tokens if _LETTER.match(tokenizer.token_bytes(token).decode(errors="replace"))]
