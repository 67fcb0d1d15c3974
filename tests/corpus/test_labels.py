"""Labels stay with their turns, in every layout."""

import json
import zipfile
from collections import Counter

import pytest

from dbert.corpus.corpus import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError
from dbert.storage import Location

TURNS = ["Is there any tea left?", "Yes, a whole pot.", "Bring me a cup, please."]
ACTS = ["ask", "tell", "order"]
PAIRS = list(zip(TURNS, ACTS, strict=True))
LAST = [(TURNS[0], None), (TURNS[1], None), (TURNS[2], "order")]
ROWS = [{"text": text, "act": act} for text, act in PAIRS]
SHUFFLED = [{"turn": number, "text": TURNS[number]} for number in (2, 0, 1)]
TAGGED = [{"text": text, "tags": [{"act": act}]} for text, act in PAIRS]


def read(*files, label_column="act", needs_labels=True, **flags):
    settings = ReadSettings(label_column=label_column, **flags)
    corpus = Corpus([Location(str(file)) for file in files], settings)
    return [[(turn.text, turn.label) for turn in each.turns] for each in corpus.contexts(needs_labels)]


def written(folder, name, content):
    lines = content if isinstance(content, str) else "".join(json.dumps(record) + "\n" for record in content)
    (folder / name).write_text(lines)
    return folder / name


def table(header, *rows):
    return "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in (header.split(","), *rows))


@pytest.mark.parametrize(
    ("name", "content", "flags", "expected"),
    [
        ("a.csv", table("dialogue_id,text,act", *((1, *pair) for pair in PAIRS)), {}, PAIRS),
        ("a.csv", table("Dialogue ID,Text,ACT ", *((1, *pair) for pair in PAIRS)), {}, PAIRS),
        ("a.csv", table("dialogue_id,turn,text,act", *((1, n, *PAIRS[n]) for n in (2, 0, 1))), {}, PAIRS),
        ("a.csv", table("dialogue_id,text,act", *((1, text, act or "") for text, act in LAST)), {}, LAST),
        ("a.csv", table("dialog,act", (str(TURNS), str(ACTS))), {}, PAIRS),
        ("a.csv", table("dialog,act", (str(TURNS), "[3 4 2]")), {}, list(zip(TURNS, "342", strict=True))),
        ("a.csv", table("context,reply,act", (TURNS[1], *PAIRS[2])), {}, LAST[1:]),
        ("a.csv", table("text,act", PAIRS[0]), {"context_column": "text"}, PAIRS[:1]),
        ("a.csv", table("dialog,act", (" __eou__ ".join(TURNS), "3 4 2 ")), {}, list(zip(TURNS, "342", strict=True))),
        ("a.csv", table("dialog,act", (str(TURNS), "[None, , order]")), {}, LAST),
        ("a.csv", table("dialog,act", (str(TURNS[1:]), "[no act]")), {}, [LAST[1], (TURNS[2], "[no act]")]),
        ("a.jsonl", [{"turns": ROWS}], {}, PAIRS),
        ("a.jsonl", [{"turns": SHUFFLED, "act": ["order", *ACTS[:2]]}], {}, PAIRS),
        ("a.jsonl", [{"turns": [{"text": TURNS[0], "act": ["b", "a"]}]}], {}, [(TURNS[0], "a, b")]),
        ("a.jsonl", [{"turns": [{"text": t, "a": {"text": a}} for t, a in PAIRS]}], {"label_column": "a.text"}, PAIRS),
        ("a.jsonl", [{"turns": TURNS, "act": ACTS}], {}, PAIRS),
        ("a.jsonl", [{"turns": TURNS, "act": "order"}], {}, LAST),
        ("a.jsonl", [{"turns": TURNS, "act": [1.0, "2 ", 3]}], {}, list(zip(TURNS, "123", strict=True))),
        ("a.jsonl", [{"turns": {"text": TURNS, "act": ACTS}}], {}, PAIRS),
        ("a.jsonl", [{"context": ROWS[:2], "reply": TURNS[2]}], {}, [*PAIRS[:2], (TURNS[2], None)]),
        ("a.jsonl", [{"log": TAGGED}], {"label_column": "tags[0].act"}, PAIRS),
        ("a.jsonl", [{"id": n + 1, "parent_id": n or None, **row} for n, row in enumerate(ROWS)], {}, PAIRS),
    ],
)  # fmt: skip
def test_each_turn_gets_its_own_label(tmp_path, name, content, flags, expected):
    assert read(written(tmp_path, name, content), **flags) == [expected]


def test_what_is_no_speech_keeps_its_place(tmp_path):
    chat = [("system", "Be brief.", "x"), ("user", *PAIRS[0]), ("assistant", " ", "y"), ("assistant", *PAIRS[1])]
    file = written(tmp_path, "a.jsonl", [[dict(zip(("role", "content", "act"), turn, strict=True)) for turn in chat]])
    assert read(file) == [[("", "x"), PAIRS[0], ("", "y"), PAIRS[1]]]


def test_a_post_is_labelled_by_the_first_path_that_has_it(tmp_path):
    posts = [
        {"id": n + 1, "parent_id": parent, **row}
        for (n, row), parent in zip(enumerate(ROWS), (None, 1, 1), strict=True)
    ]
    assert read(written(tmp_path, "a.jsonl", posts)) == [PAIRS[:2], [(TURNS[0], None), PAIRS[2]]]


@pytest.mark.parametrize("needs_labels", [True, False])
def test_labels_are_never_taken_for_speakers(tmp_path, needs_labels):
    rows = [(1, text, role) for text, role in zip(TURNS, ("user", "tool", "user"), strict=True)]
    [turns] = read(written(tmp_path, "a.csv", table("dialogue_id,text,act", *rows)), needs_labels=needs_labels)
    assert turns == [(text, role if needs_labels else None) for _, text, role in rows]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.jsonl", [{"turns": TURNS, "act": ACTS[:2]}], "line 1: it has 3 turns, and 2 labels in act"),
        ("a.jsonl", [{"turns": TURNS, "act": {"id": 1}}], "can pick a part"),
        ("a.jsonl", [{"turns": TURNS, "mood": "calm"}], "lacks --label_column act; its columns are turns, mood"),
        ("a.csv", table("text,act", *PAIRS), "--context_column text"),
        ("dialogues_test.txt", "Tea ? __eou__ Yes . __eou__\n", "no dialogues_act_test.txt beside it"),
    ],
)
def test_labels_that_do_not_fit_are_refused(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=cause):
        read(written(tmp_path, name, content))


@pytest.fixture
def daily(tmp_path):
    written(tmp_path, "dialogues_topic_test.txt", "8\n10\n")
    written(tmp_path, "dialogues_act_test.txt", "2 1 3 \n\n2 1 \n")
    return written(
        tmp_path, "dialogues_test.txt", "".join(" __eou__ ".join([*own, "\n"]) for own in (TURNS, TURNS[:2]))
    )


def test_dailydialogs_labels_are_found_beside_its_text_and_named(daily, tmp_path_factory):
    archive = tmp_path_factory.mktemp("zipped") / "test.zip"
    with zipfile.ZipFile(archive, "w") as files:
        for file in daily.parent.iterdir():
            files.write(file, f"test/{file.name}")
    acts = list(zip(TURNS, ["question", "inform", "directive"], strict=True))
    assert read(daily) == read(daily.parent) == read(archive, label_column="Acts") == [acts, acts[:2]]
    assert [turns[-1][1] for turns in read(daily, label_column="topic")] == ["work", "finance"]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [("2 1 3\n", "has more dialogues"), ("2 1\n2 1 3\n", "line 2: it has 2 turns"), ("2 1 9\n2 1\n", "from 1 to 4")],
)
def test_a_label_file_that_is_out_of_step_is_refused(daily, labels, cause):
    written(daily.parent, "dialogues_act_test.txt", labels)
    with pytest.raises(UserError, match=cause):
        read(daily)


def test_public_corpora_have_their_published_counts(corpora):
    def counts(file, column):
        return Counter(label for turns in read(corpora / file, label_column=column) for _, label in turns)

    acts = {"inform": 3534, "question": 2210, "directive": 1278, "commissive": 718}
    assert counts("dailydialog/test.zip", "act") == acts
    assert counts("formats/meld_dev_sent_emo.csv", "emotion").most_common(2) == [("neutral", 470), ("joy", 163)]
    assert counts("dailydialog/train.zip", "emotion").total() == 87_171 - 12  # one dialogue lacks a label


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["na", "NA", "null"], ["na", "NA", "null"]),
        (["", None, float("nan")], [None] * 3),
        (["Web 2.0", "v1.10", "007"], ["Web 2.0", "v1.10", "007"]),
        (["0.50", 0.5, "10.0"], ["0.5", "0.5", "10"]),
        ([[0, 1, 0], [1.0, 0.0, 0.0], [0, 0, 1]], ["0, 1, 0", "1, 0, 0", "0, 0, 1"]),
    ],
)
def test_only_an_empty_value_is_no_label_and_classes_stay_apart(tmp_path, labels, classes):
    turns = [{"text": text, "act": label} for text, label in zip(TURNS, labels, strict=True)]
    assert read(written(tmp_path, "a.jsonl", [{"turns": turns}] * 2))[0] == list(zip(TURNS, classes, strict=True))


def test_a_one_hot_label_of_a_dialogue_is_not_spread_over_its_turns(tmp_path):
    records = [{"turns": TURNS, "act": [0, 1, 0]}, {"turns": TURNS[:2], "act": [1, 0, 0]}]
    assert [turns[-1][1] for turns in read(written(tmp_path, "a.jsonl", records))] == ["0, 1, 0", "1, 0, 0"]


@pytest.mark.parametrize(
    ("header", "flags"), [("prompt", {}), ("text", {"context_column": "text"}), ("said", {"context_column": "said"})]
)
def test_an_empty_cell_of_a_single_column_keeps_its_place(tmp_path, header, flags):
    file = written(tmp_path, "a.csv", f'{header}\n{TURNS[0]}\n""\n\n"{TURNS[1]}"\n')
    assert read(file, label_column=None, needs_labels=False, **flags) == [
        [(TURNS[0], None)],
        [("", None)],
        [(TURNS[1], None)],
    ]


def test_switchboards_na_is_a_class(corpora):
    flags = {"text_column": "2", "speaker_column": "1", "dialogue_column": "none", "files": "test", "format": "csv"}
    labels = [label for turns in read(corpora / "labelled/swda.zip", label_column="3", **flags) for _, label in turns]
    assert (len(labels), None in labels, "na" in labels) == (4078, False, True)
