"""Text that is safe to show, and standard streams whose failure stops no work."""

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
    """Control characters are escaped as JSON does it, so a line of JSON keeps its value."""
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
    """Stands in for stdout and stderr, and gives the first."""
    with (
        _guarded(sys.stdout) as stdout,
        _guarded(sys.stderr) as stderr,
        redirect_stdout(stdout),
        redirect_stderr(stderr),
    ):
        yield stdout


@contextmanager
def _guarded(stream: TextIO | None) -> Iterator[GuardedStream]:
    """After `>&-` there is no stream. The null device then takes its number, which a file of ours would get."""
    guard = GuardedStream(stream or open(os.devnull, "w"))  # noqa: PTH123, SIM115
    try:
        yield guard
    finally:
        guard.flush()
        if guard.failure:  # Python flushes again at exit, and would change the exit status
            os.dup2(os.open(os.devnull, os.O_WRONLY), guard.fileno())
