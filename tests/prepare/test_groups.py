"""The paths of a tree: held out together, printed whole, and each reply trained and scored once."""

import json
import random
from collections import Counter

import numpy as np
import pytest

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.extract.trees import paths_in
from dbert.data.split import find_splits
from dbert.data.texts import text_samples
from dbert.errors import DamagedError, UserError
from dbert.flags import settings_from
from dbert.prepare.prepare import prepare
from dbert.prepare.settings import PrepareSettings
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer
from tests.corpus.test_trees import post_of, samples_in
from tests.harness import files_in, printed


def forest(trees, seed=0):
    rng, paths = random.Random(seed), []
    for tree in range(trees):
        parents = [None, *(str(rng.randint(max(0, post - 2), post)) for post in range(rng.randint(1, 15)))]
        posts = [post_of(str(n), parent, f"t{tree}p{n}", None, n % 5 != 3) for n, parent in enumerate(parents)]
        paths += paths_in(posts, str(tree))
    return [path for path in paths if samples_in([path])]


def splits_of(paths, folder, **settings):
    tokenizer = Tokenizer.of_whole_words(turn for path in paths for turn in path.texts)
    prepare(paths, Location(str(folder)), tokenizer, settings_from(settings, PrepareSettings))
    return find_splits(Location(str(folder)))


@pytest.mark.parametrize("context_turns", [1, 3])
def test_trees_are_held_out_whole_and_printed_whole_and_each_reply_is_one_sample(
    tmp_path, capsys, monkeypatch, context_turns
):
    monkeypatch.setattr("dbert.prepare.serialized.CHUNK_BYTES", 300)
    monkeypatch.setattr("dbert.prepare.draft._CHUNKS_A_SECTION", 2)
    paths = [Dialogue.from_texts(map(str.upper, path.texts), path.context_only, path.group) for path in forest(30)]
    splits = splits_of(paths, tmp_path, holdout=20, context_turns=context_turns, workers=1)
    train, validation = (
        list(map(json.loads, printed(capsys, "inspect", tmp_path, "--dialogues", "--split", name).splitlines()))
        for name in splits
    )
    assert all(turn.islower() for turns in train for turn in turns)
    shown = [[turn.upper() for turn in turns] for turns in train] + validation
    assert sorted(shown) == sorted(path.texts for path in paths)
    assert len(validation) == 20
    assert not {turns[0].upper() for turns in train} & {turns[0] for turns in validation}

    samples = [
        (*context, reply) for split in splits.values() for context, reply, _ in text_samples(split, split.packs())
    ]
    assert Counter(tuple(map(str.upper, sample)) for sample in samples) == {
        sample[-context_turns - 1 :]: 1 for sample in samples_in(paths)
    }
    seen = [{turn for sample in samples_in([path]) for turn in sample[-context_turns - 1 :]} for path in paths]
    assert sum(split.manifest.totals.turns for split in splits.values()) == sum(map(len, seen))


@pytest.mark.parametrize("seed", range(12))
def test_groups_that_share_a_dialogue_fall_on_one_side_however_far_apart_they_lie(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("dbert.prepare.holdout._MORE_CANDIDATES", 0)
    monkeypatch.setattr("dbert.prepare.holdout._LINKS_A_TASK", 100)
    rng = random.Random(seed)
    rows = [(f"d{rng.randrange(400)}", rng.choice([None, f"f{rng.randrange(100)}"])) for _ in range(300)]
    paths = [Dialogue.from_texts([rng.choice([text, text.upper()]), "yes"], group=group) for text, group in rows]
    splits = splits_of(paths, tmp_path, holdout=12, dedupe=seed % 2 == 0, workers=1, task_megabytes=0.004)
    texts = [{turns[0].lower() for turns in split.dialogues()} for split in splits.values()]
    inside, outside = ({key for row in rows if row[0] in side for key in row if key} for side in texts)
    assert splits["validation"].manifest.totals.dialogues == 12
    assert not inside & outside


def test_dedupe_keeps_a_path_for_each_reply_and_its_groups_on_one_side(tmp_path):
    paths = []
    for tree in range(20):
        for copy in "xy":
            start, group = [f"a{tree}", f"b{tree}"], f"{copy}{tree}"
            paths += [
                Dialogue.from_texts([*start, f"c{tree}"], (), group),
                Dialogue.from_texts([*start, group], (1,), group),
            ]
    paths.append(Dialogue.from_texts(["a0", "b0", "x0"], (2,), "x0"))
    splits = splits_of(paths, tmp_path, holdout=12, dedupe=True)
    replies = Counter(sample.reply for split in splits.values() for sample in text_samples(split, split.packs()))
    assert replies == Counter({sample[-1] for sample in samples_in(paths)}) + Counter(["b0"])
    train, validation = ({turns[0] for turns in split.dialogues()} for split in splits.values())
    assert not train & validation


def test_one_tree_has_nothing_to_hold_out(tmp_path):
    with pytest.raises(UserError, match="of one tree"):
        splits_of([path._replace(group="one") for path in forest(3)], tmp_path, holdout=1)


def test_the_turns_beside_the_shards_are_checked_repaired_and_cleared(tmp_path):
    train = splits_of(forest(5), tmp_path, context_turns=1)["train"]
    before, [file] = files_in(tmp_path), tmp_path.glob("train/unseen-*")
    file.write_bytes(file.read_bytes().upper())
    with pytest.raises(DamagedError, match="unseen-"):
        list(train.whole_dialogues())
    splits_of(forest(5), tmp_path, context_turns=1)
    assert files_in(tmp_path) == before
    splits_of([path._replace(group=None) for path in forest(5)], tmp_path, overwrite=True)
    assert not file.exists()
    assert "unseen" not in json.loads((tmp_path / "train/manifest.json").read_text())


def test_a_holdout_leaves_the_bytes_that_the_rest_would_make_alone(tmp_path, monkeypatch):
    monkeypatch.setattr("dbert.prepare.serialized.CHUNK_BYTES", 300)
    monkeypatch.setattr("dbert.prepare.shuffle._sort_keys", lambda numbers: np.array(numbers, np.uint64))  # no shuffle
    paths = [path._replace(group=None) for path in forest(30)]
    rest = splits_of(paths, tmp_path / "a", split="test", holdout=20, workers=1)["test"]
    prepare(paths[20:], Location(f"{tmp_path}/b"), rest.tokenizer, PrepareSettings(split="test"))
    assert files_in(tmp_path / "a/test") == files_in(tmp_path / "b/test")
