"""Prints a command's result to a terminal, a file or a pipe."""

import logging
import sys
from collections.abc import Iterable, Iterator

from dbert.console.terminal import printable
from dbert.errors import report_lost_output

logger = logging.getLogger(__name__)


def print_lines(lines: Iterable[str]) -> None:
    """Prints each line as it comes, escaped and as UTF-8 in any locale. It stops once the reader closes the pipe."""
    for line in lines:
        try:
            sys.stdout.buffer.write(f"{printable(line)}\n".encode())
            sys.stdout.buffer.flush()
        except OSError as error:
            report_lost_output(error)
            return


def one_for_each_dialogue(contexts: Iterable[object], lines: Iterator[str], for_empty: str) -> Iterator[str]:
    """Yields `lines`, which answer the contexts that are not None, with `for_empty` in the place of each other one."""
    for number, turns in enumerate(contexts, 1):
        if not turns:
            logger.warning("dialogue %d is empty, and so is its line", number)
        yield next(lines) if turns else for_empty
