"""Runs the decoder of a file in a child process, with caps on its memory, its output and its time without output.

A few bytes of Parquet, Arrow, xlsx or YAML can stand for gigabytes. A cap in this process would bind its other threads
too, and miss what its allocators have reserved already. Children are slow to start, so they are reused.
"""

import io
import os
import pickle
import resource
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from subprocess import DEVNULL, Popen
from typing import IO, Any, TypeVar

from dbert.errors import UserError, one_line

T = TypeVar("T")
Spend = Callable[[int], None]  # charges work that yields no output against the limit on output, in bytes

ROW_BYTES = 200  # what a row counts for beside its content, since even an empty one takes time
_MEMORY, _OUTPUT, _SECONDS = (2**30, 8), (2**28, 1000), (5, 1e-5)  # each is (base, extra per byte of the file)
_MESSAGE_BYTES = 2**17
# Pools of memory and of threads reserve address space, which the cap would count.
_ENVIRONMENT = {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "1"}
_ENVIRONMENT |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

_idle: list[tuple[Popen[bytes], Connection]] = []
os.register_at_fork(after_in_child=_idle.clear)


def bounded(decode: Callable[[IO[bytes], Spend], Iterator[T]], stream: IO[bytes], what: str, fix: str) -> Iterator[T]:
    """Runs a picklable `decode` on a seekable stream in a child, and yields its items. Failures are `UserError`s."""
    size = stream.seek(0, io.SEEK_END)
    request: Any = (decode, size, *(base + size * more for base, more in (_MEMORY, _OUTPUT, _SECONDS)))
    with _child() as child:
        while request is not None:
            try:
                child.send(request)
                reply = child.recv()
            except (EOFError, ConnectionError):
                reply = "failed", "decoding it took too much time or memory for a file of its size"
            match reply:
                case "read", offset, length:
                    stream.seek(offset)
                    request = stream.read(length)
                case "items", items, is_last:
                    yield from map(pickle.loads, items)
                    request = None if is_last else "next"
                case "failed", why:
                    raise why if isinstance(why, UserError) else UserError(f"cannot read {what}: {why}; {fix}")


def pickle_unshared(value: Any) -> bytes:
    pickler = pickle.Pickler(content := io.BytesIO())
    pickler.fast = True  # writes a shared string each time, so that the size is true
    pickler.dump(value)
    return content.getvalue()


@contextmanager
def _child() -> Iterator[Connection]:
    """Lends an idle child process, or a new one. A child that fails or is interrupted at work is killed."""
    try:
        process, connection = _idle.pop()
    except IndexError:
        connection, theirs = Pipe()
        command = [sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()"]
        env = os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with theirs:  # the child ends when this connection closes, and its own process group spares it Ctrl-C
            process = Popen(command, env=env, stdin=theirs.fileno(), stderr=DEVNULL, process_group=0)
    try:
        with suppress(GeneratorExit):
            yield connection
        connection.send("drop")
    except BaseException:
        process.kill()
        process.wait()
        raise
    _idle.append((process, connection))


def _serve() -> None:
    parent = Connection(0)
    while True:
        for reply in _run_limited(parent, *parent.recv()):
            parent.send(reply)
            if parent.recv() == "drop":
                break


def _run_limited(parent: Connection, decode: Any, size: int, memory: int, output: int, seconds: float) -> Iterator[Any]:
    """Runs a decoder in the child, and yields messages for the parent: batches of pickled items, or a failure."""
    hard = resource.getrlimit(resource.RLIMIT_AS)[1]
    memory = memory if hard == resource.RLIM_INFINITY else min(memory, hard)
    resource.setrlimit(resource.RLIMIT_AS, (memory, hard))
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)  # CPU time, whose signal ends the process even within C++
    items, spent, sent = [], 0, 0

    def spend(amount: int) -> None:
        nonlocal spent
        if (spent := spent + amount) > output:
            raise ValueError(f"it expands past the limit of {output >> 20:,} MiB for a file of its size")

    try:
        for item in map(pickle_unshared, decode(io.BufferedReader(_ParentsFile(parent, size)), spend)):
            spend(len(item))
            items.append(item)
            if spent - sent > _MESSAGE_BYTES:
                yield "items", items, False
                items, sent = [], spent
                signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        yield "items", items, True
    except MemoryError:
        yield "failed", f"it needs more than the limit of {memory >> 20:,} MiB of memory for a file of its size"
    except Exception as error:  # the libraries have no one error for damage
        yield "items", items, False
        yield "failed", error if isinstance(error, UserError) else one_line(error)


class _ParentsFile(io.RawIOBase):
    """Lets the child read through the parent, whose stream may have no file descriptor, as in S3."""

    def __init__(self, parent: Connection, size: int) -> None:
        self._parent, self._size, self._offset = parent, size, 0

    def readable(self) -> bool:
        return True

    seekable = readable

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = min(max(0, offset + (0, self._offset, self._size)[whence]), self._size)
        return self._offset

    def readinto(self, buffer: Any) -> int:
        self._parent.send(("read", self._offset, min(len(buffer), _MESSAGE_BYTES)))
        content = self._parent.recv()
        buffer[: len(content)] = content
        self._offset += len(content)
        return len(content)
