import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dbert.data.pack import Limits, Turn, pack_dialogues, unpack_dialogues
from dbert.data.samples import Samples


@st.composite
def corpora(draw):
    limits = Limits(max_turn_tokens=draw(st.sampled_from([3, 30, 200])), context_turns=draw(st.integers(1, 8)))
    turn_lengths = st.integers(3, limits.max_turn_tokens) | st.just(limits.max_turn_tokens)
    shapes = draw(st.lists(st.lists(turn_lengths, min_size=2, max_size=60), min_size=1, max_size=12))
    numbers = iter(range(10_000))  # each turn is its own number, repeated
    return limits, [[Turn([next(numbers)] * length) for length in shape] for shape in shapes]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(corpora())
def test_packing_keeps_every_sample_once_with_its_whole_context(corpus):
    limits, dialogues = corpus
    packs = list(pack_dialogues(dialogues, limits))
    samples = Samples.of(packs, limits.context_turns)
    numbers = samples.tokens[np.cumsum(samples.turn_lengths) - 1]
    found = [
        [*numbers[start : start + length], numbers[reply]]
        for start, length, reply in zip(samples.context_starts, samples.context_lengths, samples.replies, strict=True)
    ]
    assert found == [
        [turn.tokens[0] for turn in dialogue[max(0, index - limits.context_turns) : index + 1]]
        for dialogue in dialogues
        for index in range(1, len(dialogue))
    ]
    assert list(unpack_dialogues(packs)) == [[turn.tokens for turn in dialogue] for dialogue in dialogues]
    assert set(samples.packs) == set(range(len(packs)))
    assert all(len(pack.tokens) <= limits.pack_tokens for pack in packs)
    most_room = max(limits.pack_tokens / 4, 2 * limits.max_turn_tokens)
    assert all(limits.pack_tokens - len(pack.tokens) <= most_room for pack in packs[:-1])


def test_the_limit_counts_cls_and_sep(tokenizer):
    limits, cls, sep = Limits(max_turn_tokens=4), tokenizer.cls_id, tokenizer.sep_id
    assert Turn.framed([7, 8], tokenizer, limits) == Turn([cls, 7, 8, sep], is_cut=False)
    assert Turn.framed([7, 8, 9], tokenizer, limits) == Turn([cls, 7, 8, sep], is_cut=True)
    assert Turn.framed([], tokenizer, limits) == Turn([cls, tokenizer.unk_id, sep])


def test_special_tokens_typed_by_a_user_stay_text(tokenizer):
    [ids] = tokenizer.encode(["hello [SEP] [MASK] ada"])
    assert not {tokenizer.sep_id, tokenizer.mask_id} & set(ids)
