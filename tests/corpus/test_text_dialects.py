"""Each text dialect reads its own files, however they were saved, and claims no others."""

import pytest

from dbert.corpus.dialects import TEXT_DIALECTS
from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.formats.text import lines_in
from dbert.corpus.values import non_empty
from dbert.errors import UserError
from tests.corpus.formats.inputs import file_of, reading
from tests.corpus.layouts import DIALOGUES, LAYOUTS, OF_PAIRS, PAIRS, table

FERRY = ["Is the ferry running?", "Yes, until four.", "Then I will go now.", 'Say "hello" for me.']
BREAD = ["My bread did not rise.", "How old was the yeast?"]
A, B, C, D = FERRY
E, F = BREAD
FILES = {
    "parlai": f"text:your persona: i row.\\n{A}\tlabels:{B}\tlabel_candidates:No.|{B}\n"
    f"text:{C}\tlabels:{D}\tepisode_done:True\nid:x\ttext:{E}\teval_labels:{F}\tepisode_done:True\n",
    "convai2": f"1 your persona: i row.\n2 {A}\t{B}\t\tNo.|{B}\n3 {C}\t{D}\t1\n1 {E}\t{F}\n",
    "convai2 of babi": f"1 {A}\t{B}\n2 <SILENCE>\tapi_call sea four\n3 pier_1 R_phone pier_1_phone\n4 {C}\t{D}\n"
    f"1 <SILENCE>\t{E}\n2 {F}\n",
    "dialogpt": f"0.0 {A} EOS 1.0 {B} EOS 1.0 {C}\t1.0 {D}\n1.0 {E}\t1.0 {F}\n",
    "dialogpt with keys": f"t3_a,t1_b\t0.0 {A} EOS 1.0 {B} EOS 1.0 {C}\t1.0 {D}\nt3_c,t1_d\t1.0 {E}\t1.0 {F}\n",
    "dialogpt without weights": f"{A} EOS {B} EOS {C}\t{D}\n{E}\t{F}\n",
    "label_first": f"1\t{A}\t{B}\t{C}\t{D}\n0\t{E}\t{F}\n",
    "label_first by commas": table([["1.0", *FERRY], ["0.0", *BREAD, "", ""]], ","),
    "label_first by semicolons": table([["true", *FERRY], ["false", *BREAD]], ";"),
    "e_m": f"E\nM {A}\nM {B}\nM {C}\nM {D}\nE\nM {E}\nM {F}\n",
    "e_m with slashes": "".join("E\n" + "".join(f"M {'/'.join(t)}\n" for t in turns) for turns in (FERRY, BREAD)),
}
SAVINGS = {
    "as it is": lambda text: text,
    "in upper case": lambda text: text.upper().replace("\\N", "\\n"),
    "in lower case": str.lower,
    "with trailing tabs and spaces": lambda text: text.replace("\n", "\t\t \n"),
    "with empty lines": lambda text: "\n" + text.replace("\n", "\r\n\r\n"),
    "with a title": lambda text: "Our dialogues, second draft\n" + text,
}
STAMPS = [
    "[03.04.21, 09:16:05] ",
    "\u200e[4/3/21, 9:16:05\u202fPM] ",
    "[2021/4/3 下午9:16:05] ",
    "[3.4.2021 klo 9.16.05] ",
    "[09:16, 03/04/2021] ",
    "4/3/21, 9:16\u202fAM - ",
    "3/4/21 9:16 p.\xa0m. - ",
    "03/04/2021 à 09:16 - ",
    "03.04.21, 9:16 nachm. - ",
    "2021. 4. 3. 오전 9:16 - ",
    "03-04-2021 09:16:05: ",
]
OTHER_FILES = {
    "speakers by number": f"0\t{A}\n1\t{B}\n0\t{C}\n1\t{D}\n",
    "ids and speakers": "".join(f"{i // 4}\t{['张三', 'Bo Li'][i % 2]}\t{t}\n" for i, t in enumerate(FERRY * 2)),
    "ids and turn numbers": f"0\t0\t{A}\n0\t1\t{B}\n1\t0\t{E}\n1\t1\t{F}\n",
    "a table with a label": f"label\tpost\treply\n1\t{A}\t{B}\n0\t{A}\t{F}\n1\t{E}\t{F}\n",
    "rows counted from 0": f"0\t{A}\t{B}\n1\t{C}\t{D}\n2\t{E}\t{F}\n",
    "counted pairs": f"1 {A}\t{B}\n2 {C}\t{D}\n3 {E}\t{F}\n",
    "counted turns": f"1 {A}\n2 {B}\n\n1 {E}\n2 {F}\n",
    "counted speakers": f"1 Ann\t{A}\n2 Bo\t{B}\n\n1 Ann\t{E}\n2 Bo\t{F}\n",
    "speakers E and M": f"E\t{A}\nM\t{B}\n\nE\t{E}\nM\t{F}\n",
    "talk of cameras": "Is the Canon EOS good?\tThe EOS is fine.\nAnd the lens?\tIt is sharp.\n",
    "a log": "2021-04-03 09:16:05 - INFO: starting\n2021-04-03 09:16:06 - ERROR: no disk\n",
    "turns called text": f"text: {A}\ntext: {B}\n",
}


def claims(content):
    head = non_empty(content.split("\n"))
    return [name for name, dialect in TEXT_DIALECTS.items() if dialect.recognises(head)]


def read(name, content, **settings):
    dialect, own = TEXT_DIALECTS[name], reading(**settings)
    records = dialect.records(
        lines_in(file_of(content.encode()), own), own, *dialect.variant(non_empty(content.split("\n")))
    )
    return [record.value for record in records], own.statistics.dropped


def texts_in(values):
    lists = [value["turns"] if isinstance(value, dict) else value for value in values]
    return [[turn["text"] if isinstance(turn, dict) else turn for turn in turns] for turns in lists]


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("file", FILES)
def test_a_file_reads_the_same_however_it_was_saved(file, saving):
    name, content = file.split()[0], SAVINGS[saving](FILES[file])
    case = SAVINGS[saving] if "case" in saving else str
    assert claims(content) == [name]
    assert texts_in(read(name, content)[0]) == [list(map(case, turns)) for turns in (FERRY, BREAD)]


def test_no_other_layout_is_claimed():
    contents = {name: write(DIALOGUES) for name, write in LAYOUTS.items()} | OTHER_FILES
    contents |= {name: write(PAIRS) for name, write in OF_PAIRS.items()}
    assert not {name: found for name, text in contents.items() if isinstance(text, str) and (found := claims(text))}


@pytest.mark.parametrize("line", ["a stray line", "a bad \0 byte"])
@pytest.mark.parametrize("file", ["parlai", "convai2", "dialogpt", "label_first", "label_first by commas", "e_m"])
def test_a_line_without_explanation_stops_the_job_or_is_counted(file, line):
    name, content = file.split()[0], FILES[file] * 2 + line + "\n"
    assert claims(content) == [name]
    with pytest.raises(UserError, match=f"line {content.count(chr(10))}:"):
        read(name, content)
    values, dropped = read(name, content, skip_bad_records=True)
    assert texts_in(values)[:3] == [FERRY, BREAD, FERRY]
    assert dropped["bad records"] == 1
    assert line not in str(values)


def test_a_dialogue_without_an_end_is_refused_at_the_limit():
    with pytest.raises(UserError, match="line 1: it is longer than the limit"):
        read("e_m", "E\n" + f"M {'a' * (MAX_RECORD_CHARACTERS // 4)}\n" * 5)


def test_parlai_undoes_its_escapes_and_keeps_its_speakers_through_a_silence():
    values, dropped = read("parlai", "text:your persona: i row.\\n__SILENCE__\tlabels:a\\tb\\nc __PIPE__ d|Or this.\n")
    assert values == [{"turns": [{"speaker": "second", "text": "a\tb\nc | d"}]}]
    assert dropped == {"persona lines": 1, "silences": 1, "alternative replies": 1}


def test_dialogpt_keeps_each_weight_and_takes_no_speech_for_a_mark():
    values, _ = read("dialogpt", "k1\t0.0 My EOS broke. EOS 1.0 1.5 years old?\t0.0 Yes.\n")
    turns = [("My EOS broke.", 0), ("1.5 years old?", 1), ("Yes.", 0)]
    assert values == [{"id": "k1", "turns": [{"text": text, "weight": weight} for text, weight in turns]}]


def test_dialogpt_passes_over_a_header_and_passes_on_a_label():
    content = f"label\tcontext\tresponse\n0\t{A} EOS {B}\t{C}\n"
    assert claims(content) == ["dialogpt"]
    assert [(value["label"], *texts_in([value])) for value in read("dialogpt", content)[0]] == [(0, [A, B, C])]


def test_labels_are_passed_on_and_a_quoted_cell_may_span_lines():
    values, _ = read("label_first", table([["TRUE", "One\nand two", B], ["FALSE", A, F]], ","))
    assert values == [{"label": 1, "turns": ["One\nand two", B]}, {"label": 0, "turns": [A, F]}]


def test_a_spoken_slash_stays():
    assert read("e_m", "E\nM 要/1///2/吗/\nM 好/的\n")[0] == [["要1/2吗", "好的"]]
    assert read("e_m", "E\nM 你要1/2杯还是一杯\nM 好的\n")[0] == [["你要1/2杯还是一杯", "好的"]]


@pytest.mark.parametrize("saving", ["as it is", "in upper case", "with trailing tabs and spaces", "with a title"])
@pytest.mark.parametrize("stamp", STAMPS)
def test_whatsapp_is_read_in_any_locale(stamp, saving):
    messages = ['Ann created group "Trip: day one"', f"Ann: {A}", f"+49 170 123: {B}\n\nNote: bring a coat"]
    content = SAVINGS[saving]("".join(f"{stamp}{message}\n" for message in messages))
    case = str.upper if "case" in saving else str
    assert claims(content) == ["whatsapp"]
    turns = [("Ann", A), ("+49 170 123", f"{B}\n\nNote: bring a coat")]
    assert read("whatsapp", content)[0] == [{"turns": [{"speaker": case(s), "text": case(t)} for s, t in turns]}]


@pytest.mark.parametrize(
    ("message", "speech"),
    [
        ("\u200eMessages and calls are end-to-end encrypted.", None),
        ("\u200e<attached: 00000012-PHOTO.jpg>", None),
        ("plan.pdf • \u200e3 pages \u200edocument omitted", None),
        ("<Media omitted>", None),
        ("<Без медиафайлов>", None),
        ("This message was deleted", None),
        ("You deleted this message.", None),
        ("POLL:\nWhere to?\nOPTION: The coast (1 vote)", None),
        ("\u200eIMG-20210403-WA0001.jpg (Datei angehängt)\nLook at this", "Look at this"),
        ("Look at this \u200eimage omitted", "Look at this"),
        ("At four \u200e<This message was edited>", "At four"),
        ("At four <This message was edited>", "At four"),
        ("It is on example.com \u200e<This message was edited>", "It is on example.com"),
        ("\u200eSee you at four", "See you at four"),
        ("\u200eI added salt", "I added salt"),
        ("\u200eBo Li added Cy", None),
        ("\u200eBo hat die Gruppe verlassen.", None),
        ("\u200eAnn left", None),
        *[(text, text) for text in ["<3", "<sigh>", "Read plan.pdf (page 3)", "I wish I had the document omitted"]],
    ],
)
def test_whatsapp_leaves_out_its_own_words_alone(message, speech):
    values, dropped = read("whatsapp", f"{STAMPS[0]}Bo: {A}\n{STAMPS[0]}Ann: {message}\n")
    assert texts_in(values) == [[A, speech] if speech else [A]]
    assert dropped["notices and attachments"] == (speech is None)


def test_a_very_long_chat_is_cut_and_loses_no_message():
    messages = [f"{number} {'la ' * (MAX_RECORD_CHARACTERS // 30)}la" for number in range(12)]
    parts = texts_in(read("whatsapp", "".join(f"{STAMPS[0]}Ann: {message}\n" for message in messages))[0])
    assert [text for part in parts for text in part] == messages
    assert max(sum(map(len, part)) for part in parts) <= MAX_RECORD_CHARACTERS
