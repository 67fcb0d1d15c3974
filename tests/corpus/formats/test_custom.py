import io
import re
import sys

import pytest

from dbert.corpus.formats.custom import custom_jsonl
from dbert.corpus.formats.json_files import jsonl_records
from dbert.corpus.formats.records import Record
from dbert.corpus.formats.text import lines_in
from dbert.errors import UserError
from tests.corpus.formats.inputs import file_of, reading


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def read(source, spec="mine.py:read", **settings):
        (tmp_path / "mine.py").write_text(source)
        file, own = (
            file_of(b"".join(custom_jsonl(spec, io.BytesIO(b"hi|hello\ntea?|yes"), "chats"))),
            reading(**settings),
        )
        return list(jsonl_records(lines_in(file, own), own))

    return read


def test_dialogues_become_what_json_would_hold(read):
    source = "def read(stream):\n for line in stream:\n  yield tuple(line.decode().strip().split('|'))\n"
    assert read(source + " yield {'turns': [('A', 'bye')]}") == [
        Record(["hi", "hello"], 1),
        Record(["tea?", "yes"], 2),
        Record({"turns": [["A", "bye"]]}, 3),
    ]


def test_a_reader_runs_as_a_module_beside_its_neighbours(read, tmp_path):
    (tmp_path / "my_greetings.py").write_text("TURNS = ['hi', 'hello']")
    source = "import dataclasses, my_greetings\n@dataclasses.dataclass\nclass Turn:\n text: 'str'\n"
    source += "def read(stream): return [my_greetings.TURNS]\nif __name__ == '__main__': 1 / 0"
    assert read(source) == [Record(["hi", "hello"], 1)]


def test_a_bad_dialogue_can_be_skipped(read):
    source = "def read(stream): return [['a' * 6_000_000], ['\\ud83d'], ['b']]"
    assert read(source, skip_bad_records=True) == [Record(["b"], 3)]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("mine.py", "mine.py is not FILE.py:FUNCTION"),
        ("other.py:read", "there is no file other.py"),
        ("mine.py:raed", "mine.py has no function raed; it has read"),
    ],
)
def test_a_wrong_spec_is_refused(read, spec, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read("from glob import glob\ndef read(stream): pass", spec)


MISTAKES = {
    "\ndef read(stream)": "line 2: SyntaxError",
    "\nimport no_such_module": "line 2: ModuleNotFoundError",
    "\ndef read(): pass": "line 2: TypeError",
    "\ndef read(stream): pass": "line 2: read returns None",
    "def read(stream):\n yield ['a']\n yield 'hi'": 'line 3: read yields the str "hi"',
    "def read(stream):\n yield [stream.read()]": "line 2: TypeError: Object of type bytes",
    "import json\ndef parse(line):\n return json.loads(line)\ndef read(s):\n yield parse('')": "line 3: JSONDecodeE",
    "def read(stream):\n raise SystemExit('a\\nb')": "line 2: SystemExit: a b",
}


@pytest.mark.parametrize("source", MISTAKES, ids=MISTAKES.values())
def test_a_mistake_in_a_reader_is_named_by_its_line(read, source):
    with pytest.raises(UserError, match=re.escape(f"--reader mine.py, {MISTAKES[source]}")):
        read(source)
