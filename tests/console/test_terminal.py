"""What a command shows, and what it does when nothing can be shown."""

import json
import logging
import os
import subprocess
import sys
from contextlib import contextmanager, nullcontext, redirect_stdout

import pytest

from dbert.console.terminal import printable
from dbert.errors import reporting_to_user
from tests.harness import dbert, running, the_error

CONTROLS = "\x1b[2J\x07\r\t\x7f\x9b\u202e\u2066"


def open_unwritable(kind):
    if kind == "full":
        return open("/dev/full", "w")  # noqa: PTH123
    reader, writer = os.pipe()
    os.close(reader)
    return os.fdopen(writer, "w")


@contextmanager
def unwritable(kind):
    """The command in the block has a "full" stdout, and must be refused; or a "closed" one, and must succeed."""
    ending = pytest.raises(SystemExit, match="2") if kind == "full" else nullcontext()
    with open_unwritable(kind) as stdout, redirect_stdout(stdout), ending:
        yield


def test_control_characters_are_escaped_and_json_keeps_its_value():
    text = "".join(map(chr, [*range(0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A), 0xDC9B]))
    assert printable(text).isprintable()
    assert json.loads(printable(json.dumps(text, ensure_ascii=False))) == text


def test_the_joiners_and_marks_of_ordinary_text_are_shown_as_they_are():
    text = "天气\u3000👩\u200d💻 می\u200cروم שלום\u200f\xa0C:\\new"
    assert printable(text) == text


def test_a_warning_is_one_line_and_a_table_keeps_its_lines(capsys):
    with reporting_to_user():
        for level in (logging.INFO, logging.WARNING):
            logging.getLogger("dbert").log(level, "a\x07\nb")
    assert capsys.readouterr().err.splitlines() == [r"a\u0007", "b", r"dbert: warning: a\u0007\nb"]


@pytest.mark.parametrize("flags", [[], ["--json"], ["--dialogues"]])
def test_a_closed_pipe_is_quiet_and_a_full_stdout_is_one_line(toy_data, capsys, flags):
    with unwritable("closed"):
        dbert("inspect", toy_data, *flags)
    assert not capsys.readouterr().err
    with unwritable("full"):
        dbert("inspect", toy_data, *flags)
    assert "cannot write to stdout" in the_error(capsys.readouterr().err)


@pytest.mark.parametrize("arguments", [["--help"], ["inspect", "--help"]])
def test_help_that_is_lost_is_an_error(arguments):
    with unwritable("full"):
        dbert(*arguments)


def test_a_command_needs_no_stdout(toy_data):
    with redirect_stdout(None):
        dbert("inspect", toy_data, "--dialogues")


@pytest.mark.parametrize("kind", ["closed", "full"])
def test_a_job_that_can_show_nothing_goes_on_and_keeps_its_exit_status(kind):
    job = """if True:
        import sys
        from dbert.errors import reporting_to_user
        with reporting_to_user():
            for stream in (sys.stdout, sys.stderr):
                print("as a library might", file=stream, flush=True)
            sys.exit(75)
    """
    with (
        open_unwritable(kind) as output,
        running([sys.executable, "-c", job], stdout=output, stderr=subprocess.STDOUT) as process,
    ):
        assert process.wait() == 75
