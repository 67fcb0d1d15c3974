"""Read in parts, a corpus gives the dialogues, statistics, warnings and errors that it gives as a whole."""

import gzip
import io
import logging
import os
import random
import sys
import zipfile
from itertools import count
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
import pyzstd

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError
from dbert.prepare.reading import Sources, list_inputs, read
from dbert.prepare.report import Report
from dbert.prepare.serialized import dialogues_in
from dbert.prepare.settings import PrepareSettings
from dbert.prepare.tasks import Tasks
from dbert.storage import Location
from tests.corpus.layouts import (
    DIALOGUES,
    LAYOUTS,
    OF_PAIRS,
    PAIRS,
    PLAIN,
    corpus_of,
    exchanges,
    first_offer,
    jsonl,
    parquet,
    rows,
    saved,
    spoken,
    with_header,
)
from tests.harness import ROOT, finish

CASES = sorted(file for file in (ROOT / "tests/corpus/cases").iterdir() if ".expected." not in file.name)


def chats(number, start=0):
    return [
        [f"Is shop {i} open?", f"Until {i} o'clock.", f"谢谢 {i}"][: 2 + i % 2] for i in range(start, start + number)
    ]


def messages(dialogues):
    return [{"id": f"d{i}", "messages": spoken(turns)} for i, turns in enumerate(dialogues)]


@pytest.fixture
def in_tasks(tmp_path_factory, monkeypatch):
    """Gives the dialogues, the statistics, and the number of tasks that had dialogues."""
    monkeypatch.setattr("os.fsync", lambda _: None)

    def run(sources, task_bytes, **settings):
        tasks, report = Tasks(tmp_path_factory.mktemp("tasks"), None, task_bytes), Report()
        source = Sources([Location(str(source)) for source in sources], ReadSettings(**settings))
        blocks = read(source, PrepareSettings(task_megabytes=task_bytes / 2**20), tasks, report)
        assert not list(tasks.folder.rglob("*.zst"))
        dialogues = [
            (each.turns, tuple(each.context_only)) for rows in blocks.rows for each in dialogues_in(rows.read())
        ]
        return dialogues, report.statistics, len({rows.file.parent for rows in blocks.rows})

    return run


@pytest.fixture
def same(caplog, in_tasks):
    """Checks the promise. Gives the number of tasks that had dialogues, or else the error."""

    def in_one_process(sources, _, **settings):
        corpus = corpus_of(*sources, **settings)
        return [(each.texts, each.context_only) for each in corpus.dialogues()], corpus.statistics, 1

    def outcome(run, *arguments, **settings):
        caplog.clear()
        try:
            dialogues, statistics, tasks = run(*arguments, **settings)
        except UserError as error:
            return str(error), str(error)
        warnings = sorted(record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)
        return (dialogues, list(statistics.layouts.items()), +statistics.dropped, warnings), tasks

    def check(*sources, parts=4, size=None, **settings):
        size = size or sum(
            file.stat().st_size for each in sources for file in [each, *each.rglob("*")] if file.is_file()
        )
        expected, _ = outcome(in_one_process, sources, None, **settings)
        found, summary = outcome(in_tasks, sources, -(-size // parts), **settings)
        assert found == expected
        return summary

    return check


@pytest.mark.parametrize("name", [*LAYOUTS, *OF_PAIRS])
def test_every_layout_reads_the_same_in_parts(tmp_path, same, name):
    content = LAYOUTS[name](DIALOGUES) if name in LAYOUTS else OF_PAIRS[name](PAIRS)
    file = saved(tmp_path, content)
    assert same(file, **first_offer(file)) >= 1


@pytest.mark.parametrize("file", CASES, ids=lambda file: file.name)
def test_every_case_reads_the_same_in_parts(same, file):
    assert same(file, **first_offer(file)) >= 1


COMMON = {
    "lists": jsonl,
    "messages": lambda ds: jsonl(row | {"score": i, "redacted": i % 3 == 0} for i, row in enumerate(messages(ds))),
    "sharegpt": lambda ds: jsonl({"conversations": spoken(turns, "from", "value", ("human", "gpt"))} for turns in ds),
    "pairs": lambda ds: jsonl(row | {"source": "web"} for row in exchanges(ds, "context", "response")),
    "hh-rlhf": lambda ds: jsonl({"chosen": f"\n\nHuman: {a}\n\nAssistant: {b}", "rejected": "No."} for a, b, *_ in ds),
    "parquet": lambda ds: parquet(messages(ds)),
    **PLAIN,
}


@pytest.mark.parametrize("name", COMMON)
def test_common_corpora_are_shared_among_all_parts(tmp_path, same, name):
    assert same(saved(tmp_path, COMMON[name](chats(60)))) == 4


def zipped(content):
    with zipfile.ZipFile(archive := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as members:
        members.writestr("corpus/train.txt", content)
    return archive.getvalue()


@pytest.mark.parametrize("wrap", [zipped, gzip.compress, pyzstd.compress])
@pytest.mark.parametrize("name", ["blocks", "lists", "parquet"])
def test_a_compressed_file_is_parsed_by_all_parts(tmp_path, same, name, wrap):
    content = saved(tmp_path, COMMON[name](chats(60))).read_bytes()
    assert same(saved(tmp_path, wrap(content)), size=len(content)) == 4


def test_parquet_that_serves_no_ranges_is_copied_whole(tmp_path, same):
    content = parquet(messages([[os.urandom(600).hex(" "), "Is that all?"] for _ in range(400)]))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a.parquet", content)
    assert same(f"zip://a.parquet::{tmp_path}/all.zip", size=len(content)) == 4


def test_blocks_are_cut_at_lines_of_any_space(tmp_path, same):
    assert same(saved(tmp_path, PLAIN["blocks"](chats(60)).replace("\n\n", "\n\u3000\n"))) == 4


def comments(threads, has_threads=True):
    rows = [
        {"id": f"c{n}x{k}", "parent_id": f"t1_c{n}x{k // 2}" if k else f"t3_p{n}", "body": f"Comment {k} of {n}."}
        | ({"link_id": f"t3_p{n}"} if has_threads else {})
        for n in range(threads)
        for k in range(6)
    ]
    return random.Random(0).sample(rows, len(rows))


@pytest.mark.parametrize("has_threads", [True, False])
def test_compressed_trees_are_parsed_and_joined_by_many_tasks(tmp_path, in_tasks, monkeypatch, has_threads):
    monkeypatch.setattr("dbert.prepare.posts._POSTS_IN_BUCKET", 70)
    posts = saved(tmp_path, jsonl({"id": f"p{n}", "title": f"Post {n}?", "selftext": ""} for n in range(40)), "RS")
    replies = saved(tmp_path, pyzstd.compress(jsonl(comments(40, has_threads)).encode()), "RC.zst")
    expected = sorted((each.texts, each.context_only) for each in corpus_of(posts, replies).dialogues())
    (small, _, tasks), (large, _, _) = (in_tasks([posts, replies], size) for size in (3000, 2**20))
    assert (small, sorted(small), len(small), tasks) == (large, expected, 120, 4 if has_threads else 1)


def test_a_bad_post_in_a_later_part_is_named_by_its_line(tmp_path, same):
    rows = comments(40)
    assert "line 241: another post has the id" in same(saved(tmp_path, jsonl([*rows, rows[0] | {"body": "Other."}])))


def test_an_endless_line_in_a_compressed_file_is_refused_before_its_end(tmp_path, in_tasks):
    content = gzip.compress(jsonl(chats(20_000)).encode() + b"a" * 5 * MAX_RECORD_CHARACTERS, 1)
    with pytest.raises(UserError, match="line 20001: it is longer than the limit"):
        in_tasks([saved(tmp_path, content[:-100])], 2**20)


def test_one_large_row_group_is_shared_too(tmp_path, same):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(messages(chats(300))), file := tmp_path / "all.parquet")
    assert same(file) == 4


@pytest.mark.parametrize("seed", range(40))
def test_cuts_fall_anywhere_among_line_ends_marks_quotes_and_bad_records(tmp_path, same, seed):
    rng, format = random.Random(seed), ("jsonl", "tabs", "eou", "blocks")[seed % 4]
    lines = (PLAIN | {"jsonl": jsonl})[format](chats(40)).encode().splitlines()
    odd = [b"", b"\xef\xbb\xbf", b"[1, 2", b'["Alone."]', b'["", "a", "b"]', b"caf\xe9\tau lait\xe8", b"a\0b"]
    odd += [b'Why?\t"Because', b'"Well', b'it ends."\tI see.', b'so."', b'a ""b"" c', b'He said "no"\tOh.'] * 2
    for _ in range(14):
        lines.insert(rng.randrange(5, len(lines) + 1), rng.choice(odd))
    file = saved(tmp_path, b"".join(line + rng.choice([b"\n", b"\r\n", b"\r"]) for line in lines))
    assert same(file, parts=rng.randrange(3, 20), format=format, skip_bad_records=True) > 1


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_bad_record_in_a_later_part_is_named_by_its_line_in_the_file(tmp_path, same, end):
    content = jsonl(chats(300)).replace("\n", end).replace('["Is shop 280', '{"Is shop 280')
    assert "dialogues.txt, line 281: " in same(saved(tmp_path, content))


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


@pytest.mark.parametrize(("settings", "parts"), [({"split_column": "split"}, 4), ({"split_column": "none"}, 4)])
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


def test_a_source_without_dialogues_is_refused(tmp_path, same):
    file, other = saved(tmp_path, jsonl(chats(20))), saved(tmp_path / "other", "1\n2\n", "labels.txt")
    assert "other holds no file of dialogues" in same(file, other.parent)
    assert "no reply is by --reply_role nobody" in same(file, reply_role="nobody")


@pytest.mark.parametrize(("encoding", "parts"), [("gb18030", 4), ("utf-16", 1)])
def test_a_file_is_cut_if_its_encoding_shows_where_lines_end(tmp_path, same, encoding, parts):
    assert same(saved(tmp_path, PLAIN["blocks"](chats(60)).encode(encoding)), encoding=encoding) == parts


@pytest.mark.parametrize("name", ["messages", "parquet"])
def test_a_file_in_a_store_is_cut_too(bucket, same, name):
    content = COMMON[name](chats(60))
    (file := Location(f"{bucket}/corpus/all")).publish(content.encode() if isinstance(content, str) else content)
    assert same(f"{bucket}/corpus", parts=3, size=file.size()) == 3


def stamp(sources, settings):
    return Sources(sources, settings).version(list_inputs(sources))


def test_a_pipe_is_read_once_and_parsed_by_several_tasks(in_tasks):
    reading, writing = os.pipe()
    os.write(writing, jsonl(chats(20)).encode())
    os.close(writing)
    sources = [Location(f"/dev/fd/{reading}")]
    assert stamp(sources, ReadSettings()) is None
    dialogues, _, tasks = in_tasks(sources, 300)
    os.close(reading)
    assert ([turns for turns, _ in dialogues], tasks > 1) == (chats(20), True)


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
    code = "import sys, dbert.prepare.reading; assert not {'torch', 'transformers'} & set(sys.modules)"
    finish([sys.executable, "-c", code])
