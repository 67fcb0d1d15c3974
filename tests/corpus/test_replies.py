"""The file that `suggest` and `chat` take their replies from."""

import json
import os
import threading

import pytest

from dbert.corpus import replies
from dbert.corpus.replies import read_reply_set
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError
from dbert.storage import Location

REPLIES = ["Thanks, I will check.", "Yes, 1,000 of them.", "好的, 马上处理。"]
QUOTED = [f'"{reply}"' for reply in REPLIES]
FILES = {
    "lines.txt": "\n".join(REPLIES),
    "windows.txt": "\ufeff" + "\r\n".join(REPLIES) + "\r\n",
    "grouped.txt": f"\n{REPLIES[0]} \n{REPLIES[1]}\n\n-----\n{REPLIES[2]}\n{REPLIES[0]}\n",
    "typed.csv": "\n".join(REPLIES),
    "saved.csv": "\n".join(QUOTED),
    "titled.csv": "\n".join(["Our macros", "", "Reply", *QUOTED]),
    "table.csv": "id;Response\n" + "".join(f"{number};{reply}\n" for number, reply in enumerate(REPLIES)),
    "pasted.csv": "\n".join(["```csv", "# Exported today", "# From the desk", "reply", *QUOTED, "```"]),
    "headed.csv": "\n".join(["Canned response", *QUOTED]),
    "texts.csv": "id,text\n" + "".join(f"{number},{reply}\n" for number, reply in enumerate(QUOTED)),
    "keyed.json": json.dumps({"replies": REPLIES}),
    "list.json": json.dumps(REPLIES),
    "strings.jsonl": "\n".join(QUOTED),
    "objects.jsonl": "\n".join(json.dumps({"text": reply}) for reply in REPLIES),
    "pairs.csv": "context,response\n" + "".join(f"Can you help?,{reply}\n" for reply in QUOTED),
    "dialogues.jsonl": "\n".join(map(json.dumps, [["Hello?", *REPLIES[:2]], ["Anyone there?", REPLIES[2]]])),
    "transcripts.jsonl": json.dumps({"text": " __eou__ ".join(["Hello?", *REPLIES, ""])}),
    "labelled.txt": f"A: Hello?\nB: {REPLIES[0]}\nA: {REPLIES[1]}\n\nA: Anyone there?\nB: {REPLIES[2]}\n",
}


def read(file, text, **settings):
    file.write_text(text)
    return read_reply_set(Location(str(file)), ReadSettings(**settings))


@pytest.mark.parametrize("name", FILES)
def test_a_list_gives_all_its_replies_and_a_corpus_those_after_a_turn(tmp_path, name):
    assert read(tmp_path / name, FILES[name]) == REPLIES


@pytest.mark.parametrize("lines", [["100", "200"], ["1. Hello", "2. Bye"], ['"Fine" it is', "{name}, hi"], ["Reply"]])
def test_a_line_stays_as_it_was_typed_whatever_the_dialogues_layout(tmp_path, lines):
    assert read(tmp_path / "replies.txt", "\n".join(lines), format="tabs") == lines


@pytest.mark.parametrize(
    "lines",
    [["Yes", "No", "Comment", "Bye"], ["Answer?", "Yes"], ["Tea: Hot.", "Tea: Cold.", "Soup: Hot.", "Soup: No."]],
)
def test_a_reply_is_not_mistaken_for_a_header_or_a_speaker(tmp_path, lines):
    assert read(tmp_path / "replies.csv", "\n".join(lines), reply_role="agent") == lines


def test_a_yaml_reply_that_a_colon_has_split_is_refused(tmp_path):
    with pytest.raises(UserError, match="put it in quotes"):
        read(tmp_path / "replies.yaml", "- Hello there.\n- Your order number is: 123\n")


def test_reply_role_takes_one_speakers_replies(tmp_path):
    assert read(tmp_path / "log.txt", FILES["labelled.txt"], reply_role="B") == REPLIES[::2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [("\n \n", "has no replies"), ("title,macro\nhi,Hello there.\nbye,Bye now.\n", "name their column reply")],
)
def test_a_file_with_no_clear_replies_is_refused(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path / "replies.csv", text)


def test_too_many_replies_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(replies, "MOST_REPLIES", 2)
    for name in ("lines.txt", "dialogues.jsonl"):
        with pytest.raises(UserError, match=r"over 2 replies; put so many in a vector store$"):
            read(tmp_path / name, FILES[name])


def test_a_pipe_may_list_replies_but_a_corpus_in_one_is_not_read_in_part(tmp_path):
    def through_a_pipe(name):
        os.mkfifo(pipe := tmp_path / name)
        threading.Thread(target=pipe.write_text, args=[FILES[name]], daemon=True).start()
        return read_reply_set(Location(str(pipe)), ReadSettings())

    assert through_a_pipe("lines.txt") == REPLIES
    with pytest.raises(UserError, match="is a pipe"):
        through_a_pipe("dialogues.jsonl")
