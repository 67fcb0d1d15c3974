from itertools import count, islice
from tempfile import TemporaryDirectory

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.split import Split
from dbert.packing.pack import PACK_TOKENS, Flag, Limits, pack_dialogues, unpack_dialogues
from dbert.packing.samples import Samples
from dbert.prepare.prepare import prepare
from dbert.prepare.settings import PrepareSettings
from dbert.storage import Location
from dbert.tokenizer.framing import frame_turns
from dbert.tokenizer.tokenizer import Tokenizer
from tests.corpus.layouts import corpus_of, turns_in
from tests.harness import prepared
from tests.model.toys import Turn, pack_of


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
    packs = list(pack_dialogues(pack_of(*dialogues), limits))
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
    for large in (pack for pack in packs if len(pack.tokens) > PACK_TOKENS):
        assert large.has(Flag.FIRST).sum() == 1
        assert len(large.turn_lengths) <= 2 * (limits.context_turns + 1)
    most_room = max(PACK_TOKENS / 4, 2 * limits.max_turn_tokens)
    assert all(PACK_TOKENS - len(pack.tokens) <= most_room for pack in packs[:-1])


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.lists(st.sampled_from([False, False, False, True]), max_size=50), min_size=1), st.integers(1, 3))
def test_one_speakers_replies_keep_their_contexts_and_every_pack_has_one(are_replies, context_turns):
    words = (f"w{number}" for number in count())
    dialogues = [
        Dialogue.from_texts(
            list(islice(words, len(flags) + 2)), tuple(i + 2 for i, is_reply in enumerate(flags) if not is_reply)
        )
        for flags in are_replies
    ]
    tokenizer = Tokenizer.of_whole_words(word for dialogue in dialogues for word in dialogue.texts)
    long = [
        Dialogue.from_texts([f"{word} " * 98 for word in dialogue.texts], dialogue.context_only)
        for dialogue in dialogues
    ]
    with TemporaryDirectory() as folder:
        prepare(long, Location(folder), tokenizer, PrepareSettings(max_turn_tokens=100, context_turns=context_turns))
        packs = list(Split.open(Location(folder), "train").packs())
    samples = Samples.of(packs, context_turns)
    said = [tokenizer.decode([token]) for token in samples.tokens[1::100]]
    found = [said[start : reply + 1] for start, reply in zip(samples.context_starts, samples.replies, strict=True)]
    assert sorted(found) == sorted(
        turns[max(0, index - context_turns) : index + 1]
        for turns, context_only in ((each.texts, each.context_only) for each in dialogues)
        for index in range(1, len(turns))
        if index not in context_only
    )
    assert set(samples.packs) == set(range(len(packs)))


def test_the_limit_counts_cls_and_sep(tokenizer):
    cls, sep, (hello, ada) = tokenizer.cls_id, tokenizer.sep_id, tokenizer.encode(["hello ada"])[0]
    texts = ["hello ada", "hello ada hello", "\N{ZERO WIDTH JOINER}", "hello" + " " * 400 + "ada"]
    framed = frame_turns(texts, tokenizer, max_turn_tokens=4)
    assert [turn.tolist() for turn in framed.turns()] == [
        [cls, hello, ada, sep],
        [cls, hello, ada, sep],
        [cls, tokenizer.unk_id, sep],
        [cls, hello, sep],
    ]
    assert framed.has(Flag.CUT).tolist() == [False, True, False, True]


def test_special_tokens_typed_by_a_user_stay_text(tokenizer):
    ids, _ = tokenizer.encode(["hello [SEP] [MASK] ada"])
    assert not {tokenizer.sep_id, tokenizer.mask_id} & set(ids)


@pytest.mark.parametrize("limits", [{"max_turn_tokens": 512}, {"max_turn_tokens": 512, "context_turns": 255}])
def test_high_limits_change_neither_the_batch_nor_the_size_of_short_dialogues(tmp_path, tokenizer, limits):
    dialogues = list(synthetic_dialogues(400))
    for name, asked in (("usual", {}), ("high", limits)):
        prepared(dialogues, Location(str(tmp_path / name)), tokenizer, **asked)
    usual, high = (Split.open(Location(str(tmp_path / name)), "train").manifest for name in ("usual", "high"))
    assert high.shards == usual.shards


def test_a_long_dialogue_enlarges_only_its_own_pack(tmp_path, tokenizer):
    dialogues = [*synthetic_dialogues(1500), ["hello " * 500] * 200]
    prepared(dialogues, Location(str(tmp_path)), tokenizer, max_turn_tokens=512, context_turns=255)
    split = Split.open(Location(str(tmp_path)), "train")
    assert [room for shard in split.manifest.shards for room in shard.other_rooms.values()] == [100_864]
    assert sum(shard.size for shard in split.manifest.shards) < 2**20
    assert len(list(split.packs(range(3, 60)))) == 57
    assert sorted(split.dialogues()) == sorted([turn.strip() for turn in turns] for turns in dialogues)


@pytest.mark.parametrize("limits", [{"max_turn_tokens": 512}, {"max_turn_tokens": 512, "context_turns": 255}])
def test_no_step_has_twice_its_batch_at_high_limits(corpora, tmp_path, limits):
    dialogues = turns_in(corpus_of(corpora / "dailydialog/dialogues_validation.txt"))
    tokenizer = Tokenizer.of_whole_words(turn for turns in dialogues for turn in turns)
    prepared(dialogues, Location(str(tmp_path)), tokenizer, **limits)
    split = Split.open(Location(str(tmp_path)), "train")
    samples = [pack.has(Flag.REPLY).sum() for pack in split.packs()]
    for batch in (32, 64, 256):
        steps = np.convolve(samples, np.ones(split.manifest.totals.packs_for(batch)), "valid")
        assert batch / 2 <= steps.mean() <= steps.max() <= 2 * batch
