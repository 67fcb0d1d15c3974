"""What is held out is not in train, whatever the corpus repeats and wherever `prepare` is killed."""

import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.split import Split, find_splits
from dbert.errors import UserError
from dbert.packing.pack import unpack_dialogues
from dbert.prepare.holdout import draw_holdout
from dbert.prepare.prepare import prepare
from dbert.prepare.settings import PrepareSettings
from dbert.storage import Location
from tests.harness import prepared


def as_tokens(split):
    return Counter(tuple(map(tuple, turns)) for turns in unpack_dialogues(split.packs()))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(-9, 9), min_size=2), st.integers(1, 20))
def test_copies_fall_on_one_side_and_neither_side_is_empty(hashes, size):
    assume(size < len(hashes) and len(set(hashes)) > 1)
    held = set(draw_holdout(np.arange(len(hashes)), np.array(hashes), size))
    inside, outside = {hashes[place] for place in held}, Counter(h for p, h in enumerate(hashes) if p not in held)
    assert inside
    assert outside
    assert not inside & outside.keys()
    assert min(outside.values()) > size - len(held)
    assert len(held) <= size or len(inside) == 1


@pytest.mark.parametrize("dedupe", [False, True])
def test_dialogues_that_differ_only_in_what_the_model_cannot_see_stay_together(tmp_path, tokenizer, dedupe):
    originals = [[*turns, "hello " * 40] for turns in synthetic_dialogues(100)]
    shouted = [[turn.upper().replace(" ", "  ") for turn in turns] for turns in originals]
    longer = [[*turns[:-1], turns[-1] + "goodbye"] for turns in originals]
    out = Location(str(tmp_path))
    prepared(originals + shouted + longer, out, tokenizer, holdout=30, dedupe=dedupe)
    train, validation = map(as_tokens, find_splits(out).values())
    assert not train.keys() & validation.keys()
    assert (train.total(), validation.total()) == (
        3 * len(set(map(tuple, originals)) if dedupe else originals) - 30,
        30,
    )


def test_a_corpus_of_one_repeated_dialogue_has_nothing_to_hold_out(tmp_path, tokenizer):
    with pytest.raises(UserError, match="all 5 dialogues are the same"):
        prepared([["hello", "goodbye"]] * 5, Location(str(tmp_path)), tokenizer, holdout=1)


@pytest.mark.parametrize("own_splits", [False, True])
def test_a_kill_among_the_manifests_never_leaves_old_splits_beside_new(tmp_path, tokenizer, monkeypatch, own_splits):
    def run(out, seed):
        names = ["train", "validation", "test"] * 4 if own_splits else [None] * 12
        dialogues = [
            Dialogue.from_texts(turns)._replace(split=name)
            for turns, name in zip(synthetic_dialogues(12, seed=seed), names, strict=True)
        ]
        prepare(dialogues, out, tokenizer, PrepareSettings(holdout=0 if own_splits else 4, overwrite=True))
        return manifests(out)

    def manifests(out):
        return {(name, split.manifest.fingerprint) for name, split in find_splits(out).items()}

    def noting(plain):
        def change(file, *content):
            plain(file, *content)
            if file.url.endswith("manifest.json"):
                try:
                    states.append(manifests(out))
                except UserError:
                    states.append(set())

        return change

    out, states = Location(str(tmp_path)), []
    old = run(out, 0)
    for verb in ("publish", "delete"):
        monkeypatch.setattr(Location, verb, noting(getattr(Location, verb)))
    new = run(out, 1)
    assert len(states) >= len(new)
    assert all(state <= old or state <= new for state in states)
    assert [state for state in states if "train" in dict(state)] == [new]


def test_a_holdout_is_not_used_beside_another_train_split(tmp_path, tokenizer):
    for seed in (0, 1):
        prepared(synthetic_dialogues(12, seed=seed), Location(f"{tmp_path}/{seed}"), tokenizer, holdout=4)
    shutil.copytree(tmp_path / "1/train", tmp_path / "0/train", dirs_exist_ok=True)
    mixed = Location(f"{tmp_path}/0")
    with pytest.raises(UserError, match="was not held out from"):
        Split.open(mixed, "validation")
    prepared(synthetic_dialogues(12, seed=1), mixed, tokenizer, holdout=4, overwrite=True)
    assert len(find_splits(mixed)) == 2
