"""Whatever stands around speech, a file gives that speech or a refusal."""

import random
from contextlib import suppress

import pytest
import yaml

from dbert.errors import UserError
from tests.corpus.layouts import (
    DIALOGUES,
    PLAIN,
    corpus_of,
    document,
    first_offer,
    jsonl,
    read,
    read_and_read_back,
    saved,
    spoken,
    table,
    with_header,
)

SUBJECTS = ["the ferry", "my bread", "your boots", "that goat", "the pool", "this soup"]
FORMS = [
    "Is {} ready by {}?",
    "I doubt {} lasts past {}.",
    "Tell me about {} at {}",
    "{}在{}点会好吗",
    "Well, {} was {} late.",
]
NOTICES = ["[deleted]", "[removed]", "<Media omitted>", "This message was deleted", "Mira has joined the channel"]
ROLES = [("user", "assistant"), ("agent", "customer"), ("clerk", "visitor"), ("Ann", "Bo"), ("张三", "李四")]
NAMES = {
    "text": ["text", "utterance", "Content", "said"],
    "speaker": ["speaker", "role", "Author", "party"],
    "dialogue": ["dialogue_id", "chat_id", "call"],
    "time": ["timestamp", "created_at", "when"],
    "id": ["id", "message_id", "ref"],
}


def speech(rng):
    numbers = iter(range(10**6))
    return [
        [rng.choice(FORMS).format(rng.choice(SUBJECTS), next(numbers)) for _ in range(rng.randint(2, 5))]
        for _ in range(rng.randint(5, 12))
    ]


def messages(rng, dialogues):
    """Gives each turn some fields beside its text, in any order and under any names, and puts notices between."""
    names = {field: rng.choice(spellings) for field, spellings in NAMES.items()}
    fields = ["text", *rng.sample(["speaker", "time", "id"], rng.randint(0, 3))]
    rng.shuffle(fields)
    roles, share_of_notices, count = rng.choice(ROLES), rng.choice([0, 0.2]), iter(range(10**6))
    time = rng.choice(["{:02}:{:02}", "2024-03-01T{:02}:{:02}:00Z", "170000{:02}{:02}"]).format
    result = []
    for turns in dialogues:
        texts = [text for turn in turns for text in [turn, *[rng.choice(NOTICES)] * (rng.random() < share_of_notices)]]
        values = (
            {"text": text, "speaker": roles[place % 2], "time": time(*divmod(n, 60)), "id": f"msg_{n}"}
            for (place, text), n in zip(enumerate(texts), count, strict=False)
        )
        result.append([{names[field]: each[field] for field in fields} for each in values])
    return result, names["dialogue"]


def as_rows(chats, key, rng):
    is_first = rng.random() < 0.5
    return [{key: f"d{n}"} | row if is_first else row | {key: f"d{n}"} for n, own in enumerate(chats) for row in own]


def cells(chat):
    return [list(row.values()) for row in chat]


def flat(chat):
    return [cell for row in chat for cell in row.values()]


WRITERS = {
    "records of turns": lambda chats, key, rng: jsonl({key: n, "messages": own} for n, own in enumerate(chats)),
    "under any name": lambda chats, key, rng: document([{"original": own, key: n} for n, own in enumerate(chats)]),
    "rows of JSON": lambda chats, key, rng: jsonl(as_rows(chats, key, rng)),
    "a table": lambda chats, key, rng: with_header(as_rows(chats, key, rng), rng.choice(",;\t")),
    "no header": lambda chats, key, rng: table(cells(as_rows(chats, key, rng)), rng.choice(",\t")),
    "lists of cells": lambda chats, key, rng: jsonl({"turns": cells(own)} for own in chats),
    "nested lists": lambda chats, key, rng: document(list(map(cells, chats))),
    "flat lists": lambda chats, key, rng: jsonl(map(flat, chats)),
    "a cell a line": lambda chats, key, rng: PLAIN["blocks"](map(flat, chats)),
    "a message a line": lambda chats, key, rng: PLAIN["blocks"]([map("\t".join, cells(own)) for own in chats]),
    "an id first": lambda chats, key, rng: PLAIN["tabs"]([f"d{n}", *flat(own)] for n, own in enumerate(chats)),
}


@pytest.mark.parametrize("layout", WRITERS)
def test_fields_and_notices_around_speech_give_that_speech_or_a_refusal(tmp_path, layout):
    read_right = 0
    for seed in range(60):
        dialogues = speech(rng := random.Random(seed))
        content = WRITERS[layout](*messages(rng, dialogues), rng)
        with suppress(UserError):
            assert read_and_read_back(saved(tmp_path, content)) == dialogues, (seed, content[:600])
            read_right += 1
        with suppress(UserError):
            file = saved(tmp_path, content)
            read_right += read_and_read_back(file, **first_offer(file)) == dialogues
    assert read_right  # or refusing everything would pass


@pytest.mark.parametrize(
    ("make", "flags", "cause"),
    [
        (lambda n, turns: [("agent", "customer")[n % 2], *turns], {}, "first turns are roles"),
        (lambda n, turns: [*turns, str(n)], {}, "last turns are counters"),
        (lambda n, turns: [f"[09:1{n}] {turn}" for turn in turns], {}, "text after a time"),
        (lambda n, turns: [line for turn in turns for line in (f"Bo Li  1:0{n}", turn)], {}, "often times"),
        (lambda n, turns: [line for turn in turns for line in ("FIRST CITIZEN:", turn)], {}, "often speakers"),
        (lambda n, turns: {"turns": spoken(turns)}, {"text_column": "role"}, "turns are roles"),
        (
            lambda n, turns: {"turns": [f"A: {turn}\nB: Yes?\nA: Well.\nB: So." for turn in turns]},
            {},
            "whole dialogues",
        ),
        (lambda n, turns: [*turns[: n % 3], "[call ended]", *turns[n % 3 :]], {}, "often notices"),
    ],
)
def test_what_is_no_speech_is_refused_unless_the_user_insists(tmp_path, make, flags, cause):
    content = jsonl(make(n, turns) for n, turns in enumerate(DIALOGUES))
    with pytest.raises(UserError, match=f"{cause}.*--skip_speech_check"):
        read(tmp_path, content, **flags)
    assert len(read(tmp_path, content, skip_speech_check=True, **flags)) == len(DIALOGUES)


@pytest.mark.parametrize("answers", [["42", "7", "19", "3", "42", "8"], ["Yes", "No"] * 3, ["Paris", "Oslo"] * 3])
def test_short_answers_under_known_names_are_speech(tmp_path, answers):
    pairs = [[f"What is the answer to riddle {n}?", answer] for n, answer in enumerate(answers)]
    assert read(tmp_path, jsonl({"question": question, "answer": answer} for question, answer in pairs)) == pairs
    assert read(tmp_path, jsonl({"messages": spoken(pair)} for pair in pairs)) == pairs


def test_a_messages_own_type_says_whether_it_is_a_notice(tmp_path):
    chat = [
        {"type": "message", "from": "Ann", "text": "Where is Bo?"},
        {"type": "service", "from": "Cy", "text": "Cy pinned the menu"},
        {"type": "message", "from": "Cy", "text": "Bo left the chat"},
        {"type": "message", "from": "Cy", "photo": "1.jpg"},
    ]
    for content in (document({"messages": chat}), with_header([{"chat_id": 1, "text": ""} | row for row in chat[:3]])):
        assert read(tmp_path, content) == [["Where is Bo?", "Bo left the chat"]]
    classes = [
        {"type": kind, "text": text} for kind, text in zip(["chat", "info", "service"], DIALOGUES[0], strict=True)
    ]
    assert read(tmp_path, jsonl([{"turns": classes}] * 2)) == DIALOGUES[:1] * 2


def test_speech_that_resembles_a_notice_stays(tmp_path):
    turns = [
        "My boss joined the chat.",
        "Sorry I left the chat",
        "She left the room.",
        "[deleted] is all it says",
        "Has the image been omitted?",
        "null",
    ]
    assert read(tmp_path, jsonl([turns, DIALOGUES[0]])) == [turns, DIALOGUES[0]]


def test_speakers_are_kept(tmp_path):
    [dialogue] = corpus_of(saved(tmp_path, "Ann: Tea?\nBo: Please.\nBo: No milk.\nAnn: Here.\n")).dialogues()
    assert [turn.speaker for turn in dialogue.turns] == ["Ann", "Bo", "Bo", "Ann"]


@pytest.mark.parametrize("times", [[4, 3, 2, 1], [3, 2, 2, 1]])
def test_a_chat_stored_newest_first_is_put_in_order(tmp_path, times):
    rows = [{"chat_id": 1, "time": time, "text": turn} for time, turn in zip(times, DIALOGUES[2][::-1], strict=True)]
    for content in (with_header(rows), document({"messages": rows})):
        assert read_and_read_back(saved(tmp_path, content)) == DIALOGUES[2:3]


@pytest.mark.parametrize(
    "content",
    [
        "1\n00:00:01,000 --> 00:00:02,000\n<i>How many\nare there?</i>\n\n2\n00:00:03,000 --> 00:00:04,000\n42\n\n"
        "3\n00:00:04,000 --> 00:00:05,000\n[door slams]\n\n4\n00:00:05,000 --> 00:00:06,000\n"
        "- So few?\n- Tea & cake.\n",
        "WEBVTT\n\nNOTE by hand\n\nintro\n00:01.000 --> 00:02.000 align:start\n<v Ann>How many are there?\n\n"
        "NOTE loud\n\n00:03.000 --> 00:04.000\n42\n\n00:05.000 --> 00:06.000\n-So few?\n-Tea &amp; cake.\n",
        "[Script Info]\nTitle: Goats\n\n[Events]\nFormat: Layer, Start, End, Style, Name, L, R, V, Effect, Text\n"
        + "".join(
            f"Dialogue: 0,0:00:01.00,0:00:02.00,Default,,0,0,0,,{text}\n"
            for text in ["{\\an8}How many\\Nare there?", "42", "So few?", "Tea & cake."]
        ),
    ],
    ids=["SubRip", "WebVTT", "ASS"],
)
def test_subtitles_give_their_cues_without_times_or_markup(tmp_path, content):
    assert read_and_read_back(saved(tmp_path, content)) == [["How many are there?", "42", "So few?", "Tea & cake."]]


def test_an_irc_log_loses_its_notices_and_colours(tmp_path):
    log = "--- Log opened Mon\n09:00 < ann> \x0304Tea?\x03\n09:01  * bo nods\n\x1b[32m09:01 <@bo> ann: yes\x1b[0m\n"
    assert read(tmp_path, log) == [["Tea?", "ann: yes"]]


@pytest.mark.parametrize("name", ["a.txt", "a.csv"])
def test_lines_with_eos_between_their_turns_need_no_tab(tmp_path, name):
    assert read(tmp_path, "".join(" EOS ".join(turns) + "\n" for turns in DIALOGUES), name) == DIALOGUES


def test_yaml_of_dialogues_is_read_in_a_folder_and_other_yaml_is_not(tmp_path):
    saved(tmp_path, yaml.dump({"conversations": DIALOGUES}), "chats.yaml")
    saved(tmp_path, yaml.dump({"jobs": {"test": {"script": ["make install now", "make all the tests"]}}}), "ci.yml")
    assert [each.texts for each in corpus_of(tmp_path).dialogues()] == DIALOGUES


@pytest.mark.parametrize("times", [["23:00", "01:00"], ["2024-01-02"] * 5 + ["2024-01-01"]])
def test_a_few_times_that_fall_do_not_reverse_a_chat(tmp_path, times):
    rows = [{"chat_id": 1, "time": time, "text": f"This is turn {n}."} for n, time in enumerate(times)]
    with pytest.raises(UserError, match="go against their time"):
        read(tmp_path, with_header(rows))


def test_messengers_bytes_become_characters_and_its_notices_go(tmp_path):
    texts = ["Café at 五? 😀", "Ann sent an attachment.", "Bo called you.", "Yes, Zoë."]
    messages = [
        {"sender_name": "Ann", "timestamp_ms": n, "content": text.encode().decode("latin-1")}
        for n, text in enumerate(texts)
    ]
    messages[2]["call_duration"] = 5
    assert read_and_read_back(saved(tmp_path, document({"messages": messages[::-1]}))) == [texts[::3]]


def test_rolling_captions_give_each_line_once(tmp_path):
    cues = [
        " \nwho<00:00:01.000><c> is it</c>",
        "who is it\n ",
        "who is it\nonly<00:00:02.000><c> me</c>",
        "only me\n ",
    ]
    content = "WEBVTT\n\n" + "".join(f"00:00:0{n}.000 --> 00:00:09.000\n{cue}\n\n" for n, cue in enumerate(cues))
    assert read(tmp_path, content) == [["who is it", "only me"]]
