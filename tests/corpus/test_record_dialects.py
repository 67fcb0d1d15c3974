"""Each dialect of records reads its own, and claims no others."""

import copy

import pytest

from dbert.corpus.dialects import RECORD_DIALECTS
from dbert.corpus.formats.records import Record
from dbert.corpus.reading import ReadState
from dbert.corpus.settings import ReadSettings
from dbert.corpus.statistics import Statistics
from dbert.errors import UserError
from tests.corpus.layouts import DIALOGUES, PAIRS, exchanges, rows, spoken

A, B, C, D = FERRY = ["Is the ferry running?", "Yes, until four.", "Then I will go now.", "Take a coat."]


def claims(head):
    return [name for name, dialect in RECORD_DIALECTS.items() if dialect.recognises(head)]


def read(name, values):
    assert claims(values) == [name]
    reading = ReadState("day.json", ReadSettings(), Statistics())
    records = (Record(value, line) for line, value in enumerate(copy.deepcopy(values), 1))
    return [
        record.value
        for record in RECORD_DIALECTS[name].records(records, reading, *RECORD_DIALECTS[name].variant(values))
    ], reading.statistics.dropped


def selected(name, values):
    return [row[RECORD_DIALECTS[name].layout["select"]] for row in read(name, values)[0]]


@pytest.mark.parametrize(
    "head",
    [
        rows(DIALOGUES),
        exchanges(PAIRS),
        [{"messages": spoken(FERRY)}],
        [{"conv_id": 1, "utterance_idx": 1, "context": A, "utterance": B}],
        [{"post": A, "reply1": B, "reply2": D, "reply3": C}],
        [{"title": A, "comment1": B, "comment2": D, "comment3": C}],
        [{"context": C, "context/0": B, "context/1": A, "response": D}],
        [{"turn1": A, "turn2": B, "turn3": C, "response": D}],
        [{"turn1": A, "turn2": B, "translation1": C, "translation2": D}],
        [{"sentence1": A, "sentence2": B, "label": 0}],
        [{"question1": A, "question2": B}],
        [{"text": A, "id1": "a1", "id2": "a2", "score1": "0.5", "score2": 3}],
        [{"col1": "d0", "col2": "Ann", "col3": A}],
        [{"1": A, "2": B, "3": C}],
        [{"id": "2", "parent_id": "1", "body": B}],
        [{"id": "2", "title": A, "body": B}],
        [{"prompt": A, "chosen": B, "rejected": D}],
        [{"rejected": f"Human: {A}\n\nAssistant: {B}"}],
        [{"history": f"Human: {A}\nAssistant: {B}", "input": C, "output": D}],
        [{"prompt": f"Human: {A}\n\nAssistant:", "response1": B, "response2": D}],
        [{"type": "message", "text": A, "from": "Ann", "date": "2021-04-03"}],
    ],
)
def test_no_other_records_are_claimed(head):
    assert claims(head) == []


@pytest.mark.parametrize("case", [str, str.upper])
def test_empathetic_dialogues_get_their_commas_back(case):
    row = {"conv_id": "hit:0", "utterance_idx": 1, "context": "hopeful", "prompt": A, "utterance": "Yes_comma_ go."}
    assert read("empathetic", [{case(key): value for key, value in row.items()}])[0][0][case("utterance")] == "Yes, go."


def test_slack_keeps_speech_alone_and_a_thread_apart():
    messages = [
        {"subtype": "channel_join", "text": "<@U1> has joined the channel"},
        {"text": "<@U2> <!here> see <https://a.b/?c=1&amp;d=2> &amp; <https://e.f|this> in <#C1|ferry> &lt;b&gt;"},
        {"text": A, "thread_ts": "2.1"},
        {"text": "", "files": [{"name": "a.png"}]},
        {"text": "The build has passed", "bot_id": "B1"},
        {"text": B, "thread_ts": "2.1", "subtype": "thread_broadcast"},
        {"text": C},
    ]
    values, dropped = read("slack", [{"type": "message", "ts": f"{i}.1", **row} for i, row in enumerate(messages)])
    first = "@U2 @here see https://a.b/?c=1&d=2 & this in #ferry <b>"
    expected = [("day.json", first), ("2.1", A), ("2.1", B), ("day.json", C)]
    assert [(row["dialogue_id"], row["text"]) for row in values] == expected
    assert dropped == {"notices and attachments": 3}


PROMPT = f"\n\nHuman: {A}\n\nAssistant: {B}\n\nHuman: {C}\n\nAssistant:"


@pytest.mark.parametrize(
    "row",
    [
        {"rejected": f"{PROMPT} No idea.", "chosen": f"{PROMPT} {D}"},
        {"prompt": PROMPT, "response": " No idea.", "chosen": f" {D}", "rejected": " No idea."},
        {"prompt": PROMPT, "chosen": f"{PROMPT} {D}"},
        {"Prompt": PROMPT, "Response": D},
        {"prompt": PROMPT.removesuffix("Assistant:"), "chosen": f"Assistant: {D}"},
        {"text": f"{PROMPT} {D}", "response": D},
        {"text": f"### Human: {A}### Assistant: {B}### Human: {C}### Assistant: {D}"},
        {"text": f"HUMAN: {A}\r\nASSISTANT: {B}\r\nHUMAN: {C}\r\nASSISTANT: {D}"},
        {"transcript": f"Human: {A} Assistant: {B} Human: {C} Assistant: {D}"},
    ],
)
def test_a_string_of_human_and_assistant_is_split(row):
    assert selected("human_assistant", [row]) == [spoken(FERRY, "speaker", "text", ("Human", "Assistant"))]


@pytest.mark.parametrize("gap", ["\n\n", "### "])
def test_a_turn_keeps_its_own_lines(gap):
    reply = "A play:\n\nAct one\nHuman: Who is there?"
    [turns] = selected("human_assistant", [{"text": f"{gap}Human: {A}{gap}Assistant: {reply}"}])
    assert [turn["text"] for turn in turns] == [A, reply]


@pytest.mark.parametrize(
    ("name", "row"), [("human_assistant", {"text": f"{PROMPT} {D}"}), ("numbered_columns", {"turn1": A, "turn2": B})]
)
def test_a_record_of_another_kind_stops_the_job(name, row):
    with pytest.raises(UserError, match="line 5:"):
        read(name, [row] * 4 + [{"note": A}])


@pytest.mark.parametrize("name", ["Answer.sentence{}", "Turn {}", "utt_{:02}", "remark{}", "第{}轮"])
def test_numbered_columns_are_read_by_number_without_their_empty_end(name):
    cells = {1: A, 10: D, 11: "", 12: "{}", 13: None, 2: B, 3: C}
    row = {"HITId": "3QX0", **{name.format(number): cell for number, cell in cells.items()}}
    full = {key: cell if cell in FERRY else A for key, cell in row.items()} | {"HITId": "3QX1"}
    assert selected("numbered_columns", [row, full])[0] == FERRY


@pytest.mark.parametrize(
    ("row", "roles"),
    [
        ({"user1": A, "bot1": B, "user2": C, "bot2": D}, ("user", "bot")),
        ({"bot1": B, "bot2": D, "user1": A, "user2": C}, ("user", "bot")),
        ({"bot1": A, "user1": B, "bot2": C, "user2": D}, ("bot", "user")),
        ({f"{k}{i}": v for i, t in enumerate(spoken(FERRY, "speaker", "text", "AB")) for k, v in t.items()}, "AB"),
    ],
)
def test_numbered_columns_keep_their_speakers(row, roles):
    assert selected("numbered_columns", [row]) == [spoken(FERRY, "speaker", "text", roles)]


POSTS = [
    ("t3_a", None, "t3_a", f"{A}\nTea & <cake>"),
    ("t1_a", "t3_a", "t3_a", "> Quoted, at a.b/?c=1&copy=2"),
    ("t1_b", "t1_a", "t3_a", "[removed]"),
]
DUMP = [
    {"id": "a", "title": A, "selftext": "Tea &amp; &lt;cake&gt;&amp;#x200B;"},
    {"id": "a", "parent_id": "t3_a", "link_id": "t3_a", "body": "&gt; Quoted, at a.b/?c=1&amp;copy=2"},
    {"id": "b", "parent_id": "t1_a", "link_id": "t3_a", "body": "[removed]"},
]
EXPORT = {"id": "Comment ID", "parent_id": "Parent", "link_id": "submission_id", "body": "Text"}


@pytest.mark.parametrize("is_table", [False, True])
@pytest.mark.parametrize("spelling", [{}, EXPORT])
def test_reddit_posts_get_their_full_names(spelling, is_table):
    empty = dict.fromkeys([key for row in DUMP for key in row] * is_table, "")
    values, _ = read("reddit", [{spelling.get(k, k): v for k, v in (empty | row).items()} for row in DUMP])
    assert [tuple(row[key] for key in EXPORT) for row in values] == POSTS
    assert tuple(values[1][spelling.get(key, key)] for key in EXPORT) == POSTS[1]


def test_a_file_of_submissions_is_reddit_too():
    assert read("reddit", [{"id": "a", "title": A, "selftext": "[deleted]"}])[0][0]["body"] == A
