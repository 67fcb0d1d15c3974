"""Keeps a reply to text, where a lossless tokenizer has tokens for single bytes and for blanks."""

import torch
from torch import Tensor
from transformers import LogitsProcessor

from dbert.inference.bans import on_one_line
from dbert.tokenizer.lossless import BYTE_TOKENS
from dbert.tokenizer.tokenizer import Tokenizer

_CONTINUATIONS = (0x80, 0xBF)
# After these, UTF-8 allows fewer. After C2, the others are control characters.
_SECOND_BYTES = {0xC2: (0xA0, 0xBF), 0xE0: (0xA0, 0xBF), 0xED: (0x80, 0x9F), 0xF0: (0x90, 0xBF), 0xF4: (0x80, 0x8F)}


class WholeCharacters(LogitsProcessor):
    """Bans the tokens that would break a UTF-8 character, start one that cannot fit, or leave the reply blank."""

    def __init__(self, tokenizer: Tokenizer, longest_reply: int) -> None:
        byte_of = [0] * tokenizer.vocab_size  # stays 0 for a token of whole characters
        for token, byte in BYTE_TOKENS.items():
            byte_of[tokenizer.vocabulary[token]] = byte
        sizes = [1 + (byte >= 0xC0) + (byte >= 0xE0) + (byte >= 0xF0) for byte in byte_of]  # of the character it begins
        lowest, highest = zip(*(_SECOND_BYTES.get(byte, _CONTINUATIONS) for byte in byte_of), strict=True)
        is_blank = [False] * tokenizer.vocab_size
        for token, index in tokenizer.vocabulary.items():
            is_blank[index] = index == tokenizer.sep_id or not on_one_line(token)
        self._tables = torch.tensor([byte_of, sizes, lowest, highest, is_blank])
        self._longest_reply = longest_reply

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """`input_ids` are [replies, tokens so far], from `[CLS]` on."""
        self._tables = self._tables.to(scores.device)
        byte_of, sizes, lowest, highest, is_blank = self._tables
        latest = input_ids[:, -3:].flip(1)
        is_inside = (sizes[latest] > torch.arange(1, latest.shape[1] + 1, device=scores.device)).any(1, keepdim=True)
        goes_on = (byte_of >= lowest[latest[:, :1]]) & (byte_of <= highest[latest[:, :1]])
        room = self._longest_reply - (input_ids.shape[1] - 1)
        begins = ((byte_of == 0) | (sizes > 1)) & (sizes <= room)
        if input_ids.shape[1] == min(2, self._longest_reply):  # the first token may be the space before a rare word
            begins = begins & ~(is_blank[input_ids[:, 1:]].all(1, keepdim=True) & is_blank.bool())
        return scores.masked_fill(~torch.where(is_inside, goes_on, begins), -torch.inf)
