"""Where two readings are plausible, both are shown with the flags that give them."""

import shlex

import pytest

from dbert.errors import UserError
from tests.corpus.layouts import DIALOGUES, PAIRS, PLAIN, document, exchanges, jsonl, read, rows, spoken, with_header

SHOUTED = [[turn.upper() + "!" for turn in turns] for turns in DIALOGUES]
BOTH = list(zip(DIALOGUES, SHOUTED, strict=True))
TIMED = [
    {"chat_id": 1, "time": f"2024-01-31 10:0{(3 - index) % 3}", "text": turn} for index, turn in enumerate(DIALOGUES[2])
]
TWO_WAYS = {
    "two usual keys": (
        jsonl({"dialog": a, "turns": b} for a, b in BOTH),
        {"--select dialog": DIALOGUES, "--select turns": SHOUTED},
    ),
    "two unusual keys": (
        document([{"left": spoken(a), "right": spoken(b)} for a, b in BOTH]),
        {"--select left": DIALOGUES, "--select right": SHOUTED},
    ),
    "speech beside the turns": (
        jsonl({"opener": f"Listen to number {i}.", "turns": turns} for i, turns in enumerate(PAIRS)),
        {
            "--select turns": PAIRS,
            "--select '[opener, turns][]'": [[f"Listen to number {i}.", *turns] for i, turns in enumerate(PAIRS)],
        },
    ),
    "speech beside a turn's text": (
        jsonl(
            {"turns": [{"text": t, "dutch": f"Dit is zin {i}{n}."} for i, t in enumerate(d)]}
            for n, d in enumerate(PAIRS)
        ),
        {"--text_column text": PAIRS},
    ),
    "two texts in a turn": (
        jsonl({"turns": [{"text": x, "utterance": y} for x, y in zip(a, b, strict=True)]} for a, b in BOTH),
        {"--text_column text": DIALOGUES, "--text_column utterance": SHOUTED},
    ),
    "two texts in a row": (
        with_header([row | {"content": row["text"].upper() + "!"} for row in rows(DIALOGUES)]),
        {"--text_column text": DIALOGUES, "--text_column content": SHOUTED},
    ),
    "two replies": (
        with_header([{"post": a[0], "reply1": a[1], "reply2": b[1]} for a, b in BOTH]),
        {"--reply_column reply1": PAIRS, "--reply_column reply2": [[a[0], b[1]] for a, b in BOTH]},
    ),
    "an unusual header": (
        with_header(exchanges(PAIRS, "left_side", "right_side"), "\t"),
        {"--context_column left_side --reply_column right_side": PAIRS},
    ),
    "a reply beside the turns": (
        jsonl({"dialog": turns, "response": "Bye."} for turns in DIALOGUES),
        {
            "--select dialog": DIALOGUES,
            "--select '[dialog, response][]'": [[*t, "Bye."] for t in DIALOGUES],
        },
    ),
    "exchanges that share an id": (
        with_header([{"session_id": 5} | row for row in exchanges(PAIRS, "question", "answer")]),
        {"--dialogue_column session_id": [[turn for pair in PAIRS for turn in pair]], "--dialogue_column none": PAIRS},
    ),
    "two kinds of id": (
        with_header([{"session_id": 5} | row for row in rows(PAIRS)]),
        {"--dialogue_column dialogue_id": PAIRS},
    ),
    "turns against their times": (
        jsonl(
            [
                {
                    "messages": [
                        {"timestamp_ms": t, "content": turn} for t, turn in zip((2, 1, 3), DIALOGUES[0], strict=True)
                    ]
                }
            ]
        ),
        {"--order_by timestamp_ms": [[*PAIRS[0][::-1], DIALOGUES[0][2]]], "--order_by none": DIALOGUES[:1]},
    ),
    "rows against numbers with an unusual name": (
        with_header(rows(DIALOGUES, ("chat_id", "k", "who", "text"))[::-1]),
        {"--order_by k": DIALOGUES[::-1]},
    ),
    "rooms with names": (
        jsonl(row | {"room": "xyzw"[int(row["room"][1])]} for row in rows(PAIRS, ("room", "", "speaker", "text"))),
        {"--dialogue_column room": PAIRS, "--dialogue_column none": [[turn for pair in PAIRS for turn in pair]]},
    ),
    "a list of replies": (
        jsonl({"post": a[0], "responses": [a[1], b[1]]} for a, b in BOTH),
        {"--replies_column responses": [pair for a, b in BOTH for pair in (a[:2], [a[0], b[1]])]},
    ),
    "lists of pairs": (
        document([PAIRS[:2], PAIRS[2:]]),
        {"--select '[*][*][]'": [PAIRS[0] + PAIRS[1], PAIRS[2] + PAIRS[3]], "--select @": PAIRS},
    ),
    "rows after a class": (
        PLAIN["tabs"](["7", *turns] for turns in PAIRS),
        {"--select 'values(@)[1:]'": PAIRS},
    ),
    "rows against their times": (
        with_header(TIMED),
        {"--order_by time": [[DIALOGUES[2][i] for i in (0, 3, 2, 1)]], "--order_by none": [DIALOGUES[2]]},
    ),
}


@pytest.mark.parametrize("kind", TWO_WAYS)
def test_each_reading_is_shown_and_its_flags_give_it(tmp_path, kind):
    content, readings = TWO_WAYS[kind]
    with pytest.raises(UserError, match=r"dialogues\.txt .*can be read") as refusal:
        read(tmp_path, content)
    for flags, dialogues in readings.items():
        words = shlex.split(flags.replace("--", ""))
        assert f"with {flags}, as [" in str(refusal.value)
        assert read(tmp_path, content, **dict(zip(words[::2], words[1::2], strict=True))) == dialogues


@pytest.mark.parametrize(
    ("content", "select"),
    [
        (jsonl({"x": [{"y": turn} for turn in turns]} for turns in DIALOGUES), "x[].y"),
        (document([[{"y": turn} for turn in turns] for turns in DIALOGUES]), "[].y"),
        (document({f"k{'k' * i}": {"x": turns, "turns": ["no", "no"]} for i, turns in enumerate(DIALOGUES)}), "x"),
        (document({"about": "it", "x": [{"y": {"z": turns}} for turns in DIALOGUES]}), "y.z"),
        (document(dict(zip("abcd", DIALOGUES, strict=True))), "@"),
        (document([{"x": spoken(turns, "p", "q")} for turns in DIALOGUES]), "x[].{role: p, text: q}"),
        (jsonl({"x": turns[:1], "y": turns[1:]} for turns in DIALOGUES), "[x, y][]"),
    ],
)
def test_select_gives_the_turns_of_a_line_an_item_or_a_value(tmp_path, content, select):
    assert read(tmp_path, content, select=select) == DIALOGUES


def test_select_may_take_the_whole_document_or_a_row(tmp_path):
    assert read(tmp_path, document([{"y": turn} for turn in DIALOGUES[0]]), select="[].y") == DIALOGUES[:1]
    assert read(tmp_path, jsonl([{"x": {"y": DIALOGUES[0]}}]), select="x.y") == DIALOGUES[:1]
    assert read(tmp_path, with_header(exchanges(PAIRS)), select="[response, post]") == [pair[::-1] for pair in PAIRS]


def test_format_settles_what_detection_cannot(tmp_path):
    assert read(tmp_path, "hello\nhi\n", format="blocks") == [["hello", "hi"]]
    assert read(tmp_path, "post\tresponse\n1\t2\n", format="tabs") == [["post", "response"], ["1", "2"]]


def test_columns_go_by_number_too(tmp_path):
    assert read(tmp_path, PLAIN["tabs"](PAIRS), context_column="2", reply_column="1") == [p[::-1] for p in PAIRS]


@pytest.mark.parametrize("delimiter", "|;")
def test_commas_in_speech_do_not_split_a_table_without_a_header(tmp_path, delimiter):
    turns = ["Well, uh, do you ski?", "Oh, yes, a little.", "Um, where, then?", "Up, uh, north.", "I see, yes, good."]
    spoken = "".join(f"{'AB'[index % 2]}{delimiter}{turn}\n" for index, turn in enumerate(turns))
    assert read(tmp_path, spoken, dialogue_column="none", speaker_column="1", text_column="2") == [turns]
    pairs = [turns[index : index + 2] for index in range(4)]
    paired = "".join(delimiter.join(pair) + "\n" for pair in pairs)
    assert read(tmp_path, paired, context_column="1", reply_column="2") == pairs


def test_between_bars_a_quote_is_the_speakers_unless_it_encloses_its_cell(tmp_path):
    own = ['"That is why," he said.', '"Well, I think so,', "and then he left.", '"This is tradition.', 'So it is."']
    cells = [*own, '"Either | or, ""she"" said."', '"Two\nlines."']
    text = "speaker|text\n" + "".join(f"{'AB'[index % 2]}|{cell}\n" for index, cell in enumerate(cells))
    [turns] = read(tmp_path, text, dialogue_column="none")
    assert [" ".join(turn.split()) for turn in turns] == [*own, 'Either | or, "she" said.', "Two lines."]


def test_dialogues_that_share_an_id_are_not_mixed(tmp_path):
    text = with_header([{"season": season} | row for season in (1, 2) for row in rows(DIALOGUES)])
    with pytest.raises(UserError, match="with --dialogue_column season,dialogue_id, as"):
        read(tmp_path, text)
    with pytest.raises(UserError, match="line 2: turn_id starts again within one dialogue"):
        read(tmp_path, text, dialogue_column="dialogue_id")
    assert read(tmp_path, text, dialogue_column="season,dialogue_id") == DIALOGUES * 2


@pytest.mark.parametrize(
    "places",
    [
        [2, 10, 100],
        ["u2", "u10", "u100"],
        ["2024/1/9 8:05", "2024/1/10 8:05", "2024/2/1 8:05"],
        ["1/9/2024 9:05 AM", "1/9/2024 10:05 AM", "1/9/2024 1:05 PM"],
        ["9:59:59,5", "10:00:00", "10:00:01"],
        ["2024-01-31T12:00+08:00", "2024-01-31 05:00", "2024-02-01"],
    ],
)
def test_order_by_goes_by_value_and_not_by_spelling(tmp_path, places):
    turns = [{"chat_id": 1, "at": place, "text": turn} for place, turn in zip(places, DIALOGUES[0], strict=True)][::-1]
    assert read(tmp_path, with_header(turns), order_by="at") == DIALOGUES[:1]
    assert read(tmp_path, jsonl([{"turns": turns}] * 2), order_by="at") == DIALOGUES[:1] * 2


def test_an_order_that_depends_on_the_form_of_dates_is_refused(tmp_path):
    dates = ["03/03/2024", "01/02/2024", "02/01/2024", "04/04/2024"]
    with pytest.raises(UserError, match=r"line 2: .*the day or the month first"):
        read(tmp_path, with_header([row | {"time": d} for row, d in zip(TIMED, dates, strict=True)]), order_by="time")


@pytest.mark.parametrize("flag", ["text_column", "speaker_column", "dialogue_column", "order_by", "reply_column"])
@pytest.mark.parametrize(
    "content", [with_header(rows(PAIRS)), jsonl({"turns": spoken(t)} for t in PAIRS)], ids=["rows", "lists"]
)
def test_a_misspelt_column_is_refused(tmp_path, content, flag):
    with pytest.raises(UserError, match=f"--{flag}"):
        read(tmp_path, content, **{flag: "nope"})


def test_a_select_from_the_top_of_a_document_does_not_join_its_dialogues(tmp_path):
    with pytest.raises(UserError, match="--select gives several lists of turns"):
        read(tmp_path, document({"data": [{"t": turns} for turns in PAIRS]}), select="data[].t")


def test_select_binds_the_search_for_records(tmp_path):
    records = [[turns, [{"question": "Who said it?", "answer": "She did."}], "1-1"] for turns in DIALOGUES]
    assert read(tmp_path, document(records), select="[0]") == DIALOGUES
