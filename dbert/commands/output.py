"""A command's result, for a terminal, a file or a pipe."""

import sys
from collections.abc import Iterable

from dbert.console.terminal import printable
from dbert.errors import report_lost_output


def print_lines(lines: Iterable[str]) -> None:
    """Each as it comes, on one line, as UTF-8 in any locale. It asks for no more once the reader has gone."""
    for line in lines:
        try:
            sys.stdout.buffer.write(f"{printable(line)}\n".encode())
            sys.stdout.buffer.flush()
        except OSError as error:
            report_lost_output(error)
            return
