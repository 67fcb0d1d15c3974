"""Trees and windows as files have them, and what detection makes of speech that fits no rule."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbert.errors import UserError
from tests.corpus.layouts import (
    DIALOGUES,
    LAYOUTS,
    PAIRS,
    corpus_of,
    document,
    jsonl,
    read,
    read_and_read_back,
    saved,
    table,
    turns_in,
    with_header,
)


def samples_in(corpus):
    return sorted(
        each.texts[: index + 1]
        for each in corpus.dialogues()
        for index in range(1, len(each.turns))
        if index not in each.context_only
    )


def nested(parents, node):
    replies = [nested(parents, child) for child, parent in enumerate(parents) if parent == node]
    return {"text": f"Post number {node}.", "replies": replies}


def linked(parents, name, root):
    return [
        {"id": name(node), "parent_id": root if parent is None else name(parent), "text": f"Post number {node}."}
        for node, parent in enumerate(parents)
    ]


@st.composite
def forests(draw):
    return [None, 0, *(draw(st.none() | st.integers(0, node - 1)) for node in range(2, draw(st.integers(3, 25))))]


@settings(derandomize=True, deadline=None, max_examples=20, database=None)
@given(forests(), st.randoms(use_true_random=False))
def test_any_forest_in_any_row_order_trains_each_reply_once_after_its_ancestors(tmp_path_factory, parents, chance):
    def path(node):
        return [] if node is None else [*path(parents[node]), f"Post number {node}."]

    def shuffled(rows):
        return chance.sample(rows, len(rows))

    reddit = [row | {"id": row["id"].removeprefix("t1_")} for row in linked(parents, "t1_c{}".format, "t3_p")]
    folder, expected = (
        tmp_path_factory.mktemp("forest"),
        sorted(path(n) for n, p in enumerate(parents) if p is not None),
    )
    for content in (
        jsonl(shuffled(linked(parents, int, None))),
        with_header(shuffled(linked(parents, lambda node: node + 1, 0))),
        document(shuffled(reddit)),
        jsonl(nested(parents, node) for node, parent in enumerate(parents) if parent is None),
        jsonl([{"title": "A thread", "messages": shuffled(linked(parents, "m{}".format, None))}]),
    ):
        file = saved(folder, content)
        assert samples_in(corpus_of(file)) == expected, content
        read_and_read_back(file)


def test_a_parent_may_be_in_another_file_and_a_cycle_is_refused(tmp_path):
    posts = linked([None, 0, 1], "m{}".format, None)
    for number, post in enumerate(posts[::-1]):
        saved(tmp_path, jsonl([post]), f"all/{number}.jsonl")
    assert turns_in(corpus_of(tmp_path / "all")) == [[post["text"] for post in posts]]
    with pytest.raises(UserError, match=r"line \d: .*cycle"):
        read(tmp_path, jsonl(linked([None, 0, 3, 2], int, None)))


def test_a_chat_in_which_few_messages_quote_another_is_a_choice(tmp_path):
    chat = [{"id": n, "from": "AB"[n % 2], "text": f"Message {n} here.", "reply_to_id": None} for n in range(9)]
    chat[5]["reply_to_id"] = 1
    with pytest.raises(UserError, match=r"with --parent_column reply_to_id, as .* with --parent_column none, as"):
        read(tmp_path, jsonl(chat))
    assert read(tmp_path, jsonl(chat), order_by="none") == [[row["text"] for row in chat]]


def test_an_emotion_under_the_name_of_a_context_is_no_turn(tmp_path):
    records = [{"context": "joyful", "question": post, "answer": reply} for post, reply in PAIRS]
    assert read(tmp_path, with_header(records)) == PAIRS


def test_an_item_without_the_others_label_stays_a_turn(tmp_path):
    turns = ["Well now.", *(f"{'MF'[n % 2]}: Turn {n}." for n in range(9)), "Bye then."]
    assert read(tmp_path, jsonl([turns] * 2))[0] == [turn.rpartition(": ")[2] for turn in turns]


def test_a_header_is_a_header_under_any_names(tmp_path):
    content = table([["Input.left", "Answer.right"], *PAIRS], ",")
    with pytest.raises(UserError, match=r"with --context_column Input\.left --reply_column Answer\.right"):
        read(tmp_path, content, "a.csv")
    assert read(tmp_path, table([["Input.question", "Answer.reply"], *PAIRS], ","), "a.csv") == PAIRS


def test_dialogues_under_a_key_beyond_the_sample_are_not_passed_over(tmp_path):
    content = json.dumps({"version": 1, "data": [["a " * 50_000, "b c"]] * 60, "extra": DIALOGUES})
    with pytest.raises(UserError, match=r"it may have dialogues in extra too"):
        read(tmp_path, content)
    assert read(tmp_path, content, records="extra.*") == DIALOGUES
    assert len(read(tmp_path, content, records="*.*")) == 64


def test_in_a_folder_a_file_counts_by_what_it_holds(tmp_path):
    slots = [{"name": "city", "description": "The city where the table is booked", "possible_values": []}]
    others = {
        "schema.json": document([{"service_name": "Tables", "description": "Books a table for you", "slots": slots}]),
        "convert.py": "import json\nimport sys\n\nprint(1)\nprint(2)\n",
        "logo.png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\xff\xfe",
    }
    held = {
        "changes.jsonl": "jsonl of lists",
        "part.val": "eou",
        "support.log": "blocks",
        "readme_chats.csv": "csv of rows",
    }
    for name, content in (others | {name: LAYOUTS[layout](DIALOGUES) for name, layout in held.items()}).items():
        saved(tmp_path, content, name)
    corpus = corpus_of(tmp_path)
    assert turns_in(corpus) == DIALOGUES * len(held)
    assert +corpus.statistics.dropped == {"files without dialogues": len(others)}
