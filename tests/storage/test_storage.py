import os
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partialmethod
from http.server import BaseHTTPRequestHandler, HTTPServer

import fsspec
import pytest
import s3fs

from dbert.checkpoint.catalog import Catalog
from dbert.errors import Outage, UserError
from dbert.storage import Location
from dbert.storage.exclusive import create_exclusively
from tests.harness import wait_for


def test_files_are_published_listed_read_by_range_and_deleted(folder):
    assert folder.children() == []
    for name in ("r1/f", "r[1]/f", "r[1]/g"):
        (folder / name).publish(b"0123456789")
    assert folder.children() == ["r1", "r[1]"]
    assert [(folder / "r[1]/f").read(start, start + 3) for start in (2, 8, 10)] == [b"234", b"89", b""]
    (folder / "r[1]/f").delete()  # a name, not a pattern
    assert ((folder / "r1").children(), (folder / "r[1]").children()) == (["f"], ["g"])
    with pytest.raises(FileNotFoundError):
        (folder / "r[1]/f").read()


def test_only_the_first_claim_wins(folder):
    assert [create_exclusively(folder / "claim", content) for content in (b"first", b"second")] == [True, False]
    assert (folder / "claim").read() == b"first"


def test_a_listing_shows_what_another_client_wrote(bucket):
    (Location(bucket) / "a").publish(b"a")
    assert Location(bucket).children() == ["a"]
    s3fs.S3FileSystem(skip_instance_cache=True).pipe_file(f"{bucket}/b", b"b")
    assert Location(bucket).children() == ["a", "b"]


def test_a_read_does_not_wait_for_an_upload(bucket, proxy, monkeypatch):
    part_bytes, held, release = 5 * 2**20, [], threading.Event()  # the least that S3 takes

    def hold_parts(method, path):
        if "partNumber" in path:
            held.append(path)
            release.wait()

    proxy.choose = hold_parts
    monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.env["AWS_ENDPOINT_URL"])
    monkeypatch.setattr(s3fs.S3FileSystem, "read_timeout", 600)  # a part that timed out would free its connection
    monkeypatch.setattr(s3fs.S3FileSystem, "_cache", {})  # one new client for both files, as in a run
    in_small_parts = partialmethod(s3fs.S3FileSystem._pipe_file, chunksize=part_bytes)
    monkeypatch.setattr(s3fs.S3FileSystem, "_pipe_file", in_small_parts)
    shard, checkpoint = Location(bucket) / "shard", Location(bucket) / "checkpoint"
    shard.publish(b"tokens")
    parts = checkpoint._fs.max_concurrency

    with ThreadPoolExecutor(2) as pool:
        upload = pool.submit(checkpoint.publish, bytes(parts * part_bytes))
        try:
            wait_for(lambda: len(held) == parts, 30)
            assert pool.submit(shard.read, 0, 3).result(timeout=30) == b"tok"
        finally:
            release.set()
        upload.result()
    assert checkpoint.size() == parts * part_bytes


@pytest.mark.parametrize(
    ("options", "connections"),
    [
        ({"config_kwargs": {"read_timeout": 77}}, 42),
        ({"config_kwargs": {"read_timeout": 77}, "max_concurrency": 50}, 82),
        ({"config_kwargs": {"read_timeout": 77, "max_pool_connections": 20}}, 20),
    ],
)
def test_a_users_own_s3_options_are_kept(monkeypatch, options, connections):
    monkeypatch.setitem(fsspec.config.conf, "s3", options)  # where FSSPEC_S3 and the config files end up
    config = Location("s3://bucket/file")._fs.s3.meta.config
    assert (config.read_timeout, config.max_pool_connections) == (77, connections)


def test_a_failed_write_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    file = Location(str(tmp_path / "file"))
    file.publish(b"old")
    monkeypatch.setenv("DBERT_RETRY_SECONDS", "0")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(UserError, match="No space left"):
        file.publish(b"new")
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {"file": b"old"}


def test_a_local_log_grows_under_a_reader_that_keeps_it_open(tmp_path):
    log = Location(str(tmp_path / "log"))
    log.grow(b"one")
    with (tmp_path / "log").open("rb", buffering=0) as reader:
        assert reader.read() == b"one"
        log.grow(b"one two")
        assert reader.read() == b" two"


@pytest.fixture
def scripted_s3(monkeypatch):
    """An S3 endpoint that answers with the given statuses in turn, and then keeps to the last."""
    statuses = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status = statuses.pop(0) if len(statuses) > 1 else statuses[0]
            code = {403: "AccessDenied", 503: "ServiceUnavailable"}.get(status)
            body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode() if code else b"ok"
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
        monkeypatch.setattr(s3fs.S3FileSystem, "cachable", False)
        monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
        yield statuses
        server.shutdown()


def test_an_outage_is_waited_out(scripted_s3, caplog):
    scripted_s3 += [503, 200, 403, 200]
    bucket = Location("s3://bucket")
    assert [(bucket / "file").read(end=2) for _ in range(2)] == [b"ok", b"ok"]
    assert caplog.text.count("trying again") == 2


def test_a_refusal_at_first_contact_is_not_waited_for(scripted_s3):
    scripted_s3 += [403, 200]
    with pytest.raises(UserError, match="cannot read s3://bucket/file: AccessDenied"):
        Location("s3://bucket/file").read(end=2)


def test_a_refusal_is_waited_for_once_the_keys_are_known_to_be_right(scripted_s3):
    scripted_s3 += [403, 200]
    (bucket := Location("s3://bucket")).retry.trust_all()
    assert (bucket / "file").read(end=2) == b"ok"


@pytest.fixture
def scripted_http(monkeypatch):
    """A URL of a gzipped file. Its server answers with the given statuses in turn, and then keeps to the last."""
    statuses, body = [], b"text"

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(statuses.pop(0) if len(statuses) > 1 else statuses[0])
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield Location(f"http://127.0.0.1:{server.server_port}/a.txt?token=secret"), statuses
        server.shutdown()


def test_a_stream_outlives_an_error_after_it_was_opened(scripted_http, caplog):
    file, statuses = scripted_http
    statuses += [200, 503, 200]
    with file.stream() as stream:
        assert stream.read() == b"text"
    assert "503" in caplog.text
    assert "secret" not in caplog.text


@pytest.mark.parametrize(("status", "kind"), [(404, FileNotFoundError), (403, UserError), (503, Outage)])
def test_only_a_404_means_that_an_http_file_is_absent(scripted_http, monkeypatch, status, kind):
    monkeypatch.setenv("DBERT_RETRY_SECONDS", "0")
    file, statuses = scripted_http
    statuses.append(status)
    with pytest.raises(kind) as raised:
        file.stream()
    assert raised.type is kind


def test_a_probe_and_a_deleted_folder_leave_nothing(folder):
    (folder / "kept").publish(b"")
    (folder / "old/file").publish(b"")
    folder.probe()
    (folder / "old").delete_folder()
    assert folder.children() == ["kept"]


@pytest.mark.parametrize("status", [403, 503])
def test_an_outage_never_looks_like_no_checkpoint_yet(scripted_s3, monkeypatch, status):
    monkeypatch.setenv("DBERT_RETRY_SECONDS", "0.2")
    scripted_s3.append(status)
    with pytest.raises(UserError, match="cannot list s3://bucket/run/checkpoints"):
        Catalog.read(Location("s3://bucket/run"))
