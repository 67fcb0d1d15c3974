"""Read in parts, a corpus gives the dialogues, findings, warnings and errors that it gives as a whole."""

import gzip
import io
import logging
import os
import pickle
import random
import sys
import zipfile
from itertools import count
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from pydantic import TypeAdapter

from dbert.corpus import pieces
from dbert.corpus.parts import Inseparable, PartFindings, merged, plan_parts, read_part, stamp, whole
from dbert.corpus.read import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError
from dbert.storage import Location
from tests.corpus.layouts import (
    DIALOGUES,
    LAYOUTS,
    OF_PAIRS,
    PAIRS,
    PLAIN,
    exchanges,
    jsonl,
    parquet,
    rows,
    saved,
    spoken,
    with_header,
)
from tests.harness import finish

CASES = sorted(file for file in (Path(__file__).parent / "cases").iterdir() if ".expected." not in file.name)
FINDINGS = TypeAdapter(PartFindings)


def chats(number, start=0):
    return [
        [f"Is shop {i} open?", f"Until {i} o'clock.", f"谢谢 {i}"][: 2 + i % 2] for i in range(start, start + number)
    ]


def windows(turns=12):
    texts = [f"This is turn {i}." for i in range(turns)]
    return [texts[i : i + 3] for i in range(turns - 2)]


def messages(dialogues):
    return [{"id": f"d{i}", "messages": spoken(turns)} for i, turns in enumerate(dialogues)]


def plan(*sources, parts=4, **settings):
    """With parts of about that share of the bytes."""
    files = [file for source in sources for file in [source, *source.rglob("*")] if file.is_file()]
    part_bytes = -(-sum(file.stat().st_size for file in files) // parts)
    return plan_parts([Location(str(source)) for source in sources], ReadSettings(**settings), part_bytes)


def read_apart(parts):
    """As tasks would: parts and findings are stored on the way. Gives each part's dialogues."""
    found = []

    def dialogues(part):
        findings = yield from read_part(pickle.loads(pickle.dumps(part)))
        found.append(FINDINGS.validate_json(FINDINGS.dump_json(findings)))

    return [list(dialogues(part)) for part in parts], merged(parts, found)


def read_whole(sources, settings):
    corpus = Corpus(sources, settings)
    return [list(corpus.dialogues())], corpus.findings


@pytest.fixture
def same(caplog):
    """Checks the promise. Gives the number of parts that had dialogues, or else the error."""

    def outcome(read, *arguments):
        caplog.clear()
        try:
            by_part, findings = read(*arguments)
        except UserError as error:
            return str(error), str(error)
        warnings = sorted(record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)
        report = list(findings.layouts.items()), list((+findings.dropped).items()), warnings
        return ([dialogue for own in by_part for dialogue in own], report), sum(map(bool, by_part))

    def check(*sources, parts=4, **settings):
        planned = plan(*sources, parts=parts, **settings) if isinstance(parts, int) else parts
        expected, _ = outcome(read_whole, [Location(str(source)) for source in sources], ReadSettings(**settings))
        found, summary = outcome(read_apart, planned)
        assert found == expected
        return summary

    return check


@pytest.mark.parametrize("name", [*LAYOUTS, *OF_PAIRS])
def test_every_layout_reads_the_same_in_parts(tmp_path, same, name):
    content = LAYOUTS[name](DIALOGUES) if name in LAYOUTS else OF_PAIRS[name](PAIRS)
    assert same(saved(tmp_path, content)) >= 1


@pytest.mark.parametrize("file", CASES, ids=lambda file: file.name)
def test_every_case_reads_the_same_in_parts(same, file):
    assert same(file) >= 1


COMMON = {
    "lists": jsonl,
    "messages": lambda ds: jsonl(row | {"score": i, "redacted": i % 3 == 0} for i, row in enumerate(messages(ds))),
    "sharegpt": lambda ds: jsonl({"conversations": spoken(turns, "from", "value", ("human", "gpt"))} for turns in ds),
    "pairs": lambda ds: jsonl(row | {"source": "web"} for row in exchanges(ds, "context", "response")),
    "hh-rlhf": lambda ds: jsonl({"chosen": f"\n\nHuman: {a}\n\nAssistant: {b}", "rejected": "No."} for a, b, *_ in ds),
    "parquet": lambda ds: parquet(messages(ds)),
    "eou": PLAIN["eou"],
    "tabs": PLAIN["tabs"],
}


@pytest.mark.parametrize("name", COMMON)
def test_common_corpora_are_shared_among_all_parts(tmp_path, same, name):
    assert same(saved(tmp_path, COMMON[name](chats(60)))) == 4


def test_one_large_row_group_is_shared_too(tmp_path, same):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(messages(chats(300))), file := tmp_path / "all.parquet")
    assert same(file) == 4


@pytest.mark.parametrize("seed", range(30))
def test_cuts_fall_anywhere_among_line_ends_marks_quotes_and_bad_records(tmp_path, same, monkeypatch, seed):
    monkeypatch.setattr(pieces, "_SEARCHED_BYTES", 7)
    rng, format = random.Random(seed), ("jsonl", "tabs", "eou")[seed % 3]
    lines = (PLAIN | {"jsonl": jsonl})[format](chats(40)).encode().splitlines()
    odd = [b"", b"\xef\xbb\xbf", b"[1, 2", b'["Alone."]', b'["", "a", "b"]', b"caf\xe9\tau lait\xe8", b"a\0b"]
    odd += [b'Why?\t"Because', b'"Well', b'it ends."\tI see.', b'so."', b'a ""b"" c', b'He said "no"\tOh.'] * 2
    for _ in range(14):
        lines.insert(rng.randrange(5, len(lines) + 1), rng.choice(odd))
    file = saved(tmp_path, b"".join(line + rng.choice([b"\n", b"\r\n", b"\r"]) for line in lines))
    assert same(file, parts=rng.randrange(3, 20), format=format, skip_bad_records=True) > 1


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_bad_record_in_a_later_part_is_named_by_its_line_in_the_file(tmp_path, end):
    parts = plan(file := saved(tmp_path, jsonl(chats(300)).replace("\n", end)))
    file.write_bytes(file.read_bytes().replace(b'["Is shop 280', b'{"Is shop 280'))
    with pytest.raises(UserError, match=r"dialogues\.txt, line 281: "):
        list(read_part(parts[-1]))


def test_skipped_records_are_named_by_their_rows_and_no_more_often_than_in_one_part(tmp_path, same, caplog):
    records = [{"turns": turns if i % 25 < 24 else None} for i, turns in enumerate(chats(300))]
    assert same(saved(tmp_path, parquet(records)), skip_bad_records=True) == 4
    assert [message.split(", ")[1].split(":")[0] for message in caplog.messages] == [
        f"row {25 * i}" for i in range(1, 9)
    ]


def test_the_head_of_the_file_says_for_all_parts_whether_system_speaks(tmp_path, same):
    answering = [spoken(turns, roles=("user", "system")) for turns in chats(200)]
    opening = [spoken(turns[:2], roles=("system", "user")) for turns in chats(200, 200)]
    assert same(saved(tmp_path, jsonl(answering + opening))) == 4


def test_what_is_said_of_a_file_is_said_once(tmp_path, same, caplog):
    assert same(saved(tmp_path, jsonl(chats(20))), join_turns=True) == 4
    assert len(caplog.messages) == 1


def test_a_head_that_takes_long_to_find_is_not_looked_for_by_every_part(tmp_path, same, monkeypatch):
    monkeypatch.setattr(pieces, "_MOST_RECORDS_IN_HEAD", 20)
    file = saved(tmp_path, jsonl(row | {"n": i % 4} for i, row in enumerate(messages(chats(40)))))
    assert same(file, where="n == `0`") == 1


@pytest.mark.parametrize(("settings", "parts"), [({"split_column": "split"}, 1), ({"split_column": "none"}, 4)])
def test_a_key_may_come_after_the_sample(tmp_path, same, settings, parts):
    records = messages(chats(300))
    records[290]["split"] = "test"
    assert same(file := saved(tmp_path, jsonl(records)), **settings) == parts
    assert "line 291: it has a split" in same(file)


def test_id_lists_are_checked_against_all_parts(tmp_path, same, caplog):
    file, ids = saved(tmp_path, jsonl(messages(chats(40)))), saved(tmp_path, "d1\nd38\nd99\n", "ids.txt")
    assert same(file, test_ids=str(ids)) == 4
    assert caplog.messages == [f"no dialogue has 1 of the ids in {ids}, such as D99"]
    assert "no dialogue has one of" in same(file, test_ids=str(saved(tmp_path, "d99\n", "ids.txt")))


def test_a_file_is_judged_by_all_of_its_pieces(tmp_path, same):
    lone = jsonl(messages(turns[:1] for turns in chats(30)))
    assert same(saved(tmp_path, lone + jsonl(messages(chats(2))))) == 1
    saved(tmp_path / "both", jsonl(chats(5)), "a.jsonl")
    file = saved(tmp_path / "both", lone, "b.jsonl")
    assert same(file.parent) >= 1
    assert "has no dialogue of two turns" in same(file.with_name("a.jsonl"), file)


def test_a_folder_of_all_sorts_reads_the_same(tmp_path, same, caplog):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as members:
        members.writestr("test.jsonl", jsonl(chats(60, 100)))
    files = {f"small-{i:02}.jsonl": jsonl(chats(2, 2 * i)) for i in range(30)} | {
        "README.md": "# Shops\n\nAll about them,\nand more.\n" * 40,
        "test.zip": archive.getvalue(),
        "train.jsonl": jsonl(messages(chats(60, 200))),
        "rows.csv": with_header(rows(chats(60, 300))),
        "wide.jsonl.gz": gzip.compress(jsonl(chats(400, 400)).encode()),
        os.fsdecode(b"caf\xe9.jsonl"): jsonl(chats(2, 900)),
    }
    for name, content in files.items():
        saved(tmp_path, content, name)
    assert same(tmp_path, parts=25) > 10
    assert len(caplog.messages) == 2
    names = [[Path(piece.location.url).name for piece in part.pieces] for part in plan(tmp_path, parts=25)]
    assert [names.count([name]) for name in ("test.zip", "rows.csv", "wide.jsonl.gz")] == [1, 1, 1]
    assert max(map(len, names)) > 5


def test_a_source_without_dialogues_is_refused(tmp_path, same):
    file, other = saved(tmp_path, jsonl(chats(20))), saved(tmp_path / "other", "1\n2\n", "labels.txt")
    assert "other holds no file of dialogues" in same(file, other.parent)
    assert "no reply is by --reply_role nobody" in same(file, reply_role="nobody")


def test_a_file_that_planning_took_for_another_kind_is_read_by_its_first_part(tmp_path, same):
    saved(tmp_path, jsonl(chats(200)), "1.txt")
    saved(tmp_path, PLAIN["blocks"](chats(150, 200)), "2.txt")
    assert same(tmp_path, parts=8) < len(plan(tmp_path, parts=8))


@pytest.mark.parametrize(
    ("contents", "settings"),
    [
        ([jsonl(windows())], {}),
        ([jsonl([each]) for each in windows()], {}),
        ([jsonl({"id": i, "parent_id": i - 1 or None, "text": f"Post {i}."} for i in range(1, 20))], {}),
        ([jsonl(row | {"label": i % 2} for i, row in enumerate(exchanges(chats(20))))], {}),
        ([jsonl(chats(20)).encode("utf-16")], {"encoding": "utf-16"}),
    ],
    ids=["windows", "windows in many files", "posts", "a label", "utf-16"],
)
def test_what_hangs_together_is_planned_as_one_part(tmp_path, same, contents, settings):
    for number, content in enumerate(contents):
        saved(tmp_path, content, f"{number}.jsonl")
    assert len(plan(tmp_path, **settings)) == same(tmp_path, **settings) == 1


@pytest.mark.parametrize("parts", [3, 20])
def test_windows_that_planning_did_not_see_are_never_read_as_dialogues(tmp_path, same, monkeypatch, parts):
    monkeypatch.setattr("dbert.corpus.read._DIALOGUES_TO_FIND_WINDOWS_IN", 20)
    saved(tmp_path, jsonl(chats(40)), "1.jsonl")
    saved(tmp_path, jsonl(windows()), "2.jsonl")
    with pytest.raises(Inseparable, match=r"2\.jsonl has overlapping windows"):
        read_apart(plan(tmp_path, parts=parts))
    assert same(tmp_path, parts=[whole([Location(str(tmp_path))], ReadSettings())]) == 1


def test_negatives_that_lie_in_other_parts_than_their_contexts_are_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr("dbert.corpus.schema.negatives._CONTEXTS_SAMPLED", 50)
    right = [row | {"ok": i % 2 == 0} for i, row in enumerate(exchanges(chats(250)))]
    wrong = [row | {"response": f"Go away, {i}.", "ok": not row["ok"]} for i, row in enumerate(right)]
    file = saved(tmp_path, jsonl(right + wrong))
    with pytest.raises(Inseparable, match="has a ok that may mark wrong replies"):
        read_apart(plan(file, parts=2))
    with pytest.raises(UserError, match="its ok may mark wrong replies"):
        read_whole([Location(str(file))], ReadSettings())


@pytest.mark.parametrize("name", ["messages", "parquet"])
def test_a_file_in_a_store_is_cut_too(bucket, same, name):
    content = COMMON[name](chats(60))
    (file := Location(f"{bucket}/corpus/all")).publish(content.encode() if isinstance(content, str) else content)
    parts = plan_parts([Location(f"{bucket}/corpus")], ReadSettings(), file.size() // 3 + 1)
    assert same(f"{bucket}/corpus", parts=parts) == 3


def test_a_pipe_is_one_part_and_planning_takes_nothing_from_it():
    reading, writing = os.pipe()
    os.write(writing, jsonl(DIALOGUES).encode())
    os.close(writing)
    sources = [Location(f"/dev/fd/{reading}")]
    assert stamp(sources, ReadSettings()) is None
    [dialogues], _ = read_apart(plan_parts(sources, ReadSettings(), 1))
    os.close(reading)
    assert [dialogue.turns for dialogue in dialogues] == DIALOGUES


def test_the_stamp_changes_with_every_input_and_with_nothing_else(folder, tmp_path):
    ids = saved(tmp_path, "d1", "ids.txt")
    settings, seconds = {"test_ids": str(ids)}, count(1)
    changes = [
        lambda: (folder / "a.jsonl").publish(b"one"),
        lambda: (folder / "a.jsonl").publish(b"two"),
        lambda: (folder / "b.jsonl").publish(b""),
        lambda: ids.write_text("d12"),
        lambda: settings.update(join_turns=True),
    ]
    stamps = set()
    for change in changes:
        change()
        if (file := Path(folder.url, "a.jsonl")).exists() and len(stamps) < 2:  # a disk's clock may be coarse
            os.utime(file, (0, next(seconds)))
        stamps |= {stamp([folder], ReadSettings(**settings)) for _ in range(2)}
    assert len(stamps - {None}) == len(changes)


def test_workers_import_nothing_slow():
    code = "import sys, dbert.corpus.parts; assert not {'torch', 'transformers'} & set(sys.modules)"
    finish([sys.executable, "-c", code])
