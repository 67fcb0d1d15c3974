"""Makes text safe to show, and keeps a failure of stdout or stderr from stopping the work."""

import json
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

# C0, DEL and C1; line separators and bidi overrides; bidi isolates; and the bytes of a file's name that are not UTF-8.
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(line: str) -> str:
    """Escapes control characters as JSON does, so that a line of JSON keeps its value."""
    return _CONTROLS.sub(lambda control: json.dumps(control[0])[1:-1], line)


class GuardedStream:
    """Keeps a failed write's error, in place of raising it in whichever library happened to print."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.failure: OSError | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._keeping_failure():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._keeping_failure():
            self._stream.flush()

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.failure = error


@contextmanager
def guarded_streams() -> Iterator[GuardedStream]:
    """Replaces stdout and stderr with guarded streams during the block, and yields the one for stdout."""
    with _guarded(sys.stdout) as out, _guarded(sys.stderr) as err, redirect_stdout(out), redirect_stderr(err):
        yield out


@contextmanager
def _guarded(stream: TextIO | None) -> Iterator[GuardedStream]:
    """Guards a stream. If `>&-` closed it, the null device takes its descriptor, so that none of our files does."""
    guard = GuardedStream(stream or open(os.devnull, "w"))  # noqa: PTH123, SIM115
    try:
        yield guard
    finally:
        guard.flush()
        if guard.failure:  # Python flushes again at exit, and would change the exit status
            os.dup2(os.open(os.devnull, os.O_WRONLY), guard.fileno())
