"""Writers of dialogues in each layout that users bring, and the way to read them back."""

import csv
import io
import json
import re
import shlex

import pyarrow
import pyarrow.parquet

from dbert.corpus.corpus import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError
from dbert.storage import Location

DIALOGUES = [
    ["今天下雨了吗？", "下了，带伞吧", "好的"],
    ["[微笑] morning", '"Morning", she said'],
    ["Is the shop open?", "Until six.", "Thanks!", "Any time."],
    ["Tea or coffee?", "Tea, please."],
]
PAIRS = [turns[:2] for turns in DIALOGUES]


def corpus_of(*sources, **settings):
    return Corpus([Location(str(source)) for source in sources], ReadSettings(**settings))


def turns_in(corpus):
    return [dialogue.texts for dialogue in corpus.dialogues()]


def settings_in(flags):
    words = [{"true": True, "false": False}.get(word, word.removeprefix("--")) for word in shlex.split(flags)]
    return dict(zip(words[::2], words[1::2], strict=True))


def first_offer(*sources, **settings):
    """Gives the flags that are offered first, or none if none are needed."""
    try:
        turns_in(corpus_of(*sources, **settings))
    except UserError as refusal:
        if not (offer := re.search(r"with (--.*?), as \[", str(refusal))):
            raise
        return settings_in(offer[1])
    return {}


def read_as_offered(folder, content, name="dialogues.txt", **settings):
    return read(folder, content, name, **settings | first_offer(saved(folder, content, name), **settings))


def read_and_read_back(file, **settings):
    """The layout that is reported, given as flags, must read the same and be reported again."""
    corpus = corpus_of(file, **settings)
    dialogues = list(corpus.dialogues())
    [flags] = corpus.statistics.layouts
    again = corpus_of(file, **settings | settings_in(flags))
    assert (list(again.dialogues()), list(again.statistics.layouts)) == (dialogues, [flags])
    return [dialogue.texts for dialogue in dialogues]


def saved(folder, content, name="dialogues.txt"):
    file = folder / name
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def read(folder, content, name="dialogues.txt", **settings):
    return turns_in(corpus_of(saved(folder, content, name), **settings))


def table(rows, delimiter="\t", quoting=csv.QUOTE_MINIMAL):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    return text.getvalue()


def jsonl(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def document(value):
    return json.dumps(value, indent=1) + "\n"


def parquet(records):
    content = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), content, row_group_size=3)
    return content.getvalue()


def spoken(turns, speaker="role", text="content", roles=("user", "assistant")):
    return [{speaker: roles[index % 2], text: turn} for index, turn in enumerate(turns)]


def rows(dialogues, keys=("dialogue_id", "turn_id", "speaker", "text")):
    return [
        dict(zip(keys, (f"d{number}", index, "AB"[index % 2], turn), strict=True))
        for number, turns in enumerate(dialogues)
        for index, turn in enumerate(turns)
    ]


def with_header(records, delimiter=",", **options):
    return table([list(records[0]), *(record.values() for record in records)], delimiter, **options)


def exchanges(dialogues, context="post", reply="response"):
    return [{context: turns[0], reply: turns[1]} for turns in dialogues]


def interleaved(records):
    """All first turns, and then the others backwards."""
    return sorted(records, key=lambda row: (row["turn_id"] > 0, -row["turn_id"]))


PLAIN = {
    "blocks": lambda ds: "\n\n".join("\n".join(turns) for turns in ds) + "\n",
    "eou": lambda ds: "".join(" __eou__ ".join(turns) + " __eou__\n" for turns in ds),
    "tabs": lambda ds: "".join("\t".join(turns) + "\n" for turns in ds),
}
# Their names and brackets say what is what, so they hold any text.
MARKED = {
    "jsonl of lists": jsonl,
    "jsonl of messages": lambda ds: jsonl({"id": 7, "messages": spoken(turns)} for turns in ds),
    "jsonl of parts": lambda ds: jsonl(
        {"messages": spoken([[{"type": "image"}, {"type": "text", "text": turn}] for turn in turns])} for turns in ds
    ),
    "jsonl of lists of turn records": lambda ds: jsonl(spoken(turns) for turns in ds),
    "jsonl with tags": lambda ds: jsonl({"tags": ["a b", "c d"], "Dialog": turns} for turns in ds),
    "jsonl, stored by column": lambda ds: jsonl(
        {"turns": {"speaker": [index % 2 for index in range(len(turns))], "utterance": turns}} for turns in ds
    ),
    "jsonl of rows": lambda ds: jsonl(rows(ds)),
    "jsonl of interleaved rows": lambda ds: jsonl(interleaved(rows(ds))),
    "jsonl of contexts": lambda ds: jsonl({"context": turns[:-1], "response": turns[-1]} for turns in ds),
    "json of lists": document,
    "json on one line": json.dumps,
    "json of sharegpt": lambda ds: document(
        [{"conversations": spoken(turns, "from", "value", ("human", "gpt"))} for turns in ds]
    ),
    "json by id": lambda ds: document(
        {
            f"MUL{i}": {"goal": {"message": ["Go on."]}, "log": [{"text": t} for t in turns]}
            for i, turns in enumerate(ds)
        }
    ),
    "json of lists by id": lambda ds: document({f"d{number}": turns for number, turns in enumerate(ds)}),
    "json in a wrapper": lambda ds: document(
        {
            "version": 1,
            "speakers": ["Ann Lee", "Bo Li"],
            "data": [{"meta": {}, "body": {"turns": turns}} for turns in ds],
        }
    ),
    "json, deep down": lambda ds: document(
        {"show": {"seasons": [{"scenes": [{"utterances": spoken(turns, "speaker", "text")} for turns in ds]}]}}
    ),
    "json of turns by agents": lambda ds: document([{"turns": spoken(turns, "agent", "message")} for turns in ds]),
    "json of numbered turns, backwards": lambda ds: document([{"turns": rows([turns])[::-1]} for turns in ds]),
    "json of columns": lambda ds: document({key: [row[key] for row in rows(ds)] for key in rows(ds)[0]}),
    "json with its header apart": lambda ds: document(
        {"columns": list(rows(ds)[0]), "data": [list(row.values()) for row in rows(ds)]}
    ),
    "csv of numpy arrays": lambda ds: table(
        [["id", "dialog"], *((7, "[" + "\n ".join(map(repr, t)) + "]") for t in ds)], ","
    ),
    "csv of merged cells": lambda ds: with_header(
        [row | {"dialogue_id": ""} if row["turn_id"] else row for row in rows(ds)]
    ),
    "json of rows": lambda ds: document(rows(ds)),
    "json documents, one after the other": lambda ds: "".join(document({"turns": turns}) for turns in ds),
    "csv of rows": lambda ds: with_header(rows(ds)),
    "csv of interleaved rows": lambda ds: with_header(interleaved(rows(ds)), ";", quoting=csv.QUOTE_ALL),
    "csv of json": lambda ds: with_header([{"id": i, "dialog": json.dumps(turns)} for i, turns in enumerate(ds)]),
    "csv of python lists": lambda ds: with_header([{"": i, "turns": repr(turns)} for i, turns in enumerate(ds)]),
    "tsv of rows": lambda ds: with_header(rows(ds), "\t"),
    "parquet of messages": lambda ds: parquet([{"source": "x", "messages": spoken(turns)} for turns in ds]),
    "parquet of rows": lambda ds: parquet(rows(ds)),
}
OF_PAIRS = {
    "csv": lambda ds: with_header(exchanges(ds)),
    "csv, the reply first": lambda ds: table([["Answer", "source", "Question"], *([b, "web", a] for a, b in ds)], ","),
    "tsv": lambda ds: with_header(exchanges(ds, "问题", "回答"), "\t"),
    "jsonl": lambda ds: jsonl(exchanges(ds, "user", "assistant")),
    "json": lambda ds: document([{"instruction": a, "input": "", "output": b} for a, b in ds]),
    "parquet": lambda ds: parquet(exchanges(ds, "src", "tgt")),
}
# Only their values say which column is which, so they need text that reads as speech.
UNMARKED = {
    "tsv without a header": lambda ds: table(
        [row["dialogue_id"], row["speaker"], row["text"], "x, y"] for row in rows(ds)
    ),
    "csv with unusual names": lambda ds: with_header(rows(ds, ("call", "n", "party", "words"))),
    "csv of speakers, with empty rows": lambda ds: (
        "speaker,text\n" + "\n".join(table((turn.values() for turn in spoken(turns)), ",") for turns in ds)
    ),
    "csv with turn numbers alone": lambda ds: table([["turn", "text"], *(t for d in ds for t in enumerate(d))], ","),
    "csv with a column a turn": lambda ds: table([["turn 1", "turn 2", "turn 3", "turn 4"], *ds], ","),
    "csv of eou": lambda ds: table([["dialog", "act"], *([" __eou__ ".join(turns), "inform"] for turns in ds)], ","),
    "tabs after ids": lambda ds: table([f"MUL{number}.json", *turns] for number, turns in enumerate(ds)),
    "eou before acts": lambda ds: "".join(f"{' __eou__ '.join(turns)} __eou__\t{i} 1\n" for i, turns in enumerate(ds)),
    "blocks with tabs after speakers": lambda ds: PLAIN["blocks"](
        [[f"{'AB'[i % 2]}\t{t}" for i, t in enumerate(d)] for d in ds]
    ),
    "blocks with speakers": lambda ds: PLAIN["blocks"](
        [[f"{['Ann', '乙'][i % 2]}: {t}" for i, t in enumerate(d)] for d in ds]
    ),
    "blocks between rules": lambda ds: "\n---\n".join("\n".join(turns) for turns in ds),
    "jsonl with unusual names": lambda ds: jsonl({"tags": ["a", "b"], "banter": turns} for turns in ds),
    "jsonl of turn records with unusual names": lambda ds: jsonl(
        {"chat": spoken(turns, "party", "said")} for turns in ds
    ),
    "jsonl of labelled pairs": lambda ds: jsonl(
        {"turns": [list(turn.values()) for turn in spoken(turns)]} for turns in ds
    ),
    "json of turns keyed by speaker": lambda ds: document(
        [[{"AB"[i % 2] * 2: t} for i, t in enumerate(d)] for d in ds]
    ),
    "json of turns under content": lambda ds: document(
        [{"content": spoken(turns, "agent", "message")} for turns in ds]
    ),
    "csv of ubuntu": lambda ds: table(
        [
            ["Context", "Utterance"],
            *((" __eou__ __eot__ ".join([*turns[:-1], ""]), f"{turns[-1]} __eou__") for turns in ds),
        ],
        ",",
    ),
    "jsonl of transcripts": lambda ds: jsonl(
        {"dialogue": "\n".join(f"#Person{i % 2}#: {turn}" for i, turn in enumerate(turns))} for turns in ds
    ),
}
LAYOUTS = PLAIN | MARKED | UNMARKED
