"""Dialogues come back the same, whatever their layout and however they were saved."""

import csv
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.corpus.layouts import (
    DIALOGUES,
    LAYOUTS,
    MARKED,
    OF_PAIRS,
    PAIRS,
    PLAIN,
    UNMARKED,
    corpus_of,
    document,
    first_offer,
    jsonl,
    read,
    read_and_read_back,
    read_as_offered,
    rows,
    saved,
    spoken,
    table,
    turns_in,
    with_header,
)

CASES = Path(__file__).parent / "cases"  # made-up dialogues
FLAGS = {"speaker-and-text-pairs": {"select": "original", "speaker_labels": True}}
WAYS_TO_SAVE = {
    "byte order mark": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no final newline": lambda text: text.rstrip(),
    "empty lines around": lambda text: f"\n\n{text}\n \n",
}
PIECES = [
    "a",
    "Z",
    "好",
    "😀",
    "1",
    " ",
    ",",
    ";",
    '"',
    "'",
    "\\",
    "[",
    "]",
    "{",
    "}",
    "\t",
    "\n",
    "null",
    "[SEP]",
    "\u2028",
]
any_text = st.lists(st.sampled_from(PIECES), min_size=1, max_size=6).map("".join).map(str.strip).filter(bool)
speech = st.tuples(any_text, st.integers(0, 10**6)).map(
    lambda parts: f"well {' '.join(parts[0].split())} so {parts[1]}"
)
seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def corpora_of(text, most_turns=4, **options):
    return st.lists(st.lists(text, min_size=2, max_size=most_turns, **options), min_size=2, max_size=5)


def is_beyond_tsv(layout, dialogues):
    """The documented limit: such a cell may look just like two rows with stray quotes."""
    return "tsv" in layout and any("\t" in turn and "\n" in turn for turns in dialogues for turn in turns)


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("layouts")


@seeded
@given(corpora_of(any_text))
def test_any_dialogues_come_back_from_each_layout_that_marks_its_turns(scratch, dialogues):
    for layout, write in MARKED.items():
        assert read(scratch, write(dialogues), windows=False) == dialogues or is_beyond_tsv(layout, dialogues), layout


@seeded
@given(corpora_of(any_text, most_turns=2))
def test_any_pairs_come_back_from_each_layout_of_pairs(scratch, pairs):
    for layout, write in OF_PAIRS.items():
        assert read(scratch, write(pairs), windows=False) == pairs or is_beyond_tsv(layout, pairs), layout


@seeded
@given(corpora_of(speech, unique=True))
def test_any_speech_comes_back_from_each_layout_without_such_marks(scratch, dialogues):
    dialogues = [[f"{turn} of {number}" for turn in turns] for number, turns in enumerate(dialogues)]
    for layout, write in (PLAIN | UNMARKED).items():
        assert read_as_offered(scratch, write(dialogues)) == dialogues, layout


@pytest.mark.parametrize("layout", [layout for layout in LAYOUTS if "parquet" not in layout])
def test_a_layout_is_detected_however_it_was_saved(tmp_path, layout):
    for way, change in WAYS_TO_SAVE.items():
        assert read_as_offered(tmp_path, change(LAYOUTS[layout](DIALOGUES))) == DIALOGUES, way


@pytest.mark.parametrize("layout", [*PLAIN, "jsonl of lists"])
def test_space_around_lines_changes_nothing(tmp_path, layout):
    assert read(tmp_path, " " + LAYOUTS[layout](DIALOGUES).replace("\n", " \t\n ")) == DIALOGUES


@pytest.mark.parametrize("layout", ["eou", "tabs", "jsonl of lists", "csv of rows", "tsv without a header"])
def test_empty_lines_between_records_change_nothing(tmp_path, layout):
    assert read_as_offered(tmp_path, LAYOUTS[layout](DIALOGUES).replace("\n", "\n\n")) == DIALOGUES


@pytest.mark.parametrize("layout", [*PLAIN, "csv of rows", "tsv without a header", "csv with unusual names"])
def test_a_title_is_dropped_and_counted(tmp_path, layout):
    file = saved(tmp_path, "My dialogues\n\n" + LAYOUTS[layout](DIALOGUES))
    corpus = corpus_of(file, **first_offer(file))
    assert turns_in(corpus) == DIALOGUES
    assert corpus.statistics.dropped.total() == 1


@pytest.mark.parametrize("delimiter", ",;|")
def test_quoted_rows_may_end_in_a_delimiter_and_need_no_header(tmp_path, delimiter):
    cells = [[row["dialogue_id"], row["speaker"], row["text"], "food, hotel"] for row in rows(DIALOGUES)]
    for quoting in (csv.QUOTE_ALL, csv.QUOTE_MINIMAL):
        content = table(cells, delimiter, quoting).replace("\n", f"{delimiter}\n")
        assert read_as_offered(tmp_path, content, "a.tsv") == DIALOGUES


def test_a_header_counts_in_any_spelling_and_may_come_again(tmp_path):
    text = with_header(rows(DIALOGUES, ("Dialogue ID ", "UTTERANCE_ID", "Speaker", " Utterance")))
    header, *lines = text.splitlines(keepends=True)
    assert read(tmp_path, "".join(["sep=,\n", header, *lines[:4], header, *lines[4:], ",,,\n"])) == DIALOGUES


@pytest.mark.parametrize("name", ["a.txt", "a.tsv"])
@pytest.mark.parametrize("first", [["hi", "hello"], ["Question?", "Answer."], ["2 teas, please", "42"]])
@pytest.mark.parametrize(("between_turns", "end"), [("\t", "\n"), (" __eou__\t", " __eou__\n"), ("\n", "\n\n")])
def test_short_speech_is_not_taken_for_labels(tmp_path, name, first, between_turns, end):
    dialogues = [first, *PAIRS]
    assert read(tmp_path, "".join(between_turns.join(turns) + end for turns in dialogues), name) == dialogues


@pytest.mark.parametrize("quoting", [csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
def test_a_spreadsheets_quotes_and_padding_are_not_speech(tmp_path, quoting):
    dialogues = [*DIALOGUES, ["A list:\n\none\ntwo\nthree\nfour", 'Say\n"more"'], ["Why\nnot?", "So."], ["a\tb", "c"]]
    padded = [(turns + [""] * 6)[:6] for turns in dialogues]
    one_column = [[" __eou__ ".join(turns) + " __eou__ "] for turns in dialogues]
    for cells in (dialogues, padded, one_column):
        assert read(tmp_path, table(cells, quoting=quoting)) == dialogues
        assert read(tmp_path, table(cells, ",", quoting), "a.csv") == dialogues


def test_a_speakers_own_quotes_stay(tmp_path, caplog):
    dialogues = [["What did she say?", '"No"'], ["And then?", '"Never'], ["How tall?", "6'2\""], ["Oh?", '"Well']]
    assert read(tmp_path, PLAIN["tabs"](dialogues)) == dialogues
    assert "line 2: the quote that opens here and the one in line 3 are read as a speaker's own" in caplog.text
    assert read(tmp_path, "post\treply\n" + PLAIN["tabs"](dialogues)) == dialogues
    assert read(tmp_path, '"Hi" __eou__ "Hello"\n') == [['"Hi"', '"Hello"']]


def test_earlier_exchanges_and_an_instructions_input_belong_to_the_dialogue(tmp_path):
    record = {"instruction": "Add:", "input": "1 and 2", "output": "3", "history": [["Hi", "Hello"], ["Sums?", "Yes"]]}
    assert read(tmp_path, jsonl([record] * 2))[0] == ["Hi", "Hello", "Sums?", "Yes", "Add: 1 and 2", "3"]
    record = {"conversation": [{"human": "Hi", "assistant": "Hello"}, {"human": "Sums?", "assistant": "Yes"}]}
    assert read(tmp_path, jsonl([record] * 2))[0] == ["Hi", "Hello", "Sums?", "Yes"]


@pytest.mark.parametrize("wrap", [lambda turns: turns, spoken, lambda turns: {"messages": spoken(turns)}])
def test_a_document_may_be_one_dialogue(tmp_path, wrap):
    assert read(tmp_path, document(wrap(DIALOGUES[2]))) == DIALOGUES[2:3]


@pytest.mark.parametrize(
    ("name", "dialogues", "turns"),
    [
        ("dailydialog/dialogues_train.txt.gz", 11_118, 87_171),
        ("dailydialog/dialogues_validation.txt", 1_000, 8_069),
        ("dailydialog/dialogues_test.txt", 1_000, 7_740),
        ("dailydialog/train.zip", 11_118, 87_171),
        ("dailydialog/validation.zip", 1_000, 8_069),
        ("dailydialog/test.zip", 1_000, 7_740),
        ("weibo/train_1w.txt.gz", 10_000, 40_894),
        ("lccc/LCCC-base_valid.jsonl.gz", 20_000, 56_917),
        ("lccc/toy_data.json", 1_400, 5_104),
        ("lccc/toy_valid.txt", 2_000, 4_000),
        ("multiwoz/val.json.zip", 999, 14_730),
        ("multiwoz/test.json.zip", 1_000, 14_744),
        ("multiwoz/sample_log_layout.json", 20, 292),
        ("multiwoz/mwz22_train001_turns.tsv", 512, 7_060),
        ("formats/sgd_dev_dialogues_001.json.gz", 128, 1_650),
        ("formats/meld_dev_sent_emo.csv", 114, 1_109),
        ("formats/openai_messages_ultrachat.jsonl", 5, 21),
        ("formats/messages_content_parts.jsonl", 150, 300),
        ("formats/sharegpt_toolcall.json", 300, 1_914),
        ("formats/sharegpt_zh.jsonl", 100, 1_300),
        ("formats/messages_capybara.parquet", 200, 1_018),
    ],
)
def test_public_corpora_give_their_known_counts_less_what_is_reported_dropped(corpora, name, dialogues, turns):
    corpus = corpus_of(corpora / name, **first_offer(corpora / name) if name.endswith(".tsv") else {})
    kept, dropped = turns_in(corpus), corpus.statistics.dropped
    [layout] = corpus.statistics.layouts.values()
    lone = dropped["dialogues of fewer than two turns"]
    assert (layout.dialogues, layout.turns) == (dialogues, turns)
    assert len(kept) == dialogues - lone
    assert sum(map(len, kept)) == turns - lone - dropped["empty turns"] - dropped["system prompts and tool turns"]
    assert sum(map(len, kept)) >= turns - {"meld": 6, "shar": 422}.get(name.split("/")[1][:4], 0)


@pytest.mark.parametrize("expected", sorted(CASES.glob("*.expected.jsonl")), ids=lambda file: file.name.split(".")[0])
def test_a_well_known_kind_of_file_is_read_with_no_flag_or_the_first_offered(expected):
    [file] = set(CASES.glob(expected.name.split(".")[0] + ".*")) - {expected}
    flags = FLAGS.get(file.stem, {})
    assert flags == first_offer(file)
    assert read_and_read_back(file, **flags) == list(map(json.loads, expected.read_text().splitlines()))


@settings(seeded, max_examples=8)
@given(corpora_of(speech, unique=True))
def test_any_layout_that_is_reported_gives_the_same_dialogues_as_flags(scratch, dialogues):
    dialogues = [[f"{turn} of {number}" for turn in turns] for number, turns in enumerate(dialogues)]
    for layout, write in (LAYOUTS | OF_PAIRS).items():
        written = [turns[:2] for turns in dialogues] if layout in OF_PAIRS else dialogues
        file = saved(scratch, write(written))
        assert read_and_read_back(file, **first_offer(file)) == written, layout


@pytest.mark.parametrize("delimiter", ",;")
@pytest.mark.parametrize("name", ["weights-and-eos", "label-first"])
def test_a_dialect_of_tabs_reads_the_same_from_a_spreadsheet(tmp_path, name, delimiter):
    cells = [line.split("\t") for line in (CASES / f"{name}.tsv").read_text().splitlines()]
    assert read(tmp_path, table(cells, delimiter), "a.csv") == turns_in(corpus_of(CASES / f"{name}.tsv"))
