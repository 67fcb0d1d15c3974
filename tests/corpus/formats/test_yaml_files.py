import io
import json

import pytest

from dbert.corpus.formats.yaml_files import yaml_as_json
from dbert.errors import UserError


def as_json(content, encoding="utf-8"):
    content = content if isinstance(content, bytes) else content.encode(encoding)
    return "".join(yaml_as_json(io.BytesIO(content), "chats.yml", encoding))


def test_text_stays_as_it_was_typed():
    texts = ["Yes", "no", "12:30", "1.50", "007", "2024-01-02", "true", "0x1F", ".inf", "Null", '你好 "\\']
    assert json.loads(as_json("".join(f"- {text}\n" for text in texts))) == texts


def test_only_a_plain_null_that_is_no_key_is_null():
    content = "a:\nb: ~\nnull: null\n1: ['', '~', \"null\", !!str null, {}, []]"
    assert json.loads(as_json(content)) == {"a": None, "b": None, "null": None, "1": ["", "~", "null", "null", {}, []]}


def test_values_keep_their_lines():
    lines = as_json("# chats\n- &greeting\n  - hi\n  - |\n    two\n    lines\n\n- *greeting\n- bye\n").split("\n")
    assert [number for number, line in enumerate(lines, 1) if "hi" in line] == [3, 8]
    assert lines[8] == '"bye"]'
    assert json.loads("".join(lines)) == [["hi", "two\nlines\n"], ["hi", "two\nlines\n"], "bye"]


def test_documents_follow_one_another_and_empty_ones_are_left_out():
    assert as_json("[a, b]\n--- [c, d]\n---\n---\ne: f\n---\n") == '["a","b"]\n["c","d"]\n\n\n{"e":"f"}\n'
    assert as_json("# nothing\n") == ""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gb18030"])
def test_any_encoding_gives_utf_8(encoding):
    assert as_json("\N{BYTE ORDER MARK}" * (encoding == "utf-8") + "- 你好\r\n", encoding) == '["你好"]\n'


@pytest.mark.parametrize("line", [b"- a: b: c", b"- \xff", b"- \x07", b"- *sighs", b"- {{name}}", b"- &a [*a]"])
def test_a_mistake_is_named_by_its_line(line):
    with pytest.raises(UserError, match=r"^chats\.yml, line 2: .*; mend it.*$"):
        as_json(b"- hi\n" + line + b"\n- bye\n")


@pytest.mark.parametrize(
    "content",
    [
        "- &0 lol\n" + "".join(f"- &{level + 1} [{f'*{level}, ' * 9}]\n" for level in range(30)),
        "[" * 10**5 + "]" * 10**5,
        "- " * 10**5,
    ],
    ids=["aliases", "brackets", "dashes"],
)
def test_a_bomb_is_refused_in_one_line(content):
    with pytest.raises(UserError, match=r"^.*chats\.yml.*(expands|depth).*$"):
        as_json(content)
