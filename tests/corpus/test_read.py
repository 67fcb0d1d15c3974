import bz2
import csv
import gzip
import io
import json
import lzma
import shutil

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
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}


def read(tmp_path, content, name="dialogues.txt", **options):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return list(read_dialogues(Location(str(tmp_path / name)), **options))


def table(rows, dialect="excel-tab", quoting=csv.QUOTE_MINIMAL):
    saved = io.StringIO()
    csv.writer(saved, dialect, quoting=quoting).writerows(rows)
    return saved.getvalue()


def each_line(layout, template):
    return "".join(template.format(i=i, line=line) + "\n" for i, line in enumerate(LAYOUTS[layout].splitlines()))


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


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compression_and_other_encodings(tmp_path, suffix):
    content = COMPRESSORS[suffix](LAYOUTS["blocks"].encode("gb18030"))
    assert read(tmp_path, content, f"a.{suffix}", encoding="gb18030") == DIALOGUES


def test_empty_turns_are_dropped_and_counted(tmp_path, caplog):
    assert read(tmp_path, '["a", " ", "b"]\n["c", ""]\n') == [["a", "b"]]
    assert "dropped 2 empty turns, and 1 dialogues" in caplog.text


def test_format_settles_what_detection_cannot(tmp_path):
    assert read(tmp_path, "hello\nhi\n", layout="blocks") == [["hello", "hi"]]
    assert read(tmp_path, "post\tresponse\n1\t2\n", layout="tabs") == [["post", "response"], ["1", "2"]]


@pytest.mark.parametrize("first", [["hi", "hello"], ["Question?", "Answer."], ["2 teas, please", "42"]])
@pytest.mark.parametrize(("between_turns", "end"), [("\t", "\n"), (" __eou__\t", " __eou__\n"), ("\n", "\n\n")])
def test_short_speech_is_not_taken_for_labels(tmp_path, first, between_turns, end):
    dialogues = [first, *DIALOGUES]
    assert read(tmp_path, "".join(between_turns.join(turns) + end for turns in dialogues)) == dialogues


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
    **{
        f"{layout} as {template}": (each_line(layout, template), "looks like a table")
        for layout in ("tabs", "eou")
        for template in ("MUL{i}.json\t{line}", "user{i}_0\t{line}", "{i}\t{line}", "{i},{line}", "{i} {line}")
    },
    "quoted ids": (table([[i, *t] for i, t in enumerate(DIALOGUES)], quoting=csv.QUOTE_ALL), "'0' in line 1"),
    "ids in two rows": ("dlg_0\thello there\thi\ndlg_1\ttea?\tyes, please\n", "'dlg_0' in line 1"),
    "times": (each_line("tabs", "2024-01-02 10:0{i}\t{line}"), "'2024-01-02 10:00' in line 1"),
    "scores after the turns": (each_line("tabs", "{line}\t0.{i}"), "'0.0' in line 1"),
    "many speakers": (table(zip(["Ada", "Ben", "Cleo", "Dev"], (t[1] for t in DIALOGUES), strict=True)), "'Ada'"),
    "acts after __eou__": (each_line("eou", "{line}\t{i} 1 2"), "'0 1 2' in line 1"),
    "a topic before __eou__": (each_line("eou", "Topic no. {i}\t{line}"), "looks like a table"),
    "a topic after __eou__": (each_line("eou", "{line},Topic no. {i}"), "looks like a table"),
    **{
        f"header {header}": (f"{header}\n{LAYOUTS['tabs']}", "line 1 names its columns")
        for header in ("post\tresponse", "source\ttarget", "src\ttgt", "Input Text\tOutput Text", "问题\t回答")
    },
    "header with one known name": ("prompt\tchosen\n" + LAYOUTS["tabs"], "line 1 names its columns"),
    "csv of dialogues and acts": ("dialog,act\n" + each_line("eou", '"{line}",inform'), "line 1 names its columns"),
    "csv with a title": ("Export\n\nspeaker;text\nA;hello\nB;hi\n", "line 3 names its columns"),
    "csv without a header": ("A,hello\nB,hi\n\nA,tea?\nB,yes\n", "'A' in line 1"),
    "bad byte": (LAYOUTS["jsonl"].encode() * 500 + b'["caf\xe9?", "yes"]\n', "line 2001: this is not utf-8 text"),
    **{suffix: (compress(LAYOUTS["eou"].encode()), "is compressed") for suffix, compress in COMPRESSORS.items()},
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


def test_a_bad_byte_is_placed_in_any_encoding(tmp_path):
    content = LAYOUTS["tabs"].encode("utf-16") + b"\x00\xd8a\x00"  # half a surrogate pair
    with pytest.raises(UserError, match="line 5: this is not utf-16 text"):
        read(tmp_path, content, encoding="utf-16")


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_a_damaged_compressed_file_is_refused(tmp_path, suffix):
    text = LAYOUTS["eou"].encode()
    sound = COMPRESSORS[suffix](text)
    for content in (sound[:-12], sound[:40] + bytes(20) + sound[60:], text):
        with pytest.raises(UserError, match=rf"cannot read .*a\.{suffix}.*whole, and compressed as its name says"):
            read(tmp_path, content, f"a.{suffix}")


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_is_refused_and_not_read_in_part(tmp_path, kind):
    (tmp_path / "parts").mkdir()
    for name in ("one.txt", "two.txt"):
        (tmp_path / "parts" / name).write_bytes(LAYOUTS["eou"].encode())
    archive = shutil.make_archive(str(tmp_path / "all"), kind, tmp_path / "parts")
    with pytest.raises(UserError, match="is an archive; unpack it"):
        list(read_dialogues(Location(archive), "eou"))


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
@pytest.mark.parametrize(
    "dialogues",
    [
        DIALOGUES,
        [
            *DIALOGUES,
            ["A list:\n\none\ntwo\nthree\nfour\nfive\nsix", 'Say\n"more"'],
            ["Why\nnot?", "So."],
            ["a\tb", "c"],
        ],
    ],
    ids=["plain", "newlines and tabs in cells"],
)
def test_a_spreadsheets_quotes_and_padding_are_not_speech(tmp_path, dialogues, quoting):
    assert read(tmp_path, table(dialogues, quoting=quoting)) == dialogues
    assert read(tmp_path, table([(turns + [""] * 6)[:6] for turns in dialogues], quoting=quoting)) == dialogues
    one_column = [[" __eou__ ".join(turns) + " __eou__ "] for turns in dialogues]
    assert read(tmp_path, table(one_column, "excel", quoting)) == dialogues


def test_a_speakers_own_quotes_stay(tmp_path):
    dialogues = [["What did she say?", '"No"'], ["And then?", '"Never'], ["How tall?", "6'2\""], ["Oh?", '"Well']]
    assert read(tmp_path, "".join("\t".join(turns) + "\n" for turns in dialogues)) == dialogues
    assert read(tmp_path, '"Hi" __eou__ "Hello"\n') == [['"Hi"', '"Hello"']]
