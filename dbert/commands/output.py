"""Prints a command's result to a terminal, a file or a pipe."""

import sys
from collections.abc import Iterable

from dbert.console.terminal import printable
from dbert.errors import report_lost_output


def print_lines(lines: Iterable[str]) -> None:
    """Prints each line as it comes, escaped and as UTF-8 in any locale. It stops once the reader closes the pipe."""
    for line in lines:
        try:
            sys.stdout.buffer.write(f"{printable(line)}\n".encode())
            sys.stdout.buffer.flush()
        except OSError as error:
            report_lost_output(error)
            return
