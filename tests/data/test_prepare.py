"""`dbert prepare` and `dbert inspect`."""

import json
from collections import Counter

import pytest
import webdataset

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.split import Split
from dbert.data.tokenizer import Tokenizer
from dbert.storage import Location
from tests.harness import dbert, refusal

DIALOGUES = [*synthetic_dialogues(700), ["hello ada", "hello ben"] * 150]  # the last one spans three packs


def write(file, dialogues):
    file.write_text("".join(json.dumps(turns) + "\n" for turns in dialogues))
    return file


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "test.jsonl", DIALOGUES)


@pytest.fixture
def data(tmp_path, source, tokenizer_folder):
    dbert("prepare", source, "--tokenizer", tokenizer_folder, "--out", tmp_path / "data")
    return tmp_path / "data"


def printed(capsys, *arguments):
    capsys.readouterr()
    dbert("inspect", *arguments)
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def files_in(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_every_dialogue_comes_back_once_and_shuffled(folder, source, tokenizer_folder, capsys):
    dbert("prepare", source, "--tokenizer", tokenizer_folder, "--holdout", 30, "--out", folder.url)
    train = printed(capsys, folder.url, "--dialogues")
    held_out = printed(capsys, folder.url, "--dialogues", "--split", "DEV")
    assert Counter(map(tuple, train + held_out)) == Counter(map(tuple, DIALOGUES))
    assert held_out not in (DIALOGUES[:30], DIALOGUES[-30:])

    [report] = printed(capsys, folder.url, "--json")
    turns = [turn for dialogue in train for turn in dialogue]
    assert report["splits"].keys() == {"train", "validation"}
    assert report["splits"]["train"] == {
        "dialogues": 671,
        "turns": len(turns),
        "samples": len(turns) - 671,
        "tokens": sum(len(turn.split()) + 2 for turn in turns),
        "packs": len(list(Split.open(folder, "train").packs())),
    }


def test_stock_webdataset_reads_the_shards(data):
    split = Split.open(Location(str(data)), "train")
    urls = [str(data / "train" / shard.name) for shard in split.manifest.shards]
    records = [sample["npy"] for sample in webdataset.WebDataset(urls, shardshuffle=False).decode()]
    assert len(urls) == 32
    assert [record["tokens"][: record["turn_lengths"].sum()].tolist() for record in records] == [
        pack.tokens.tolist() for pack in split.packs()
    ]


def test_the_same_input_gives_the_same_bytes_and_the_same_command_changes_nothing(data, source, tokenizer_folder):
    for _ in range(2):
        dbert("prepare", source, "--tokenizer", tokenizer_folder, "--out", data.parent / "again")
        assert files_in(data.parent / "again") == files_in(data)


def test_a_later_split_uses_the_stored_tokenizer_keeps_its_raw_text_and_leaves_train_alone(data, tmp_path, capsys):
    before = files_in(data / "train")
    dbert("prepare", write(tmp_path / "more.jsonl", [["Hello,  Ada!", "再见"]]), "--split", "test", "--out", data)
    assert printed(capsys, data, "--dialogues", "--split", "test") == [["Hello,  Ada!", "再见"]]
    assert [file.name for file in data.glob("test/tok*")] == [file.name for file in data.glob("train/tok*")]
    assert files_in(data / "train") == before


def test_overwrite_replaces_a_split_and_clears_its_old_shards(data, tmp_path, capsys):
    dbert("prepare", write(tmp_path / "new.jsonl", DIALOGUES[:1]), "--overwrite", "--out", data)
    assert printed(capsys, data, "--dialogues") == DIALOGUES[:1]
    assert len(list(data.glob("train/*.tar"))) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--holdout", 5], "already holds other dialogues"),
        (["--holdout", 701], "would take all 701"),
        (["--holdout", -1], "--holdout -1"),
        (["--holdout", 5, "--split", "val"], "cannot go with --split validation"),
        (["--split", "trian"], "--split trian"),
        (["--holdot", 5], "did you mean --holdout?"),
        (["--split", "test", "--context_turns", 3], "was made with max_turn_tokens=30 context_turns=7"),
        (["--max_turn_tokens", 2], "--max_turn_tokens"),
        (["--encoding", "klingon"], "--encoding klingon"),
        (["missing.txt", "--overwrite"], "missing.txt does not exist"),
    ],
)
def test_a_refused_command_says_why_and_loses_nothing(data, source, capsys, arguments, cause):
    before = files_in(data)
    assert cause in refusal(capsys, "prepare", source, *arguments, "--out", data)
    assert files_in(data) == before


def test_another_tokenizer_is_refused(data, source, tmp_path, tokenizer_folder, capsys):
    Tokenizer.of_whole_words(["other words"]).save_pretrained(tmp_path / "other")
    command = ["prepare", source, "--split", "test", "--out", data, "--tokenizer"]
    assert "another tokenizer" in refusal(capsys, *command, tmp_path / "other")
    assert "--tokenizer" in refusal(capsys, *command, data)
    dbert(*command, tokenizer_folder)


def test_wrong_urls_are_named(s3_server, source, tokenizer_folder, capsys):
    command = ["prepare", source, "--tokenizer", tokenizer_folder, "--out"]
    assert "bucket does not exist" in refusal(capsys, *command, "s3://no-such-bucket/data")
    assert "s4://bucket/data" in refusal(capsys, *command, "s4://bucket/data")
    assert "Not a directory" in refusal(capsys, *command, source)
    assert "s3://no-such-bucket holds no prepared data set" in refusal(capsys, "inspect", "s3://no-such-bucket")
