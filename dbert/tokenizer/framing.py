"""Turns texts into turns as the model takes them: `[CLS] ... [SEP]`, cut at the limit."""

from collections.abc import Sequence

import numpy as np

from dbert.packing.indices import lengths_of, offsets_of, ranges
from dbert.packing.pack import SHORTEST_TURN, Flag, Pack
from dbert.packing.speakers import alternating
from dbert.tokenizer.tokenizer import Tokenizer

_LONGEST_TOKEN = 100  # characters; WordPiece gives up on a longer word


def frame_turns(texts: Sequence[str], tokenizer: Tokenizer, max_turn_tokens: int) -> Pack:
    """Tokenises each text as `[CLS] ... [SEP]`. One that is over the limit is cut, and gets `Flag.CUT`."""
    room = max_turn_tokens - 2
    most_characters = max_turn_tokens * _LONGEST_TOKEN  # what lies beyond is not worth tokenising
    ids, counts = tokenizer.encode([text[:most_characters] for text in texts])
    kept = np.minimum(counts, room)
    lengths = np.maximum(kept + 2, SHORTEST_TURN)
    offsets = offsets_of(lengths)
    tokens = np.full(offsets[-1], tokenizer.unk_id)  # stays where a text is all characters that the tokenizer strips
    tokens[offsets[:-1]], tokens[offsets[1:] - 1] = tokenizer.cls_id, tokenizer.sep_id
    tokens[ranges(offsets[:-1] + 1, kept)] = ids[ranges(offsets_of(counts)[:-1], kept)]
    is_cut = (counts > room) | (lengths_of(texts) > most_characters)
    return Pack(tokens, lengths, is_cut * int(Flag.CUT), alternating(len(texts)))
