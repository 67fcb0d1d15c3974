import json

import pytest

from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError
from dbert.labelling.scores import report_lines, split_scores
from dbert.labelling.settings import LabelSettings, Schedule
from dbert.labelling.task import Labelled, Task, read_labelled
from dbert.storage import Location


def dialogue(name, labels, family=None):
    """A turn for each character of `labels`, where a dot is no label."""
    turns = [f"{name} {turn}" for turn in range(len(labels))]
    return Labelled(turns, {turn: label for turn, label in enumerate(labels) if label != "."}, family)


def task_of(*labels, **settings):
    return Task.of({"train": [dialogue(*each) for each in enumerate(labels)]}, LabelSettings(**settings))


@pytest.mark.parametrize(
    ("labels", "level"),
    [(("aab", "bbb"), "turn"), (("aaa", "bb"), "dialogue"), (("a..", "..b"), "dialogue"), ((".a.", "b.."), "turn")],
)
def test_a_label_is_of_its_dialogue_where_none_has_two(labels, level):
    assert task_of(*labels).level == level


def test_a_turns_context_ends_in_it_and_a_dialogues_is_all_of_it():
    splits = {"train": [dialogue("x", "b.b")], "validation": [dialogue("y", "aaaa")]}
    by_turn, whole = (Task.of(splits, LabelSettings(level=level)) for level in ("turn", "dialogue"))
    assert by_turn.all_examples("train", 2) == [(["x 0"], 1), (["x 1", "x 2"], 1)]
    assert whole.all_examples("validation", 9) == [(["y 0", "y 1", "y 2", "y 3"], 0)]


def test_labels_that_differ_in_case_are_one_class_and_numbers_are_in_order():
    labels = ["joy", "Joy", "Joy", "10", "9"]
    task = Task.of({"train": [Labelled([str(n)], {0: label}, None) for n, label in enumerate(labels)]}, LabelSettings())
    assert task.classes == ["Joy", "9", "10"]
    assert sorted(task.labels("train") + task.labels("validation")) == [0, 0, 0, 1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_no_dialogue_is_on_both_sides_as_a_copy_a_window_or_a_path(seed):
    copies = [dialogue(f"copy{n}", "ab") for n in range(10) for _ in range(2)]
    windows = [dialogue(f"window{n}", "." * turns + "a") for n in range(10) for turns in (0, 2, 3)]
    paths = [dialogue(f"tree{n} {leaf}", "ab", family=str(n)) for n in range(10) for leaf in range(2)]
    pairs = [Labelled([f"pair{n}", reply], {1: reply}, None) for n in range(10) for reply in "ab"]
    task = Task.of({"train": copies + windows + paths + pairs}, LabelSettings(Schedule(seed=seed), holdout=30))
    train, validation = ({each.turns[0].split()[0] for each in split} for split in task.splits.values())
    assert not train & validation
    assert 30 <= len(task.splits["validation"]) < 33
    assert sum(map(len, task.splits.values())) == 90


def test_a_group_too_large_for_validation_stays_in_train():
    greetings = [Labelled(["hello", str(n)], {1: "a"}, None) for n in range(95)]
    others = [dialogue(n, "bb") for n in range(5)]
    assert Task.of({"train": greetings + others}, LabelSettings()).splits["train"] == greetings


def test_a_dialogue_keeps_a_label_that_lies_on_no_speech(tmp_path):
    records = [{"turns": [f"tea for {n}?", "Yes.", *[""] * (n % 2)], "topic": n % 3} for n in range(20)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    given = read_labelled({"train": [Location(str(tmp_path))]}, ReadSettings(label_column="topic"))
    whole, by_turn = (Task.of(given, LabelSettings(level=level)) for level in (None, "turn"))
    assert sorted(whole.labels("train") + whole.labels("validation")) == sorted(each["topic"] for each in records)
    assert len(by_turn.labels("train") + by_turn.labels("validation")) == 10


def test_a_given_split_stays_whole_and_its_copies_leave_train():
    shared, own = dialogue("x", "ab"), [dialogue(name, "ab") for name in "yz"]
    task = Task.of({"train": [shared, own[0]], "validation": own[1:], "test": [shared]}, LabelSettings())
    assert task.splits == {"train": own[:1], "validation": own[1:], "test": [shared]}


@pytest.mark.parametrize(
    ("labels", "settings", "cause"),
    [
        (["aa", "a"], {}, "needs 2 to 1,000 different labels"),
        ([chr(0x4E00 + n) for n in range(1001)], {}, "has 1,001"),
        (["ab"], {}, "no dialogue is left"),
        (["ab", "ab"], {"holdout": 2}, "no dialogue is left"),
        (["ab", "ab"], {"level": "dialogue"}, "has several"),
    ],
)
def test_a_task_that_cannot_be_learnt_is_refused(labels, settings, cause):
    with pytest.raises(UserError, match=cause):
        task_of(*labels, **settings)


def test_scores_equal_those_worked_out_by_hand():
    scores = split_scores([0, 0, 0, 1], [0, 0, 1, 2], classes=3, majority=0)
    assert scores.pop("majority") == pytest.approx({"accuracy": 0.75, "weighted_f1": 9 / 14, "macro_f1": 3 / 7})
    assert scores.pop("confusion") == [[2, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert scores == pytest.approx({"labels": 4, "accuracy": 0.5, "weighted_f1": 0.6, "macro_f1": 0.4})


def test_many_classes_are_shown_by_their_commonest_mistakes():
    scores = split_scores([0, 1, 1, 2], [5, 7, 7, 2], classes=30, majority=0)
    report = {"validation": scores, "classes": [f"{n:03}" for n in range(30)], "best_step": 1, "steps": 1}
    assert [row.split() for row in list(report_lines(report))[-1].splitlines()[2:]] == [
        ["001", "007", "2"],
        ["000", "005", "1"],
    ]
