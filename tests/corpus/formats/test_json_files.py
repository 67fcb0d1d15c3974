import json
import math
import random
import tracemalloc
from itertools import chain, repeat

import pytest

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.formats.json_files import document_records, document_start, jsonl_records
from dbert.corpus.formats.records import Record, walk
from dbert.errors import UserError
from tests.corpus.formats.inputs import reading

SCALARS = ["", "茶 😀", 'a "[b]", \\', "NaN\n\0", "\\ud83d", -1, 2**70, -1.5e-9, -math.inf, True, None]


def in_chunks(text, size=2**20):
    return (text[start : start + size] for start in range(0, len(text), size))


def read(chunks, steps=("*",), of=None):
    return list(document_records(iter(chunks), steps, of or reading(), lambda path, line: None))


def any_value(rng, depth=4):
    if not depth or rng.random() < 0.2:
        return rng.choice(SCALARS)
    keys = rng.sample(["train", "dev", "data", "", "é\\"], rng.randrange(4))
    items = {key: any_value(rng, depth - 1) for key in keys}
    return items if rng.random() < 0.5 else list(items.values())


def streamed_and_walked(rng):
    values = [any_value(rng) for _ in range(rng.randint(1, 3))]
    steps = tuple(rng.choices(["*", "*", "{split}", "data"], k=rng.randrange(4)))
    text = "\n".join(json.dumps(v, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5) for v in values)
    streamed, walked = [], []
    chunks = in_chunks(text, rng.choice([1, 3, 7, 1000]))
    for record in document_records(chunks, steps, reading(), lambda path, _: streamed.append(path)):
        streamed.append((record.path, record.value, "record"))
    for value in values:
        for record in walk(Record(value, 1), steps, lambda path, _: walked.append(path)):
            walked.append((record.path, record.value, "record"))
    return streamed, walked


def test_a_stream_gives_what_a_walk_in_memory_gives_wherever_its_chunks_end():
    for seed in range(500):
        streamed, walked = streamed_and_walked(random.Random(seed))
        assert repr(streamed) == repr(walked), seed


def test_a_record_has_the_line_that_it_starts_on():
    records = read(['\n{"a":\n [\n"x"], "b": 1\n,"c":\n\nNaN, "d": {\n}}'])
    assert [(record.path, record.line) for record in records] == [(("a",), 3), (("b",), 4), (("c",), 7), (("d",), 7)]


BAD_RECORDS = {
    "half a surrogate pair": ('["a", "\\ud83d"]', "not JSON"),
    "the other half": ('"\\ude00"', "not JSON"),
    "a raw tab": ('["a\tb"]', "not JSON"),
    "a wrong escape": ('["C:\\data"]', "not JSON"),
    "a bad byte": ('{"turns": ["caf\0", "b"]}', "not utf-8 text"),
    "a bad byte in a key": ('{"caf\0": ["a"], "b": {}}', "not utf-8 text"),
    "just too deep": ("[" * 202 + "]" * 202, "limit of 200 levels"),
    "far too deep": ("[" * 100_000 + "]" * 100_000, "limit of 200 levels"),
    "a huge turn": ('["' + 'a \\"]\\\\' * 2_000_000 + '"]', "limit of 5,000,000 characters"),
    "too many turns": ("[" + f'"{"a " * 50}",' * 50_000 + '"a"]', "limit of 5,000,000 characters"),
}


@pytest.mark.parametrize("kind", BAD_RECORDS)
def test_a_bad_record_stops_at_its_line_or_is_skipped(kind):
    record, cause = BAD_RECORDS[kind]
    text = f'{{"a": ["x"],\n"b": {record},\n"c": ["y"]}}'
    with pytest.raises(UserError, match=rf"chats, line 2: .*{cause}.*--skip_bad_records"):
        read(in_chunks(text))
    skipping = reading(skip_bad_records=True)
    assert read(in_chunks(text), of=skipping) == [Record(["x"], 1, ("a",)), Record(["y"], 3, ("c",))]
    assert skipping.statistics.dropped == {"bad records": 1}


def test_a_bad_id_takes_only_its_record_with_it():
    assert read(['{"caf\0": {"x": [1]}, "b": [2]}'], of=reading(skip_bad_records=True)) == [Record([2], 1, ("b",))]


def test_a_record_of_the_greatest_length_is_read():
    turn = "a" * (MAX_RECORD_CHARACTERS - 4)
    assert [record.value for record in read(in_chunks(json.dumps([[turn], ["b"]])))] == [[turn], ["b"]]


@pytest.mark.parametrize(
    "rest",
    [
        '["b"] ["c"]]',
        '["b",]]',
        '["a 5" screen"], ["b"], ["a 6" screen"], ["c"]]',
        '["b"',
        '["b',
        "None]",
        "\0]",
        "1" * 5000 + "]",
        "你好" * 40,
    ],
    ids=lambda rest: ascii(rest[:12]),
)
def test_a_syntax_error_is_named_by_its_line_and_cannot_be_skipped(rest):
    with pytest.raises(UserError, match=r"^chats, line 2: .*not (JSON: \w|utf-8).*; nothing after it can be read$"):
        read(['[["a"],\n' + rest], of=reading(skip_bad_records=True))


@pytest.mark.parametrize(("steps", "skip"), [(("*",), False), (("*",), True), (("data",), False)])
def test_endless_brackets_are_refused(steps, skip):
    with pytest.raises(UserError, match=r"limit of 200 levels|nothing after it"):
        read(repeat("[" * 2**16), steps, reading(skip_bad_records=skip))


@pytest.mark.parametrize(("start", "filling"), [('["', "a"), ("[[", '"' + "a" * 997 + '",')], ids=["string", "list"])
def test_an_endless_record_is_refused(start, filling):
    with pytest.raises(UserError, match="limit of 5,000,000"):
        read(chain([start], repeat(filling * (10**6 // len(filling)))))


@pytest.mark.parametrize(
    ("start", "filling", "end"), [('"', "a", '"'), ("[", '"' + "a" * 997 + '",', "1]")], ids=["string", "list"]
)
def test_a_huge_value_is_passed_by_in_less_memory_than_it_takes(start, filling, end):
    chunks = chain(['{"notes": ' + start], repeat(filling * (10**6 // len(filling)), 30), [end + ', "data": [["b"]]}'])
    shown = {}
    tracemalloc.start()
    try:
        assert [record.value for record in document_records(chunks, ("data", "*"), reading(), shown.__setitem__)] == [
            ["b"]
        ]
        assert tracemalloc.get_traced_memory()[1] < 30 * 10**6
    finally:
        tracemalloc.stop()
    assert shown == ({("notes",): 1} if start == "[" else {})


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("", []),
        ("hello", []),
        ('{"a": [1]}\n[2]', [{"a": [1]}, [2]]),
        ("[1]\n```", [[1]]),
        ('[["caf\0"], ["b"]]', [[[None], ["b"]]]),
        ('{"a": [' + '["b"],' * 10**6, [{"a": [["b"]] * 256}]),
    ],
    ids=range(6),
)
def test_the_start_of_a_document_is_what_is_sound_in_it(text, values):
    assert document_start(in_chunks(text), reading()) == values


def test_a_bad_line_of_jsonl_is_named_or_skipped():
    lines = list(enumerate(['["a"]', " ", "[" * 10**6, '["\0"]', '["cut', '["b"]'], 1))
    with pytest.raises(UserError, match=r"line 3: .*limit of 200 levels"):
        list(jsonl_records(lines, reading()))
    assert list(jsonl_records(lines, reading(skip_bad_records=True))) == [Record(["a"], 1), Record(["b"], 6)]
