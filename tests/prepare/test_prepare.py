"""`dbert prepare` and `dbert inspect`."""

import json
import resource
import shutil
from collections import Counter
from typing import Literal

import pytest
import webdataset

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.split import Split
from dbert.errors import UserError
from dbert.flags import Parser
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer
from tests.harness import dbert, files_in, prepared, printed, refusal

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


def inspected(capsys, *arguments):
    return [json.loads(line) for line in printed(capsys, "inspect", *arguments).splitlines()]


def test_every_dialogue_comes_back_once_and_shuffled(folder, source, tokenizer_folder, capsys):
    dbert("prepare", source, "--tokenizer", tokenizer_folder, "--holdout", 30, "--out", folder.url)
    train = inspected(capsys, folder.url, "--dialogues")
    held_out = inspected(capsys, folder.url, "--dialogues", "--split", "DEV")
    assert Counter(map(tuple, train + held_out)) == Counter(map(tuple, DIALOGUES))
    assert held_out not in (DIALOGUES[:30], DIALOGUES[-30:])

    [report] = inspected(capsys, folder.url, "--json")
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
    assert inspected(capsys, data, "--dialogues", "--split", "test") == [["Hello,  Ada!", "再见"]]
    assert [file.name for file in data.glob("test/tok*")] == [file.name for file in data.glob("train/tok*")]
    assert files_in(data / "train") == before


def test_overwrite_replaces_a_split_and_clears_its_old_shards(data, tmp_path, capsys):
    dbert("prepare", write(tmp_path / "new.jsonl", DIALOGUES[:1]), "--overwrite", "--out", data)
    assert inspected(capsys, data, "--dialogues") == DIALOGUES[:1]
    assert len(list(data.glob("train/*.tar"))) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--holdout", 5], "already holds other dialogues"),
        (["--holdout", 701], "would take all 701"),
        (["--holdout", -1], "--holdout -1"),
        (["--holdout", 0.1], "--holdout: needs a whole number, not 0.1;"),
        (["--context_turns", ""], "--context_turns: needs a whole number, not nothing;"),
        (["--holdout", 5, "--split", "val"], "cannot go with --split validation"),
        (["--split", "trian"], "--split trian"),
        (["--holdot", 5], "did you mean --holdout?"),
        (["--split", "test", "--context_turns", 3], "was made with max_turn_tokens=30 context_turns=7"),
        (["--max_turn_tokens", 2], "--max_turn_tokens"),
        (["--encoding", "klingon"], "--encoding klingon"),
        (["missing.txt", "--overwrite"], "missing.txt does not exist"),
        (["zip://a::missing.zip", "--overwrite"], "missing.zip does not exist"),
    ],
)
def test_a_refused_command_says_why_and_loses_nothing(data, source, capsys, arguments, cause):
    before = files_in(data)
    assert cause in refusal(capsys, "prepare", source, *arguments, "--out", data)
    assert files_in(data) == before


def test_a_wrong_value_is_told_every_kind_that_would_do():
    parser = Parser()
    parser.add_argument("--step", type=int | Literal["best", "latest"])
    with pytest.raises(UserError, match="--step: needs a whole number or best or latest, not last;"):
        parser.read_flags(["--step", "last"])


def test_held_out_dialogues_cannot_return_to_train(data, source, tmp_path, capsys):
    dbert("prepare", source, "--holdout", 50, "--overwrite", "--out", data)
    before = files_in(data)
    assert "add --holdout 50" in refusal(capsys, "prepare", source, "--overwrite", "--out", data)
    assert files_in(data) == before
    shutil.rmtree(data / "train")
    assert "add --holdout 50" in refusal(capsys, "prepare", source, "--out", data)

    other = write(tmp_path / "other.jsonl", [["hello", "goodbye"]])
    dbert("prepare", other, "--split", "test", "--out", data)
    dbert("prepare", other, "--split", "validation", "--overwrite", "--out", data)
    dbert("prepare", source, "--out", data)
    assert len(inspected(capsys, data, "--dialogues")) == 701


def test_a_write_that_fails_before_the_manifests_leaves_every_old_split_as_it_was(tmp_path, tokenizer, monkeypatch):
    out, settings = Location(str(tmp_path)), {"split": "test", "holdout": 1, "overwrite": True}
    prepared(DIALOGUES[:2], out, tokenizer, **settings)
    before, publish, allowed = files_in(tmp_path), Location.publish, []

    def publish_while_allowed(file, content):
        if not allowed:
            raise UserError("no more writes")
        allowed.pop()
        publish(file, content)

    monkeypatch.setattr(Location, "publish", publish_while_allowed)
    for writes in range(5):  # of each split: the text and one shard
        allowed[:] = range(writes)
        with pytest.raises(UserError, match="no more writes"):
            prepared(DIALOGUES[2:5], out, tokenizer, **settings)
        assert before.items() <= files_in(tmp_path).items()
        for name in files_in(tmp_path).keys() - before.keys():
            (tmp_path / name).unlink()


DAMAGES = {
    "missing": lambda file: file.unlink(),
    "cut": lambda file: file.write_bytes(file.read_bytes()[:100]),
    "zeroed": lambda file: file.write_bytes(bytes(file.stat().st_size)),
}


@pytest.mark.parametrize("damage", DAMAGES)
@pytest.mark.parametrize("files", ["*/shard-*", "*/tokenizer-*", "*/text-*"])
def test_the_same_command_again_repairs_damaged_files(tmp_path, source, tokenizer_folder, files, damage):
    data = tmp_path / "data"
    command = ["prepare", source, "--tokenizer", tokenizer_folder, "--holdout", 30, "--out", data]
    dbert(*command)
    sound = files_in(data)
    for file in data.glob(files):
        DAMAGES[damage](file)
    assert files_in(data) != sound
    dbert(*command)
    assert files_in(data) == sound


def test_overwrite_repairs_cut_manifests_one_by_one_and_clears_what_they_listed(
    data, source, tmp_path, tokenizer_folder, capsys
):
    dbert("prepare", source, "--split", "test", "--out", data)
    (data / "train/notes.txt").write_text("mine")
    for file in data.glob("*/manifest.json"):
        DAMAGES["cut"](file)
    command = ["prepare", write(tmp_path / "new.jsonl", DIALOGUES[:1]), "--out", data]
    assert "--overwrite" in refusal(capsys, "inspect", data)
    assert "--overwrite" in refusal(capsys, *command)
    dbert(*command, "--overwrite", "--tokenizer", tokenizer_folder)
    assert "test/manifest.json is damaged" in capsys.readouterr().err
    dbert(*command, "--overwrite", "--split", "test")
    assert inspected(capsys, data, "--dialogues") == DIALOGUES[:1]
    assert len(list(data.glob("*/*.tar"))) == 2
    assert (data / "train/notes.txt").read_text() == "mine"


def test_a_lost_tokenizer_is_taken_from_another_split_or_asked_for(
    data, source, tmp_path, tokenizer_folder, capsys, monkeypatch
):
    monkeypatch.setattr("dbert.prepare.existing.DEFAULT_TOKENIZER", str(tmp_path / "other"))
    dbert("prepare", source, "--split", "test", "--out", data)
    sound, command = files_in(data), ["prepare", source, "--overwrite", "--out", data]
    next(data.glob("train/tokenizer-*")).unlink()
    assert "--overwrite" in refusal(capsys, "inspect", data)
    dbert(*command)
    assert files_in(data) == sound

    for file in data.glob("*/tokenizer-*"):
        file.unlink()
    Tokenizer.of_whole_words(["other words"]).for_transformers().save_pretrained(tmp_path / "other")
    assert "name it with --tokenizer" in refusal(capsys, *command)
    assert "another tokenizer" in refusal(capsys, *command, "--tokenizer", tmp_path / "other")
    dbert(*command, "--tokenizer", tokenizer_folder)
    dbert(*command, "--split", "test")
    assert files_in(data) == sound


def test_a_lost_default_tokenizer_is_fetched_again(data, source, tokenizer_folder, monkeypatch):
    monkeypatch.setattr("dbert.prepare.existing.DEFAULT_TOKENIZER", str(tokenizer_folder))
    sound = files_in(data)
    next(data.glob("train/tokenizer-*")).unlink()
    dbert("prepare", source, "--overwrite", "--out", data)
    assert files_in(data) == sound


@pytest.mark.parametrize("dialogues", [[["hello " * 1000] * 2] * 4000, DIALOGUES], ids=["the shuffle", "the packs"])
def test_a_full_temporary_folder_is_named(tmp_path, tokenizer, dialogues):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, usual[1]))
    try:
        with pytest.raises(UserError, match=r"cannot write temporary files.*TMPDIR"):
            prepared(dialogues, Location(str(tmp_path)), tokenizer)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not files_in(tmp_path)


def test_another_tokenizer_is_refused(data, source, tmp_path, tokenizer_folder, capsys):
    Tokenizer.of_whole_words(["other words"]).for_transformers().save_pretrained(tmp_path / "other")
    command = ["prepare", source, "--split", "test", "--out", data, "--tokenizer"]
    assert "another tokenizer" in refusal(capsys, *command, tmp_path / "other")
    (tmp_path / "empty").mkdir()
    assert f"the tokenizer {tmp_path}/empty has no vocabulary" in refusal(capsys, *command, tmp_path / "empty")
    dbert(*command, tokenizer_folder)


@pytest.mark.parametrize("suffix", ["", "/train"])
def test_a_data_set_lends_its_tokenizer_and_limits(folder, source, tmp_path, suffix):
    dbert("prepare", source, "--train_tokenizer", 400, "--context_turns", 3, "--out", folder.url)
    dbert("prepare", source, "--tokenizer", folder.url + suffix, "--out", tmp_path / "second")
    first, second = (Split.open(data, "train").manifest for data in (folder, Location(f"{tmp_path}/second")))
    assert second.fingerprint == first.fingerprint


def test_wrong_urls_are_named(s3_server, source, tokenizer_folder, capsys):
    command = ["prepare", source, "--tokenizer", tokenizer_folder, "--out"]
    assert "bucket does not exist" in refusal(capsys, *command, "s3://no-such-bucket/data")
    assert "s4://bucket/data" in refusal(capsys, *command, "s4://bucket/data")
    assert "Not a directory" in refusal(capsys, *command, source)
    assert "s3://no-such-bucket holds no prepared data set" in refusal(capsys, "inspect", "s3://no-such-bucket")
