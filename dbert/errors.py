"""A user's mistake ends in one line. A bug ends in a traceback."""

import errno
import json
import logging
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from dbert.console.credentials import without_credentials
from dbert.console.terminal import GuardedStream, guarded_streams, printable

_FIRST_RANK_HEAD_START_SECONDS = 5
_NO_ROOM_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# Libraries that are not written in Python keep only the text of an error. The last two are SQLite's and tempfile's.
_NO_ROOM = (*map(os.strerror, _NO_ROOM_ERRNOS), "database or disk is full", "No usable temporary directory")


class UserError(Exception):
    """Reports something that the user can put right. The message names the file, the place and the way out."""

    exit_status = 2


class BadArgument(UserError, ValueError):
    """A value is refused that may come from a flag or from a call in Python."""


class DamagedError(UserError):
    """A stored file failed a check. A failure to read the file does not count as damage."""


class Outage(UserError):
    """Storage or another rank stopped answering. The same command may work later."""

    exit_status = os.EX_IOERR


def require_positive(**flags: float | None) -> None:
    for name, value in flags.items():
        if value is not None and not 0 < value < math.inf:
            raise UserError(f"--{name} must be above 0, and is {value:g}")


def one_line(error: BaseException) -> str:
    """Returns a library's exception as one line without credentials, to stand inside one of our messages."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        return f"{place}: {first['msg']}" if place else first["msg"]
    return without_credentials(" ".join(str(error).split())) or type(error).__name__


def excerpt(value: Any) -> str:
    """Returns a value as a message may show it: briefly, on one line, and with control characters escaped."""
    if isinstance(value, list):
        return "[" + ", ".join([*map(excerpt, value[:3]), *[f"... {len(value):,} in all"] * (len(value) > 3)]) + "]"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = text if len(text) <= 60 else text[:57] + "..."
    return json.dumps(text, ensure_ascii=False) if isinstance(value, str) else text


def is_full_disk(error: BaseException) -> bool:
    return not isinstance(error, UserError) and any(text in str(error) for text in _NO_ROOM)


def is_first_rank() -> bool:
    return os.environ.get("RANK", os.environ.get("SLURM_PROCID", "0")) == "0"


def report_lost_output(error: OSError) -> None:
    """Raises a `UserError` for a failed write to stdout, unless the reader closed the pipe, as `| head` does."""
    if not isinstance(error, BrokenPipeError):
        raise UserError(f"cannot write to stdout: {one_line(error)}") from error


@contextmanager
def reporting_to_user() -> Iterator[None]:
    """Wraps a command: progress and warnings go to stderr, and a `UserError` ends the process."""
    with guarded_streams() as stdout:
        logger = logging.getLogger("dbert")
        handler = logging.StreamHandler()
        handler.setFormatter(_PlainLines())
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO if is_first_rank() else logging.WARNING)
        try:
            with _checking_stdout_on_success(stdout), _naming_a_full_disk():
                yield
        except UserError as error:
            if not is_first_rank():
                # Ranks mostly fail alike. The launcher ends this one when the first exits, so the line shows once.
                time.sleep(_FIRST_RANK_HEAD_START_SECONDS)
            logger.error(error)
            sys.exit(error.exit_status)
        except KeyboardInterrupt:
            logger.error("interrupted")
            sys.exit(128 + signal.SIGINT)


@contextmanager
def _naming_a_full_disk() -> Iterator[None]:
    """Reports a full disk under any temporary file or cache. `--out` and stdout report their own errors."""
    try:
        yield
    except Exception as error:
        if not is_full_disk(error):
            raise
        raise Outage(f"a disk is full: {one_line(error)}; make room, or set $TMPDIR to another folder") from error


@contextmanager
def _checking_stdout_on_success(stdout: GuardedStream) -> Iterator[None]:
    """Reports a failed write to stdout if the block succeeds. A block that fails keeps its own message and status."""

    def check() -> None:
        stdout.flush()
        if stdout.failure:
            report_lost_output(stdout.failure)

    try:
        yield
    except SystemExit as ending:
        if not ending.code:  # --help
            check()
        raise
    check()


class _PlainLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = without_credentials(record.getMessage())
        if record.levelno >= logging.WARNING:
            return f"dbert: {record.levelname.lower()}: {printable(message)}"
        return "\n".join(map(printable, message.split("\n")))  # it may be a table
