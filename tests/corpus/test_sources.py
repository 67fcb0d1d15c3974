"""Folders, globs, compression, archives and URLs."""

import bz2
import gzip
import io
import lzma
import os
import random
import tarfile
import threading
import zipfile
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pyarrow
import pytest
import pyzstd

from dbert.errors import UserError
from dbert.storage import Location
from tests.corpus.layouts import DIALOGUES, LAYOUTS, corpus_of, read, saved, turns_in
from tests.harness import prepared


def long_zstd(content):
    """Reddit's dumps are compressed so."""
    compressor = pyzstd.ZstdCompressor({pyzstd.CParameter.windowLog: 31})
    return compressor.compress(content, compressor.FLUSH_BLOCK) + compressor.flush()


COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst with a window of 2 GiB": long_zstd,
    "zst": lambda content: pyarrow.compress(content, "zstd", asbytes=True),
}
FILES = {
    ".hidden.txt": LAYOUTS["eou"](DIALOGUES).encode(),
    "README.txt": b"A corpus.\nBy us.\n\nCite it.\nThanks.\n",
    "a/acts.txt": b"1 2 3\n2 2\n",
    "a/one.txt.gz": gzip.compress(LAYOUTS["eou"](DIALOGUES[:2]).encode()),
    "b [1]/two.parquet": LAYOUTS["parquet of rows"](DIALOGUES[2:]),
    "paper.pdf": b"%PDF\0",
}


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


def tarred(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as archive:
        for name, member in files.items():
            header = tarfile.TarInfo(f"./{name}")
            header.size = len(member)
            archive.addfile(header, io.BytesIO(member))
    return content.getvalue()


ARCHIVES = {
    "zip": zipped,
    "tar": tarred,
    "tar.gz": lambda files: gzip.compress(tarred(files)),
    "zip in zip": lambda files: zipped({"all/inner.zip": zipped(files), "__MACOSX/all/._inner.zip": b"\0"}),
    "zip in tar": lambda files: tarred({"inner.zip": zipped(files)}),
}


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compression_goes_by_content_and_damage_is_named(tmp_path, suffix):
    sound = COMPRESSORS[suffix](LAYOUTS["blocks"](DIALOGUES).encode("gb18030"))
    assert read(tmp_path, sound, "unnamed", encoding="gb18030") == DIALOGUES
    with pytest.raises(UserError, match=r"cannot read .*a\.txt.*whole"):
        read(tmp_path, sound[:-12], "a.txt", encoding="gb18030")


@pytest.mark.parametrize("kind", ARCHIVES)
def test_an_archive_gives_its_dialogues_and_names_what_it_passes_over(tmp_path, kind, caplog):
    corpus = corpus_of(saved(tmp_path, ARCHIVES[kind](FILES), "all"))
    assert turns_in(corpus) == DIALOGUES
    assert corpus.statistics.dropped == {"files without dialogues": 3}
    assert all(name in caplog.text for name in ("README.txt", "a/acts.txt", "paper.pdf"))
    assert turns_in(corpus_of(tmp_path / "all", files="a", format="eou")) == DIALOGUES[:2]
    assert turns_in(corpus_of(tmp_path / "all", files="*.parquet")) == DIALOGUES[2:]


def test_folders_globs_and_archives_are_read_from_any_url(folder):
    for name, content in FILES.items():
        (folder / "files" / name).publish(content)
    (folder / "all.zip").publish(ARCHIVES["zip in zip"](FILES))
    (folder / "flat.zip").publish(zipped(FILES))
    for source in ("files", "files/", "files/*", "f*s/**/[ot]*", "all.zip", "a*.zip"):
        assert turns_in(corpus_of(folder / source)) == DIALOGUES, source
    assert turns_in(corpus_of(folder / "files/*/*.gz", folder / "files/b [1]/two.parquet")) == DIALOGUES
    for inner in ("a/one.txt.gz", "a", "a/*.gz"):
        assert turns_in(corpus_of(f"zip://{inner}::{folder}/flat.zip")) == DIALOGUES[:2]
    for source in ("nothing", "files/*.csv", "nothing/*"):
        with pytest.raises(UserError, match="does not exist"):
            turns_in(corpus_of(folder / source))


@pytest.mark.parametrize("kind", ["zip", "tar", "tar.gz"])
def test_a_cut_archive_is_never_read_in_part(tmp_path, kind):
    members = {f"{number}.txt": LAYOUTS["eou"](DIALOGUES).encode() for number in range(3)}
    sound = ARCHIVES[kind](members)
    for size in (600, 1024, 1100, 2048) if kind == "tar" else (len(sound) // 2, len(sound) - 4):
        with pytest.raises(UserError, match="cannot read"):
            read(tmp_path, sound[:size])


def test_a_bad_file_in_an_archive_stops_the_job_with_its_path(tmp_path):
    with pytest.raises(UserError, match=r"all\.zip/z/bad\.jsonl, line 3"):
        read(tmp_path, zipped(FILES | {"z/bad.jsonl": b'["a", "b"]\n["a", "b"]\n["a'}), "all.zip")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.xlsx", zipped({"xl/workbook.xml": b""}), "as a workbook"),
        ("a.zip", zipped({"a.pdf": b""}), "holds no file of dialogues"),
        ("a.7z", b"7z\xbc\xaf\x27\x1c", "unpack it"),
    ],
    ids=["spreadsheet", "no dialogues", "7z"],
)
def test_other_containers_are_refused(tmp_path, name, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content, name)


def test_archives_nest_only_so_deep(tmp_path):
    content = LAYOUTS["eou"](DIALOGUES).encode()
    for _ in range(9):
        content = zipped({"inner.zip": content})
    with pytest.raises(UserError, match="inside more than 8 archives"):
        read(tmp_path, content)


def test_files_named_for_different_splits_give_a_warning(tmp_path, caplog):
    for name in ("train.txt", "test.txt"):
        saved(tmp_path, LAYOUTS["eou"](DIALOGUES), name)
    assert {dialogue.split for dialogue in corpus_of(tmp_path).dialogues()} == {None}
    assert "went into one split" in caplog.text


def test_a_file_is_read_once_however_many_links_lead_to_it(tmp_path):
    saved(tmp_path, LAYOUTS["eou"](DIALOGUES), "v2/changes_2024.txt")
    (tmp_path / "latest").symlink_to("v2")
    (tmp_path / "v2/up").symlink_to("..")
    assert turns_in(corpus_of(tmp_path)) == turns_in(corpus_of(tmp_path / "**/*.txt")) == DIALOGUES


def test_a_data_set_among_its_sources_is_not_read(tmp_path, tokenizer):
    saved(tmp_path, LAYOUTS["jsonl of lists"](DIALOGUES), "a.jsonl")
    prepared(DIALOGUES, Location(f"{tmp_path}/data"), tokenizer, holdout=1)
    assert turns_in(corpus_of(tmp_path)) == turns_in(corpus_of(tmp_path / "**/*.jsonl")) == DIALOGUES


def test_a_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[zipped(FILES)], daemon=True).start()
    assert turns_in(corpus_of(pipe)) == DIALOGUES


def test_a_web_server_need_not_serve_ranges_and_a_cut_answer_is_no_end_of_file():
    body, lost = zipped(FILES | {"z.pdf": random.Random(0).randbytes(6 * 2**20)}), b""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", len(body) + len(lost))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            with suppress(OSError):
                self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/all"
        assert turns_in(corpus_of(url)) == DIALOGUES
        body, lost = b"a\tb\n" + (b" " * 1023 + b"\n") * 6 * 2**10, b"more"
        with pytest.raises(UserError, match="cannot read"):
            turns_in(corpus_of(url))
        server.shutdown()
