"""What a file marks as not for training is not trained, and a class filters nothing."""

import pytest

from dbert.errors import UserError
from tests.corpus.layouts import (
    DIALOGUES,
    PAIRS,
    corpus_of,
    document,
    jsonl,
    parquet,
    read,
    read_and_read_back,
    rows,
    saved,
    spoken,
    with_header,
)

WRITERS = [jsonl, document, with_header, parquet]


def labelled(true, false, key="label"):
    return [
        {"post": post, "response": text, key: mark}
        for post, reply in PAIRS
        for text, mark in [(reply, true), ("Go away, now.", false)]
    ]


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("marks", [(1, 0), (1.0, 0.0), (True, False), ("chosen", "rejected"), (0.5, 0, "weight")])
def test_negatives_are_left_out(tmp_path, write, marks):
    assert read_and_read_back(saved(tmp_path, write(labelled(*marks)))) == PAIRS


@pytest.mark.parametrize("write", WRITERS)
def test_rows_marked_as_rejected_are_left_out(tmp_path, write):
    assert read_and_read_back(saved(tmp_path, write(labelled(False, True, "rejected")))) == PAIRS


def test_a_rejected_reply_is_not_read(tmp_path):
    wrong = "Go away, now."
    for records, expected in [
        ([{"system": "Be kind.", "prompt": a, "chosen": b, "rejected": wrong} for a, b in PAIRS], PAIRS),
        ([{"chosen": spoken(turns), "rejected": spoken([*turns[:-1], wrong])} for turns in DIALOGUES], DIALOGUES),
        ([{"prompt": a, "chosen": spoken([a, b]), "rejected": spoken([a, wrong])} for a, b in PAIRS], PAIRS),
    ]:
        assert read_and_read_back(saved(tmp_path, jsonl(records))) == expected


@pytest.mark.parametrize("classes", [[0, 1, 0, 1], [0, 1, 2, 0], ["positive", "negative"] * 2])
def test_a_class_filters_nothing(tmp_path, classes):
    exchanges = [{"post": a, "response": b, "label": label} for (a, b), label in zip(PAIRS, classes, strict=True)]
    assert read(tmp_path, with_header(exchanges)) == PAIRS
    assert read(tmp_path, jsonl({"turns": t, "label": c} for t, c in zip(DIALOGUES, classes, strict=True))) == DIALOGUES
    assert read(tmp_path, with_header([row | {"label": i % 2} for i, row in enumerate(rows(DIALOGUES))])) == DIALOGUES


def test_a_label_that_the_sample_cannot_judge_stops_the_job(tmp_path, monkeypatch):
    right = [{"post": f"Is it number {n}?", "response": f"Yes, it is {n}.", "label": 1} for n in range(300)]
    wrong = [row | {"response": "Go away, now.", "label": 0} for row in right]
    verdicts = [row | {"label": n % 2 == 0} for n, row in enumerate(right[:4])]
    assert len(read(tmp_path, jsonl(right + wrong))) == 300
    monkeypatch.setattr("dbert.corpus.detect.filter_columns._LABEL_SAMPLE_RECORDS", 250)
    for records, kept in ((right + wrong, 300), (verdicts, 2)):
        with pytest.raises(UserError, match=r"label may mark wrong replies.*with --weight_column label"):
            read(tmp_path, jsonl(records))
        assert len(read(tmp_path, jsonl(records), weight_column="label")) == kept
        assert len(read(tmp_path, jsonl(records), weight_column="none")) == len(records)


def test_a_turn_of_weight_zero_is_context(tmp_path):
    turns = [turn | {"weight": int(index != 1)} for index, turn in enumerate(spoken(DIALOGUES[2]))]
    for content in (jsonl([{"messages": turns}]), with_header([{"chat_id": 1} | turn for turn in turns])):
        [dialogue] = corpus_of(saved(tmp_path, content)).dialogues()
        assert (dialogue.texts, dialogue.context_only) == (DIALOGUES[2], (1,))


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("key", ["split", "Subset"])
def test_rows_go_to_the_split_that_they_name(tmp_path, write, key):
    records = [{key: name} | row for name, own in [("train", PAIRS[:2]), ("Dev", PAIRS[2:])] for row in rows(own)]
    dialogues = list(corpus_of(saved(tmp_path, write(records))).dialogues())
    assert [each.texts for each in dialogues] == PAIRS
    assert [each.split for each in dialogues] == ["train", "train", "validation", "validation"]


@pytest.mark.parametrize("write", WRITERS)
def test_where_means_the_same_in_a_table_as_in_json(tmp_path, write):
    content = write([{"post": a, "response": b, "score": 5 * n, "lang": "en"} for n, (a, b) in enumerate(PAIRS)])
    assert read(tmp_path, content, where="score >= `10` && lang == 'en'") == PAIRS[2:]
    assert read(tmp_path, content, where="score") == PAIRS[1:]
    for where, cause in [("scor != `0`", "has no scor for"), ("score > 2", "not JMESPath"), ("!lang", "fail --where")]:
        with pytest.raises(UserError, match=cause):
            read(tmp_path, content, where=where)


@pytest.mark.parametrize("write", WRITERS)
def test_a_row_that_fails_where_parts_its_neighbours(tmp_path, write):
    turns = ["Is it far?", "Not very.", "C'est loin ?", "Shall we walk?", "If you like."]
    records = [row | {"lang": "fr" if row["turn_id"] == 2 else "en"} for row in rows([turns])]
    before, after = corpus_of(saved(tmp_path, write(records[::-1])), where="lang != 'fr'").dialogues()
    assert [before.texts, after.texts] == [turns[:2], turns[3:]]
    assert before.group == after.group is not None


@pytest.mark.parametrize("size", [4, 300])
@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ('lang != "fr"', "single quotes, as 'fr'"),
        ("lang != fr", "single quotes, as 'fr'|a flag names fr"),
        ("size(lang) > `1`", "Unknown function: size"),
        ("contains(lang)", "Expected 2 arguments"),
        ("lang == ", "not JMESPath"),
        ("(" * 5000 + "lang", "not JMESPath"),
        ("tags > lang || contains(lang, `1`) || tags[::0] || max_by(tags, &@) == 'x'", "fail --where"),
    ],
    ids=range(7),
)
def test_a_condition_that_cannot_be_meant_ends_in_its_cause(tmp_path, where, cause, size):
    records = [{"turns": [f"Is it {n}?", "It is."], "lang": "fr", "tags": [1, "a"]} for n in range(size)]
    with pytest.raises(UserError, match=cause):
        read(tmp_path / "all", jsonl(records), where=where)
    with pytest.raises(UserError, match=f"{cause}|a flag names"):
        list(corpus_of(tmp_path / "all", where=where).dialogues())


def test_rows_that_fail_where_need_be_neither_sound_nor_in_order(tmp_path):
    english = [row | {"lang": "en", "split": "train"} for row in rows(DIALOGUES)]
    others = [row | {"lang": "fr"} for row in english] + [
        english[0] | {"lang": "fr", key: "?"} for key in ("split", "turn_id")
    ]
    assert read(tmp_path, with_header(english + others), where="lang == 'en'") == DIALOGUES


def test_a_dialogue_in_no_list_of_ids_is_for_training(tmp_path):
    corpus = corpus_of(saved(tmp_path, jsonl(rows(PAIRS))), test_ids=str(saved(tmp_path, "d1", "ids.txt")))
    assert [each.split for each in corpus.dialogues()] == ["train", "test", "train", "train"]
