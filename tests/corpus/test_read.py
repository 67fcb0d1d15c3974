import csv
import gzip
import io
import json

import pytest

from dbert.corpus.lines import MAX_DIALOGUE_CHARACTERS
from dbert.corpus.read import read_dialogues
from dbert.errors import UserError
from dbert.storage import Location

DIALOGUES = [
    ["今天下雨了吗？", "下了，带伞吧", "好的"],
    ["[微笑] morning", '"Morning", she said'],
    ["Is the shop open?", "Until six.", "Thanks!", "Any time."],
    ["Tea or coffee?", "Tea, please."],
]
LAYOUTS = {
    "blocks": "\n\n".join("\n".join(turns) for turns in DIALOGUES) + "\n",
    "eou": "".join(" __eou__ ".join(turns) + " __eou__\n" for turns in DIALOGUES),
    "jsonl": "".join(json.dumps(turns, ensure_ascii=False) + "\n" for turns in DIALOGUES),
    "tabs": "".join("\t".join(turns) + "\n" for turns in DIALOGUES),
}
WAYS_TO_SAVE = {
    "clean": lambda text: text,
    "byte order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": lambda text: text.rstrip(),
    "space around lines": lambda text: " " + text.replace("\n", " \t\n "),
    "empty lines around": lambda text: f"\n\n{text}\n \n",
}


def read(tmp_path, content, name="dialogues.txt", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_dialogues(Location(str(tmp_path / name)), **options))


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_detected_however_it_was_saved(tmp_path, layout, way):
    assert read(tmp_path, WAYS_TO_SAVE[way](LAYOUTS[layout])) == DIALOGUES


@pytest.mark.parametrize("layout", ["eou", "jsonl", "tabs"])
def test_empty_lines_between_one_line_dialogues_change_nothing(tmp_path, layout):
    assert read(tmp_path, LAYOUTS[layout].replace("\n", "\n\n")) == DIALOGUES


@pytest.mark.parametrize("layout", ["blocks", "eou", "tabs"])
def test_a_title_is_dropped_and_counted(tmp_path, layout, caplog):
    assert read(tmp_path, "My dialogues\n\n" + LAYOUTS[layout]) == DIALOGUES
    assert "1 dialogues of fewer than two turns" in caplog.text


def test_gzip_and_other_encodings(tmp_path):
    assert read(tmp_path, gzip.compress(LAYOUTS["blocks"].encode("gb18030")), "a.gz", encoding="gb18030") == DIALOGUES


def test_empty_turns_are_dropped_and_counted(tmp_path, caplog):
    assert read(tmp_path, '["a", " ", "b"]\n["c", ""]\n') == [["a", "b"]]
    assert "dropped 2 empty turns, and 1 dialogues" in caplog.text


def test_format_settles_what_detection_cannot(tmp_path):
    assert read(tmp_path, "hello\nhi\n", layout="blocks") == [["hello", "hi"]]


BAD_FILES = {
    "empty": ("\n \n", "is empty"),
    "no separator": ("hello\nhi\nbye\n", "no empty line, tab or __eou__"),
    "only one-turn dialogues": ("hello\n\nhi\n", "no dialogue of two turns"),
    "broken record": (LAYOUTS["jsonl"] + '["cut off\n', "line 5: not a JSON list of strings"),
    "number for a turn": (LAYOUTS["jsonl"] + '["a", 2]\n', "line 5: not a JSON list of strings"),
    "half a surrogate pair": (LAYOUTS["jsonl"] + '["a", "\\ud83d"]\n', "line 5"),
    "deep nesting": (LAYOUTS["jsonl"] + "[" * 100_000, "line 5"),
    "json document": (json.dumps({"train": DIALOGUES}, indent="\t"), "is JSON, but"),
    "json records": ('{"turns": ["a", "b"]}\n\n{"turns": ["c", "d"]}\n', "is JSON, but"),
    "tsv with a header": ("Query\tResponse\n" + LAYOUTS["tabs"], "looks like a table"),
    "tsv with a title above its header": ("Export\n\nquery\tresponse\n" + LAYOUTS["tabs"], "looks like a table"),
    "speaker labels": ("A\thello\nB\thi\n\nA\ttea?\nB\tyes\n", "looks like a table"),
    "row numbers": ("".join(f"{i}\tword {i}\treply {i}\n" for i in range(9)), "looks like a table"),
    "csv with empty rows": ("speaker,text\nA,hello\nB,hi\n\nA,tea?\nB,yes\n", "looks like a table"),
    "gb18030": (LAYOUTS["blocks"].encode("gb18030"), "--encoding"),
    "utf-16": (LAYOUTS["blocks"].encode("utf-16"), "--encoding"),
    "huge line": ("a" * (MAX_DIALOGUE_CHARACTERS + 1), "line 1: longer than the limit"),
    "endless dialogue": ("a\nb\n\n" + ("c" * 1000 + "\n") * 1001, "no empty line has ended"),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_what_would_be_misread_is_refused_with_its_cause(tmp_path, kind):
    content, cause = BAD_FILES[kind]
    with pytest.raises(UserError, match=f"dialogues.txt.*{cause}"):
        read(tmp_path, content)


def test_a_cut_gzip_file_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"cannot read .*a\.gz"):
        read(tmp_path, gzip.compress(LAYOUTS["eou"].encode())[:-12], "a.gz")


@pytest.mark.parametrize(
    ("name", "dialogues", "turns"),
    [
        ("weibo/train_1w.txt.gz", 10_000, 40_894),
        ("dailydialog/dialogues_train.txt.gz", 11_118, 87_171),
        ("dailydialog/dialogues_validation.txt", 1_000, 8_069),
        ("dailydialog/dialogues_test.txt", 1_000, 7_740),
        ("lccc/LCCC-base_valid.jsonl.gz", 20_000, 56_917),
        ("lccc/toy_valid.txt", 2_000, 4_000),
    ],
)
def test_public_corpora_give_their_known_counts(corpora, name, dialogues, turns):
    found = list(read_dialogues(Location(str(corpora / name))))
    assert (len(found), sum(map(len, found))) == (dialogues, turns)


def test_public_files_in_other_layouts_are_refused_and_not_misread(corpora):
    others = [corpora / "lccc/toy_data.json", *corpora.glob("formats/*"), *corpora.glob("multiwoz/*")]
    for file in [*others, *corpora.glob("dailydialog/*.zip")]:
        with pytest.raises(UserError, match=file.name):
            list(read_dialogues(Location(str(file))))


@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
def test_a_spreadsheets_quotes_are_not_speech(tmp_path, quoting):
    saved = io.StringIO()
    csv.writer(saved, "excel-tab", quoting=quoting).writerows(DIALOGUES)
    assert read(tmp_path, saved.getvalue()) == DIALOGUES
    assert read(tmp_path, 'What did she say?\t"No"\n') == [["What did she say?", '"No"']]
