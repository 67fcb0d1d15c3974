"""Keeps a reply to text, where a tokenizer has tokens for parts of characters and for blanks."""

import torch
from torch import Tensor
from transformers import LogitsProcessor

from dbert.inference.bans import on_one_line
from dbert.tokenizer.tokenizer import Tokenizer

# A state of UTF-8 is the bytes that a character still lacks, and the range of the next one.
_State = tuple[int, int, int]

_BETWEEN, _CONTINUATIONS = (0, 0, 0), (0x80, 0xBF)
# After these, UTF-8 allows fewer. After C2, the others are control characters.
_SECOND_BYTES = {0xC2: (0xA0, 0xBF), 0xE0: (0xA0, 0xBF), 0xED: (0x80, 0x9F), 0xF0: (0x90, 0xBF), 0xF4: (0x80, 0x8F)}
_AFTER_FIRST_BYTE = {
    byte: (1 + (byte >= 0xE0) + (byte >= 0xF0), *_SECOND_BYTES.get(byte, _CONTINUATIONS)) for byte in range(0xC2, 0xF5)
} | dict.fromkeys(range(0x80), _BETWEEN)
_STATES = sorted(set(_AFTER_FIRST_BYTE.values()))  # `_BETWEEN` is the first
_BROKEN = 1 << 14  # as the bytes that a character lacks: more than any reply has room for


class WholeCharacters(LogitsProcessor):
    """Bans the tokens that would break a UTF-8 character, start one that cannot fit, or leave the reply blank."""

    def __init__(self, tokenizer: Tokenizer, longest_reply: int) -> None:
        self._longest_reply, size = longest_reply, tokenizer.vocab_size
        self._next_state = torch.zeros(len(_STATES), size, dtype=torch.int64)
        self._lacking = torch.full((len(_STATES), size), _BROKEN, dtype=torch.int16)
        self._lacking[0], is_blank = 0, [False] * size
        for token, content in enumerate(map(tokenizer.token_bytes, range(size))):
            text = content.decode(errors="replace")
            is_blank[token] = token == tokenizer.sep_id or not on_one_line(text)
            if text.encode() != content:  # only some hundreds of tokens are not whole characters
                self._add_partial_token(token, content)
        self._is_blank = torch.tensor(is_blank)

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        """`input_ids` are [replies, tokens so far], from `[CLS]` on."""
        tables = self._next_state, self._lacking, self._is_blank
        self._next_state, self._lacking, self._is_blank = (table.to(scores.device) for table in tables)
        states = torch.zeros_like(input_ids[:, 0])
        for tokens in input_ids[:, -3:].T:  # an unfinished character has three bytes at most
            states = self._next_state[states, tokens]
        is_banned = self._lacking[states] > self._longest_reply - input_ids.shape[1]
        if input_ids.shape[1] == min(2, self._longest_reply):  # the first token may be the space before a rare word
            is_banned = is_banned | (self._is_blank[input_ids[:, 1:]].all(1, keepdim=True) & self._is_blank)
        return scores.masked_fill(is_banned, -torch.inf)

    def _add_partial_token(self, token: int, content: bytes) -> None:
        after = [_state_after(content, state) for state in _STATES]
        self._lacking[:, token] = torch.tensor([state[0] if state else _BROKEN for state in after])
        # The last three tokens may begin inside a character, whose rest is then passed over.
        after[0] = _state_after(content.lstrip(bytes(range(0x80, 0xC0))), _BETWEEN)
        self._next_state[:, token] = torch.tensor([_STATES.index(state or _BETWEEN) for state in after])


def _state_after(content: bytes, state: _State | None) -> _State | None:
    """Returns the state after these bytes, or None if they cannot follow."""
    for byte in content:
        if not state:
            break
        lacking, lowest, highest = state
        if not lacking:
            state = _AFTER_FIRST_BYTE.get(byte)
        elif lowest <= byte <= highest:
            state = (lacking - 1, *_CONTINUATIONS) if lacking > 1 else _BETWEEN
        else:
            state = None
    return state
