"""Files that would be easy to misread in silence."""

import pytest

from dbert.corpus.corpus import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError
from dbert.storage import Location
from tests.corpus.layouts import corpus_of, document, jsonl, read, read_as_offered, saved, spoken, table, turns_in

MANY = [
    [f"Is shop {n} open?", f"Until {n} today.", f"Do they sell tea {n}?", f"They sell {n} kinds."] for n in range(210)
]
FEW, PAIRS = MANY[:3], [turns[:2] for turns in MANY[:3]]
CHATS = [{"messages": spoken(turns)} for turns in MANY]
WRONG = "Go away, now."
LABELLED = [[post, text, mark] for post, reply in PAIRS for text, mark in ((reply, 1), (WRONG, 0))]


def csv(header, rows):
    return table([header.split(), *rows], ",")


def posts(make):
    return [
        make(n, 10 * n + k, 10 * n + k - 1 if k else None, text)
        for n, d in enumerate(FEW, 1)
        for k, text in enumerate(d)
    ]


READ = {
    "a header that repeats": ({"a.csv": csv("user bot user bot", FEW)}, FEW),
    "a label after another flag": (
        {"a.csv": csv("post reply flag label", [[a, b, 0, c] for a, b, c in LABELLED])},
        PAIRS,
    ),
    "a late history and input": (
        {
            "a.jsonl": jsonl({"instruction": a, "output": b} for a, b, *_ in MANY)
            + jsonl([{"history": [["Hi.", "Yes?"]], "instruction": "Add:", "input": "1 and 2", "output": "It is 3."}])
        },
        [*(turns[:2] for turns in MANY), ["Hi.", "Yes?", "Add: 1 and 2", "It is 3."]],
    ),
    "roots in no thread": (
        {"a.csv": csv("id root_id parent_id text", posts(lambda n, i, p, t: [i, 10 * n * bool(p), p or 0, t]))},
        FEW,
    ),
    "roots with a title alone": (
        {"a.csv": csv("id parent_id title body", posts(lambda n, i, p, t: [i, p, *(("", t) if p else (t, ""))]))},
        FEW,
    ),
    "roots in a file of their own": (
        {
            "posts.jsonl": jsonl(filter(None, posts(lambda n, i, p, t: not p and {"id": i, "text": t}))),
            "comments.jsonl": jsonl(filter(None, posts(lambda n, i, p, t: p and {"id": i, "parent_id": p, "text": t}))),
        },
        FEW,
    ),
    "ids that start again in each post": (
        {"a.csv": csv("post_id comment_id parent_id text", posts(lambda n, i, p, t: [n, i % 10 + 1, p and i % 10, t]))},
        FEW,
    ),
    "a chat whose parents are all empty": (
        {"a.jsonl": jsonl(posts(lambda n, i, p, t: {"id": i, "chat_id": n, "parent_id": None, "text": t}))},
        FEW,
    ),
    "speakers and texts as two lists": ({"a.jsonl": jsonl({"speaker": list("ABAB"), "text": d} for d in FEW)}, FEW),
    "annotations beside the turns": (
        {"a.json": document([{"said": spoken(d), "marks": [[turn, "small talk"] for turn in d]} for d in FEW])},
        FEW,
    ),
    "a chosen reply that the turns have too": ({"a.jsonl": jsonl({"turns": d, "chosen": d[-1]} for d in FEW)}, FEW),
    "rejected rows among the turns": (
        {"a.csv": csv("chat_id text rejected", [[1, *row] for t in FEW[0] for row in ([WRONG, True], [t, False])])},
        FEW[:1],
    ),
    "transcripts in a list": ({"a.json": document([f"\n\nHuman: {a}\n\nAssistant: {b}" for a, b in PAIRS])}, PAIRS),
    "pairs of turn records": ({"a.jsonl": jsonl({"dialog": [spoken(d[:2]), spoken(d[2:])]} for d in FEW)}, FEW),
    "metadata and logs beside the dialogues": (
        {
            "a.jsonl": jsonl(FEW),
            "ontology.json": document({"hotel-price range": ["cheap", "do not care"], "hotel-area": ["east", "north"]}),
            "users.json": document([{"tz": f"Europe/City {n}", "tz_label": f"Summer Time {n}"} for n in range(2)]),
            "download.log": "2020-01-02 10:00:01 INFO start\n2020-01-02 10:00:02 INFO done it\n",
        },
        FEW,
    ),
}
OFFERED = {
    "columns that pandas numbered": table([["", 0, 1], *([n, *p] for n, p in enumerate(PAIRS))], ","),
    "a last label with no header": table(LABELLED),
}
STOPPED = {
    "a late split": ({"a.jsonl": jsonl([*CHATS, CHATS[0] | {"split": "test"}])}, "line 211: .*--split_column split"),
    "a late weight": ({"a.jsonl": jsonl([*CHATS, {"messages": [{"content": "No.", "weight": 0}]}])}, "--weight_column"),
    "a late key of text": ({"a.jsonl": jsonl([*CHATS, {"messages": spoken(FEW[0], text="said")}])}, "content,said"),
    "links under another name": (
        {"a.csv": csv("id answers text", posts(lambda n, i, p, t: [f"post{i}", p and f"post{p}", t]))},
        "--parent_column answers",
    ),
    "exchanges that answer others": (
        {"a.csv": csv("id parent_id post reply", posts(lambda n, i, p, t: [i, p, FEW[n - 1][0], t]))},
        "some rows answer other rows",
    ),
    "a late reply": ({"a.jsonl": jsonl([*CHATS, CHATS[0] | {"chosen": WRONG}])}, r"\[messages, chosen\]"),
    "negatives under another name": ({"a.csv": csv("post reply reward", LABELLED)}, "--weight_column reward"),
    "negatives in another file": (
        {f"{mark}.csv": csv("post reply label", [row for row in LABELLED if row[2] == mark]) for mark in (0, 1)},
        "label may mark wrong replies",
    ),
    "a class under which one context recurs": (
        {
            "a.jsonl": jsonl(
                {"dialog": d, "label": n % 2} for n, d in enumerate([["Hi.", "Yes?"], ["Hi.", WRONG], *MANY])
            )
        },
        "--weight_column none",
    ),
    "a short reply beside the turns": (
        {"a.jsonl": jsonl(c | {"response": "好的呀"} for c in CHATS[:3])},
        "in response",
    ),
    "a reply in an API's answer": (
        {"a.jsonl": jsonl({"messages": spoken(d[:3]), "choices": [{"message": spoken(d)[3]}]} for d in FEW)},
        r"choices\[0\]\.message",
    ),
    "another encoding under an unusual name": (
        {"a.jsonl": jsonl(FEW), "b.conv": "E\nM 你好吗\nM 我很好啊\n".encode("gbk")},
        "--encoding",
    ),
}


def folder_of(tmp_path, files):
    for name, content in files.items():
        saved(tmp_path, content, name)
    return corpus_of(tmp_path)


@pytest.mark.parametrize("kind", READ)
def test_it_is_read_right(tmp_path, kind):
    files, expected = READ[kind]
    assert sorted(turns_in(folder_of(tmp_path, files))) == sorted(expected)


@pytest.mark.parametrize("kind", OFFERED)
def test_it_is_read_right_with_the_first_flags_offered(tmp_path, kind):
    assert read_as_offered(tmp_path, OFFERED[kind], "a.csv") == PAIRS


@pytest.mark.parametrize("kind", STOPPED)
def test_it_stops_the_job(tmp_path, kind):
    files, cause = STOPPED[kind]
    with pytest.raises(UserError, match=cause):
        turns_in(folder_of(tmp_path, files))


@pytest.mark.parametrize(
    "content",
    [
        document({"data": {"train": PAIRS[:2], "test": PAIRS[2:]}}),
        document({"train": PAIRS[:2], "test_1": PAIRS[2:]}),
        csv("post reply phase", [[*pair, name] for pair, name in zip(PAIRS, ["train", "train", "test"], strict=True)]),
    ],
)
def test_test_rows_stay_out_of_train(tmp_path, content):
    assert [each.split for each in corpus_of(saved(tmp_path, content)).dialogues()] == ["train", "train", "test"]


def test_a_flag_may_name_a_rare_key_but_not_an_absent_one(tmp_path):
    content = jsonl([*CHATS, CHATS[0] | {"split": "test"}])
    assert list(corpus_of(saved(tmp_path, content), split_column="split").dialogues())[-1].split == "test"
    with pytest.raises(UserError, match="a flag names splt"):
        read(tmp_path, jsonl(CHATS), split_column="splt")


def test_contexts_to_answer_may_have_their_references_beside_them(tmp_path):
    file = saved(tmp_path, jsonl({"context": turns[:3], "response": turns[3]} for turns in FEW))
    corpus = Corpus([Location(str(file))], ReadSettings(context_column="context"))
    assert [each.texts for each in corpus.contexts()] == [turns[:3] for turns in FEW]
