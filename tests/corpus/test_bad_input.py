"""A bad record is named by file and line, and stops the job unless the user asks to skip it."""

import json
import re
import sys
import tracemalloc
from functools import partial

import pyarrow
import pytest

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.errors import UserError
from tests.corpus.layouts import DIALOGUES, LAYOUTS, PLAIN, corpus_of, document, jsonl, parquet, read, saved, turns_in

HUGE = "a " * (MAX_RECORD_CHARACTERS // 2 + 1)
RECORDS = [json.dumps({"turns": turns}) for turns in DIALOGUES]
BAD_JSON = {
    "a number for a turn": ('{"turns": ["a", 2]}', "a turn is 2"),
    "no turns": ('{"title": "a"}', "has no turns"),
    "a number for a record": ("7", "has no turns"),
    "half a surrogate pair": ('{"turns": ["a", "\\ud83d"]}', "not JSON"),
    "a bad byte": ('{"turns": ["caf\udce9", "b"]}', "not utf-8 text"),
    "just too deep": ('{"turns": ["a", "b"], "x": ' + "[" * 201 + "]" * 201 + "}", "limit of 200 levels"),
    "far too deep": ("[" * 100_000 + "]" * 100_000, "limit of 200 levels"),
    "a huge turn": ('{"turns": ["a\\"]", "' + HUGE + '"]}', "limit of 5,000,000 characters"),
    "too many turns": ('{"turns": [' + f'"{"a " * 50}",' * 50_000 + '"a"]}', "limit of 5,000,000 characters"),
}
CONTAINERS = {
    "jsonl": lambda records: "\n\n" + "\n".join(records),
    "list": lambda records: "\n[\n" + ",\n".join(records) + "]",
    "map": lambda records: '{\n"data": {\n' + ",\n".join(f'"d{i}": {r}' for i, r in enumerate(records)) + "}}",
}


def with_a_line(layout, number, line):
    lines = LAYOUTS[layout](DIALOGUES).split("\n")
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


BAD_RECORDS = {
    **{
        f"{kind} in a {container}": (contain([*RECORDS[:2], record, *RECORDS[2:]]), 5, cause)
        for kind, (record, cause) in BAD_JSON.items()
        for container, contain in CONTAINERS.items()
    },
    "a comma too many": (with_a_line("jsonl of lists", 2, '["a", "b",]'), 2, "not JSON"),
    "a cut line": (with_a_line("jsonl of lists", 1, '["cut off'), 1, "not JSON"),
    "a bad byte in blocks": (with_a_line("blocks", 5, "a\ncaf\udce9\nb\n"), 6, "not utf-8 text"),
    "a bad byte in a table": (with_a_line("csv of rows", 3, "d9,0,A,caf\udce9"), 3, "not utf-8 text"),
    "a huge line": (with_a_line("eou", 3, HUGE * 2), 3, "limit of 5,000,000 characters"),
    "an endless block": (with_a_line("blocks", 5, ("c" * 100_000 + "\n") * 52), 55, "no empty line has ended"),
    "a cell too many": (with_a_line("csv of rows", 3, "d0,1,B,yes, please"), 3, "has 5 cells"),
    "a cell too few": (with_a_line("csv of rows", 3, "d0,1,B"), 3, "has no column text"),
    "a stray quote": (with_a_line("csv of rows", 3, 'd0,1,B,"Hi" she said'), 3, "quotes are not those of CSV"),
    "a row with no id": (with_a_line("csv of rows", 3, ",1,B,yes"), 3, "has no dialogue_id"),
}


@pytest.mark.parametrize("kind", BAD_RECORDS)
def test_a_bad_record_stops_the_job_at_its_line_or_is_skipped_and_counted(tmp_path, kind):
    content, line, cause = BAD_RECORDS[kind]
    file = saved(tmp_path, content.encode(errors="surrogateescape"))
    with pytest.raises(UserError, match=rf"dialogues\.txt, line {line}: .*{cause}.*--skip_bad_records"):
        turns_in(corpus_of(file))
    corpus = corpus_of(file, skip_bad_records=True)
    assert turns_in(corpus) == DIALOGUES
    assert +corpus.statistics.dropped == {"bad records": 1}


def arrow(records):
    table = pyarrow.Table.from_pylist(records)
    with pyarrow.ipc.new_stream(content := pyarrow.BufferOutputStream(), table.schema) as writer:
        writer.write_table(table)
    return content.getvalue().to_pybytes()


@pytest.mark.parametrize("write", [parquet, arrow])
def test_a_parquet_or_arrow_row_is_held_to_the_limit_in_characters(tmp_path, write):
    file = saved(tmp_path, write([{"turns": turns} for turns in [*DIALOGUES, [HUGE, "b"]]]))
    with pytest.raises(UserError, match=rf"row {len(DIALOGUES) + 1}: .*limit of 5,000,000 characters"):
        turns_in(corpus_of(file))
    assert turns_in(corpus_of(file, skip_bad_records=True)) == DIALOGUES


def test_a_readers_dialogue_is_held_to_the_limit_in_characters(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    script = saved(tmp_path, "import json\ndef read(stream): return json.load(stream)", "mine.py")
    file, reader = saved(tmp_path, document([*DIALOGUES, [HUGE, "b"]])), f"{script}:read"
    with pytest.raises(UserError, match=rf"dialogue {len(DIALOGUES) + 1}: .*limit of 5,000,000 characters"):
        turns_in(corpus_of(file, reader=reader))
    assert turns_in(corpus_of(file, reader=reader, skip_bad_records=True)) == DIALOGUES


BAD_FILES = {
    "empty": ("\n \n", "is empty"),
    "an empty list": ("[]", "no speech"),
    "a header alone": ("post,reply\n", "has no records"),
    "no separator": ("hello\nhi\nbye\n", "no empty line, tab or __eou__"),
    "only one-turn dialogues": ("hello\n\nhi\n", "no dialogue of two turns"),
    "ids": ("MUL01.json\nSNG02.json\n", "no speech"),
    "a list of ids": ('["MUL01.json", "SNG02.json"]', "no speech"),
    "documents": (jsonl({"text": turns[0]} for turns in DIALOGUES), "--dialogue_column"),
    "rows with no ids": ("speaker,text\nA,hello there\nB,hi\nA,tea?\n", "--dialogue_column"),
    "settings": (document({"name": "x", "sizes": [1, 2], "tags": ["a", "b"]}), "no name says where the turns are"),
    "numbered lines": ("".join(f"{i} {' __eou__ '.join(t)}\n" for i, t in enumerate(DIALOGUES)), "start with ids"),
    "scores after the turns": (
        "".join("\t".join([*t, f"0.{i}\n"]) for i, t in enumerate(DIALOGUES)),
        "last turns are numbers",
    ),
    "a code fence": (f"```json\n{json.dumps(DIALOGUES)}\n```", "line 1: not JSON"),
    "a cut document": (document(DIALOGUES)[:-60], "not JSON"),
    "a missing comma": ("[\n" + "\n".join(RECORDS).replace("\n", ",\n", 2) + "]", "line 5: not JSON"),
    "a quote left open": (with_a_line("csv of rows", 3, 'd0,1,B,"Hi'), "line 3: a quote that opens here"),
    "a cut parquet file": (parquet([{"turns": ["a", "b"]}])[:-9], "as Parquet"),
    "gb18030": (PLAIN["blocks"](DIALOGUES[:1]).encode("gb18030"), "--encoding gb18030"),
    "utf-16": (PLAIN["blocks"](DIALOGUES).encode("utf-16"), "--encoding"),
}


@pytest.mark.parametrize("skip", [False, True])
@pytest.mark.parametrize("kind", BAD_FILES)
def test_what_would_be_misread_is_refused_with_its_cause(tmp_path, kind, skip):
    content, cause = BAD_FILES[kind]
    with pytest.raises(UserError, match=rf"dialogues\.txt.*{re.escape(cause)}"):
        read(tmp_path, content, skip_bad_records=skip)


def test_a_bad_row_of_parquet_is_named(tmp_path):
    with pytest.raises(UserError, match=r"row 5: .*has no turns"):
        read(tmp_path, parquet([{"turns": turns} for turns in [*DIALOGUES, None]]))


def test_a_huge_row_of_parquet_is_refused_or_skipped(tmp_path):
    content = parquet([{"turns": turns} for turns in [DIALOGUES[0], ["a", HUGE * 5], *DIALOGUES[1:]]])
    with pytest.raises(UserError, match=r"row 2: .*limit of"):
        read(tmp_path, content)
    assert read(tmp_path, content, skip_bad_records=True) == DIALOGUES


def test_a_huge_key_beside_the_dialogues_is_no_record(tmp_path):
    assert read(tmp_path, json.dumps({"about": {"notes": HUGE}, "train": DIALOGUES})) == DIALOGUES


def test_a_bad_byte_is_placed_in_any_encoding(tmp_path):
    content = PLAIN["tabs"](DIALOGUES).encode("utf-16")
    assert read(tmp_path, content, encoding="utf-16") == DIALOGUES
    with pytest.raises(UserError, match="line 5: this is not utf-16 text"):
        read(tmp_path, content + b"\x00\xd8a\x00", encoding="utf-16")  # half a surrogate pair


def test_empty_turns_and_lone_turns_are_dropped_and_counted(tmp_path):
    corpus = corpus_of(saved(tmp_path, '["a", " ", null, "b"]\n["c", ""]\n[]\n'))
    assert turns_in(corpus) == [["a", "b"]]
    assert corpus.statistics.dropped == {"empty turns": 3, "dialogues of fewer than two turns": 2}


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def refuse(file):
    with pytest.raises(UserError, match="limit of"):
        turns_in(corpus_of(file))


def test_a_huge_document_streams_and_a_huge_record_is_refused_in_less_memory_than_either(tmp_path):
    record, size = json.dumps({"turns": ["a " * 50_000, "b"]}), 16 * MAX_RECORD_CHARACTERS
    count = size // len(record)
    corpus = corpus_of(saved(tmp_path, f'{{"train": [{",".join([record] * count)}], "dev": [{record}]}}'))
    splits = []
    assert peak_bytes(lambda: splits.extend(dialogue.split for dialogue in corpus.dialogues())) < size
    assert splits == ["train"] * count + ["validation"]

    for start in ('[{"turns": ["', '["a", "b"]\n["a", "b"]\n["', "a\tb\n"):
        assert peak_bytes(partial(refuse, saved(tmp_path, start + "a" * size))) < size
