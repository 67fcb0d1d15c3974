import io
import itertools
import os
import resource
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from dbert.corpus.formats import bounded
from dbert.errors import UserError


def run(decode, content=b""):
    return bounded.bounded(decode, io.BytesIO(content), "chats as tea", "brew it again")


def lines(stream, spend):
    return iter(stream)


def own_id(stream, spend):
    return itertools.repeat(os.getpid())


def hoard(stream, spend):
    yield len(bytes(2**31))


def flood(stream, spend):
    return itertools.repeat(["a" * 2**20] * 10)


def overspend(stream, spend):
    spend(2**29)
    yield "done"


def spin(stream, spend):
    yield sum(itertools.repeat(0))


def crash(stream, spend):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.abort()


def stumble(stream, spend):
    yield "first"
    raise KeyError("second")


@pytest.mark.parametrize(
    ("decode", "cause"),
    [
        (hoard, "1,024 MiB of memory"),
        (flood, "expands past the limit of 256 MiB"),
        (overspend, "expands past the limit of 256 MiB"),
        (crash, "time or memory"),
    ],
)
def test_a_runaway_decoder_ends_in_one_line_and_the_next_file_is_read(decode, cause):
    with pytest.raises(UserError, match=rf"^cannot read chats as tea: .*{cause}.*; brew it again$"):
        sum(1 for _ in run(decode))
    assert list(run(lines, b"a\nb")) == [b"a\n", b"b"]


def test_a_decoder_that_gives_nothing_is_stopped(monkeypatch):
    monkeypatch.setattr(bounded, "_SECONDS", (0.1, 0))
    with pytest.raises(UserError, match="too much time"):
        list(run(spin))


def test_a_larger_file_may_expand_further():
    assert list(run(overspend, bytes(2**19))) == ["done"]


def test_what_precedes_damage_is_read():
    items = run(stumble)
    assert next(items) == "first"
    with pytest.raises(UserError, match="second"):
        next(items)


def test_an_abandoned_reading_leaves_its_child_to_the_next():
    assert len({next(run(own_id)) for _ in range(5)} - {os.getpid()}) == 1


def test_a_failing_stream_keeps_its_own_error_and_leaves_no_child():
    class Failing(io.BytesIO):
        def read(self, size):
            raise ConnectionError("storage is down")

    child = next(run(own_id))
    with pytest.raises(ConnectionError, match="storage is down"):
        list(bounded.bounded(lines, Failing(b"a"), "chats", ""))
    assert not psutil.pid_exists(child)


def test_files_can_be_read_at_once():
    contents = [(letter * 999 + b"\n") * 500 for letter in (b"a", b"b")]
    pairs = zip(*(run(lines, content) for content in contents), strict=True)
    assert [b"".join(column) for column in zip(*pairs, strict=True)] == contents
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda content: b"".join(run(lines, content)), contents * 4)) == contents * 4
