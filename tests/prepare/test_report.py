"""What `prepare` makes of splits, speakers and repeats, and what it says about them."""

import json
import zipfile

import pytest

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.split import find_splits
from dbert.storage import Location
from tests.console.test_terminal import CONTROLS, unwritable
from tests.corpus.layouts import document, jsonl, saved, spoken
from tests.harness import dbert, printed, refusal

A, B, C = ["hello ada", "hello ben", "goodbye"], ["one soup", "goodbye"], ["hello ben", "goodbye"]


@pytest.fixture
def run(tmp_path, tokenizer_folder, capsys):
    """Prepares a file's content, and gives what was printed."""

    def run(content, *flags):
        capsys.readouterr()
        dbert("prepare", saved(tmp_path, content), "--tokenizer", tokenizer_folder, "--out", tmp_path / "out", *flags)
        return "".join(capsys.readouterr())

    return run


def stored(folder):
    return {name: sorted(split.dialogues()) for name, split in find_splits(Location(str(folder / "out"))).items()}


def test_the_report_says_what_was_found_dropped_cut_and_repeated(run):
    report = run(jsonl([A, A, B, ["alone", ""], ["hello " * 40, "qqq"]]))
    for line in (
        "dialogues.txt: 5 dialogues, 12 turns",
        "layout: --format jsonl --select @",
        '- "hello ada" | "hello ben" | "goodbye"',
        "Dropped: 1 empty turns; 1 dialogues of fewer than two turns",
        "Kept 1 dialogues that repeat an earlier one",
        "train: 4 dialogues, 10 turns, 6 samples, 62 tokens, 1 packs",
        "10.0% of turns cut, 2.38% of tokens unknown",
        'commonest replies: "goodbye" 3, "hello ben" 2\n',
    ):
        assert line in report
    assert "warning" not in report
    assert "warning: 50% of the turns are cut" in run(jsonl([["hello " * 40, "ada"]]), "--overwrite")


def test_dedupe_drops_repeats_before_the_holdout_is_drawn(run, tmp_path):
    assert "Dropped: 27 repeated dialogues" in run(jsonl([A, B, C] * 10), "--dedupe", "--holdout", 1)
    splits = stored(tmp_path)
    assert sorted(splits["train"] + splits["validation"]) == sorted([A, B, C])


def test_a_files_own_splits_are_kept_and_their_overlap_is_reported(run, tmp_path):
    content = document({"Valid": [A], "train": [A, B], "test": [C, B[::-1], ["Hello ADA", "hello ben"], B]})
    report = run(content)
    assert stored(tmp_path) == {"train": [A, B], "validation": [A], "test": sorted(json.loads(content)["test"])}
    assert "Also in train, as tokens: 1 of 1 validation dialogues, and 100.0% of its replies" in report
    assert "Also in train, as tokens: 1 of 4 test dialogues, and 75.0% of its replies" in report


def test_split_takes_one_of_a_files_own(run, tmp_path, capsys):
    content = document({"train": [A, B], "dev": [C]})
    assert "Dropped: 2 dialogues of the input's own train split" in run(content, "--split", "val")
    assert stored(tmp_path) == {"validation": [C]}
    command = ["prepare", tmp_path / "dialogues.txt", "--out", tmp_path / "out"]
    assert "test is not among them" in refusal(capsys, *command, "--split", "test")
    assert "validation split of its own" in refusal(capsys, *command, "--holdout", 1)


def test_lists_of_ids_give_the_splits(run, tmp_path, capsys):
    lists = ["--validation_ids", saved(tmp_path, "d2.json\r\n\r\nD9.json", "val.json")]
    lists += ["--test_ids", saved(tmp_path, '["d3"]', "test.json")]
    report = run(jsonl({"dialogue_id": f"d{i}", "turns": turns} for i, turns in enumerate([A, B, C], 1)), *lists)
    assert stored(tmp_path) == {"train": [A], "validation": [B], "test": [C]}
    assert "no dialogue has 1 of the ids in" in report
    command = ["prepare", "--out", tmp_path / "out", *lists]
    assert "no id" in refusal(capsys, *command, saved(tmp_path, jsonl([A, B])))
    assert "no dialogue has one of" in refusal(capsys, *command, saved(tmp_path, document({"x1": A})))


def test_reply_role_trains_one_speaker_and_reports_the_turns_that_no_reply_sees(run):
    report = run(jsonl([{"messages": spoken(A + A + B[:1])}] * 2), "--reply_role", "assistant")
    assert "Dropped: 2 turns that no reply sees" in report
    assert "train: 2 dialogues, 12 turns, 6 samples" in report


def test_flags_reach_the_reader_as_they_were_typed(run, tmp_path):
    run(jsonl([{"x": "one soup", "null": "goodbye"}] * 2), "--select", "[x, null]")
    run("goodbye\tone soup\n", "--context_column", 2, "--reply_column", 1, "--split", "test")
    assert stored(tmp_path) == {"train": [B, B], "test": [B]}


def test_a_trained_tokenizer_is_reused_until_it_is_replaced_with_its_text(tmp_path, capsys):
    def prepare(dialogues, *flags):
        capsys.readouterr()
        dbert("prepare", saved(tmp_path, jsonl(dialogues)), "--out", tmp_path / "out", "--train_tokenizer", 90, *flags)
        return "Training a vocabulary" in capsys.readouterr().err

    dialogues = list(synthetic_dialogues(100))
    assert prepare(dialogues)
    assert stored(tmp_path) == {"train": sorted(dialogues)}
    assert not prepare(dialogues)
    assert not prepare(dialogues, "--overwrite")
    assert prepare(dialogues[1:], "--overwrite")
    assert not prepare([A], "--split", "test")
    command = ["prepare", tmp_path / "dialogues.txt", "--out", tmp_path / "out", "--split", "dev"]
    assert "another tokenizer" in refusal(capsys, *command, "--train_tokenizer", 80)


def test_control_characters_are_stored_and_exported_but_never_shown(tmp_path, tokenizer_folder, capsys):
    def shown(output):
        assert all(map(str.isprintable, output.split("\n")))
        assert "\nforged" not in output
        return output

    dialogues = [[f"hello {CONTROLS} ada", f"one \\{CONTROLS} soup"]] * 2
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr(f"{CONTROLS}\nforged.jsonl", jsonl(dialogues) + "\n[broken\n")
    command = ["prepare", tmp_path / "all.zip", "--tokenizer", tokenizer_folder, "--out", tmp_path / "out"]
    assert "\\u001b[2J" in shown(refusal(capsys, *command))
    dbert(*command, "--split", "test", "--skip_bad_records")
    for output in capsys.readouterr():
        assert "\\u001b[2J" in shown(output)
    assert stored(tmp_path) == {"test": dialogues}
    exported = shown(printed(capsys, "inspect", tmp_path / "out", "--dialogues"))
    assert list(map(json.loads, exported.splitlines())) == dialogues


@pytest.mark.parametrize("kind", ["closed", "full"])
def test_prepare_publishes_and_warns_though_its_report_is_lost(tmp_path, tokenizer_folder, capsys, kind):
    source = saved(tmp_path, jsonl([["hello " * 40, "ada"]]))
    with unwritable(kind):
        dbert("prepare", source, "--tokenizer", tokenizer_folder, "--out", tmp_path / "out")
    assert len(stored(tmp_path)["train"]) == 1
    assert "turns are cut" in capsys.readouterr().err


def test_multiwoz_is_split_by_its_official_lists(corpora, tmp_path, tokenizer_folder):
    folder = corpora / "multiwoz"
    others = tmp_path / "turns.tsv"
    others.write_text("dialogue_id\tspeaker\ttext\tdomains\n" + (folder / "mwz22_train001_turns.tsv").read_text())
    lists = ["--validation_ids", folder / "valListFile.json", "--test_ids", folder / "testListFile.json"]
    sources = [folder / "sample_log_layout.json", folder / "test.json.zip", others]
    dbert("prepare", *sources, *lists, "--tokenizer", tokenizer_folder, "--out", tmp_path / "out")
    assert {name: len(split) for name, split in stored(tmp_path).items()} == {
        "train": 512,
        "validation": 20,
        "test": 1000,
    }
