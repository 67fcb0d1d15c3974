import json
import logging
import random
from itertools import chain

import pytest

from dbert.corpus.settings import ReadSettings
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.errors import UserError
from dbert.labelling.scores import report_lines, split_scores
from dbert.labelling.settings import FitSettings, LabelSettings
from dbert.labelling.splitting import with_disjoint_splits
from dbert.labelling.task import LabelledDialogue, Task, read_labelled
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer


def dialogue(name, labels, group=None):
    """A turn for each character of `labels`, where a dot is no label."""
    turns = [f"{name} {turn}" for turn in range(len(labels))]
    return LabelledDialogue(turns, {turn: label for turn, label in enumerate(labels) if label != "."}, group)


def split_task(given, settings):
    """As the command splits it, with an uncased tokenizer and turns of up to six words."""
    words = Tokenizer.of_whole_words(turn for split in given.values() for each in split for turn in each.turns)
    return with_disjoint_splits(Task.of(given, settings), words, 8, settings)


def task_of(*labels, **settings):
    return split_task({"train": [dialogue(*each) for each in enumerate(labels)]}, LabelSettings(**settings))


@pytest.mark.parametrize(
    ("labels", "level"),
    [(("aab", "bbb"), "turn"), (("aaa", "bb"), "dialogue"), (("a..", "..b"), "dialogue"), ((".a.", "b.."), "turn")],
)
def test_a_label_is_of_its_dialogue_where_none_has_two(labels, level):
    assert task_of(*labels).level == level


def test_a_turns_context_ends_in_it_and_a_dialogues_is_all_of_it():
    splits = {"train": [dialogue("x", "b.b")], "validation": [dialogue("y", "aaaa")]}
    by_turn, whole = (Task.of(splits, LabelSettings(level=level)) for level in ("turn", "dialogue"))
    assert [(own.texts, label) for own, label in by_turn.all_examples("train", 2)] == [
        (["x 0"], 1),
        (["x 1", "x 2"], 1),
    ]
    assert [(own.texts, label) for own, label in whole.all_examples("validation", 9)] == [
        (["y 0", "y 1", "y 2", "y 3"], 0)
    ]


def test_labels_that_differ_in_case_are_one_class_and_numbers_are_in_order():
    labels = ["joy", "Joy", "Joy", "10", "9"]
    task = split_task(
        {"train": [LabelledDialogue([str(n)], {0: label}, None) for n, label in enumerate(labels)]}, LabelSettings()
    )
    assert task.classes == ["Joy", "9", "10"]
    assert sorted(task.labels("train") + task.labels("validation")) == [0, 0, 0, 1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_no_dialogue_is_on_both_sides_as_a_copy_a_window_or_a_path(seed):
    dialogues = []
    for n in range(10):
        copy, slid = dialogue(f"copy{n}", "ab"), dialogue(f"slid{n}", "abababa").turns
        pairs = dialogue(f"pair{n}", "aaaa").turns
        dialogues += [copy, copy._replace(turns=[turn.upper() for turn in copy.turns], group=f"row {n}")]
        dialogues += [LabelledDialogue([f"cut{n} is so very long that {end}"], {0: end}, None) for end in "ab"]
        dialogues += [dialogue(f"grown{n}", "." * turns + "a") for turns in (1, 2, 4)]
        dialogues += [LabelledDialogue(slid[start : start + 3], {2: "b"}, None) for start in range(3)]
        dialogues += [LabelledDialogue(slid[start : start + 3], {2: "b"}, f"row {n} {start}") for start in range(3, 5)]
        dialogues += [LabelledDialogue(pairs[start : start + 2], {1: "a"}, None) for start in range(3)]
        dialogues += [LabelledDialogue([f"post{n}", f"post{n} {reply}"], {1: reply}, None) for reply in "ab"]
        dialogues += [dialogue(f"tree{n} {leaf}", "ab", group=str(n)) for leaf in range(2)]
    random.Random(seed).shuffle(dialogues)
    task = split_task({"train": dialogues}, LabelSettings(FitSettings(seed=seed), holdout=60))
    train, validation = ({each.turns[0].lower().split()[0] for each in split} for split in task.splits.values())
    assert not train & validation
    assert 59 <= len(task.splits["validation"]) <= 60
    assert sum(map(len, task.splits.values())) == len(dialogues)


@pytest.mark.parametrize("has_ids", [False, True])
def test_a_window_that_all_dialogues_have_by_chance_does_not_make_them_one(has_ids):
    wholes = {str(n): [f"{n} a", f"{n} b", "yeah", "right", f"{n} c"] for n in range(10)}
    pairs = [
        LabelledDialogue(turns[start : start + 2], {1: "ab"[start % 2]}, name if has_ids else None)
        for name, turns in wholes.items()
        for start in range(4)
    ]
    validation = split_task({"train": pairs}, LabelSettings()).splits["validation"]
    assert validation in [pairs[start : start + 4] for start in range(0, 40, 4)]


def speech(name, turns=8):
    return [f"{name} says six words in {turn}" for turn in range(turns)]


def row(turns, group=None):
    """Its label is a coin toss."""
    return LabelledDialogue(turns, {len(turns) - 1: random.Random(str(turns)).choice("ab")}, group)


def windows(turns, width, group=None):
    return [row(turns[start : start + width], group) for start in range(len(turns) - width + 1)]


def names_in(split):
    return {each.turns[-1].split()[0] for each in split}


@pytest.mark.parametrize(
    "rows_of",
    [
        lambda name, turns: [*windows(turns, 3, name), row(turns[2:5], f"copy of {name}")],
        lambda name, turns: [row(turns[:2]), *windows(turns, 2)],
        lambda name, turns: [row(turns[:end], f"{name} {last}") for last in (6, 7) for end in range(2, last)],
        lambda name, turns: [row(turns[:end], f"{name} {end}") for end in range(1, 9) for _annotator in range(2)],
        lambda name, _: [row(speech(name, end), f"{name} {end // 2}") for end in range(2, 40)],
    ],
    ids=["copy of a window", "copy of a pair", "second export", "annotators", "an id for two rows"],
)
def test_neither_merging_nor_ids_hide_a_copy_or_an_overlap(rows_of):
    rows = [each for name in map(str, range(20)) for each in rows_of(name, speech(name))]
    train, validation = split_task({"train": rows}, LabelSettings()).splits.values()
    assert len(names_in(validation)) == 2 and not names_in(train) & names_in(validation)
    assert len(train) + len(validation) == len(rows)


@pytest.mark.parametrize("has_ids", [False, True])
def test_windows_of_a_dialogue_in_a_given_split_leave_train(has_ids, caplog):
    rows = [windows(speech(name), 4, name if has_ids else None) for name in map(str, range(10))]
    given = {"validation": [rows[0].pop(2)], "test": [rows[1].pop(0), rows[2].pop(4)]}
    with caplog.at_level(logging.INFO, "dbert"):
        task = split_task({"train": [*chain(*rows)]} | given, LabelSettings())
    assert task.splits == {"train": [*chain(*rows[3:])]} | given
    assert "Left out of train: 12 dialogues" in caplog.text


@pytest.mark.parametrize("width", [1, 2, 3])
def test_ids_that_restart_and_turns_shared_by_chance_cost_train_only_its_copies(width):
    """Each dialogue shares a long turn with the next, and a short one with all."""
    wholes = [[*speech(n, 5), "yeah", *speech(f"{n} then", 2), *speech(n + 1, 1)] for n in range(24)]
    train, test = (
        [each for number, turns in enumerate(part) for each in windows(turns, width, str(number))]
        for part in (wholes[:20], wholes[20:])
    )
    splits = split_task({"train": train, "test": test}, LabelSettings()).splits
    assert len({each.group for each in splits["validation"]}) in (1, 2)
    scored = [each.turns for each in test + splits["validation"] if each.turns != ["yeah"]]
    held = {each.group for each in splits["validation"]}
    assert splits["train"] == [each for each in train if each.group not in held and each.turns not in scored]


@pytest.mark.parametrize("greeting", [["how can i help you today"], ["hi", "how can i help you today"]])
def test_a_greeting_that_opens_every_row_does_not_make_them_one(greeting):
    rows = [row([*greeting, *speech(n, turns)]) for n in range(50) for turns in (1, 2)]
    splits = split_task({"train": rows[:80], "test": rows[80:]}, LabelSettings()).splits
    assert [len(names_in(split)) for split in splits.values()] == [36, 4, 10]


@pytest.mark.parametrize("count", [20, 80, 200])
def test_dialogues_from_one_template_do_not_become_one(count):
    task = split_task({"train": list(map(row, synthetic_dialogues(count)))}, LabelSettings())
    assert [len(split) for split in task.splits.values()] == [count * 0.9, count * 0.1]


def test_a_refusal_names_a_vocabulary_that_makes_all_dialogues_alike():
    task = Task.of({"train": [dialogue(chr(0x4E00 + n), "ab") for n in range(20)]}, LabelSettings())
    with pytest.raises(UserError, match=r"100% of the tokens are \[UNK\]"):
        with_disjoint_splits(task, Tokenizer.of_whole_words(["hello"]), 8, LabelSettings())


def test_a_group_too_large_for_validation_stays_in_train():
    thread = [LabelledDialogue(["hello", str(n)], {1: "a"}, "thread") for n in range(95)]
    others = [dialogue(n, "bb") for n in range(5)]
    assert split_task({"train": thread + others}, LabelSettings()).splits["train"] == thread


def test_a_dialogue_keeps_a_label_that_lies_on_no_speech(tmp_path):
    records = [{"turns": [f"tea for {n}?", "Yes.", *[""] * (n % 2)], "topic": n % 3} for n in range(20)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    given = read_labelled({"train": [Location(str(tmp_path))]}, ReadSettings(label_column="topic"))
    whole, by_turn = (split_task(given, LabelSettings(level=level)) for level in (None, "turn"))
    assert sorted(whole.labels("train") + whole.labels("validation")) == sorted(each["topic"] for each in records)
    assert len(by_turn.labels("train") + by_turn.labels("validation")) == 10


def test_a_given_split_stays_whole_and_its_copies_leave_train():
    shared, own = dialogue("x", "ab"), [dialogue(name, "ab") for name in "yz"]
    shouted = shared._replace(turns=[turn.upper() for turn in shared.turns])
    task = split_task({"train": [shared, shouted, own[0]], "validation": own[1:], "test": [shared]}, LabelSettings())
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
    scores = split_scores([0, 0, 0, 1], [0, 0, 1, 2], ["a", "b", "c"], {"majority": [0] * 4})
    assert {name: list(own.values()) for name, own in scores.pop("by_class").items()} == {
        "a": pytest.approx([1, 2 / 3, 0.8, 3]),
        "b": [0, 0, 0, 1],
        "c": [0, 0, 0, 0],
    }
    assert scores.pop("majority") == pytest.approx({"accuracy": 0.75, "weighted_f1": 9 / 14, "macro_f1": 3 / 7})
    assert scores.pop("confusion") == [[2, 1, 0], [0, 0, 1], [0, 0, 0]]
    assert scores == pytest.approx({"labels": 4, "accuracy": 0.5, "weighted_f1": 0.6, "macro_f1": 0.4})


def test_many_classes_are_shown_by_their_commonest_mistakes():
    classes = [f"{n:03}" for n in range(30)]
    scores = split_scores([0, 1, 1, 2], [5, 7, 7, 2], classes, dict.fromkeys(["tfidf", "majority"], [0] * 4))
    report = {"validation": scores, "classes": classes, "best_step": 1, "steps": 1}
    assert [row.split() for row in list(report_lines(report))[-1].splitlines()[2:]] == [
        ["001", "007", "2"],
        ["000", "005", "1"],
    ]
