"""--reader FILE.py:FUNCTION, a user's function from a file's stream to its dialogues."""

import inspect
import json
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.files import File
from dbert.corpus.findings import Reading, glimpse
from dbert.corpus.readers.json_files import jsonl_records
from dbert.corpus.readers.text import Line
from dbert.corpus.records import Record
from dbert.errors import UserError, one_line

Reader = Callable[[IO[bytes]], Iterable[Any]]

_WANTED = "it should yield each dialogue as a list of turns"


def load_reader(spec: str) -> Reader:
    path, _, name = spec.rpartition(":")
    if not path or not name.isidentifier():
        raise UserError(f"--reader {spec} is not FILE.py:FUNCTION, as in my_reader.py:read")
    source = Path(path).expanduser()
    if not source.is_file():
        raise UserError(f"--reader {spec}: there is no file {path}")
    module = sys.modules["dbert_reader"] = ModuleType("dbert_reader")  # dataclasses look their module up
    module.__file__ = str(source)
    sys.path.append(str(source.resolve().parent))  # like a script, it may import its neighbours
    try:
        exec(compile(source.read_bytes(), source, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise UserError(f"--reader {_failure(error, str(source), 1)}") from error
    if not inspect.isfunction(function := getattr(module, name, None)):
        names = [key for key, value in vars(module).items() if getattr(value, "__globals__", None) is vars(module)]
        raise UserError(f"--reader {path} has no function {name}; it has {', '.join(names) or 'none'}")
    return function


def custom_records(function: Reader, file: File, reading: Reading) -> Iterator[Record]:
    """Through JSON, so that they are what a file could hold. A record's line is its number."""
    return jsonl_records(_lines(function, file, reading), reading)


def _lines(function: Reader, file: File, reading: Reading) -> Iterator[Line]:
    for number, text in enumerate(_dialogues_as_json(function, file), 1):
        if len(text) > MAX_RECORD_CHARACTERS:
            reading.reject(number, TOO_LONG)
        else:
            yield number, text


def _dialogues_as_json(function: Reader, file: File) -> Iterator[str]:
    code, dialogues = inspect.unwrap(function).__code__, None
    try:
        dialogues = function(file.stream)
        if isinstance(dialogues, str | bytes | dict) or not isinstance(dialogues, Iterable):
            raise UserError(f"{code.co_name} returns {_shown(dialogues)}; {_WANTED}")
        for dialogue in dialogues:
            if not isinstance(dialogue, list | tuple | dict):
                raise UserError(f"{code.co_name} yields {_shown(dialogue)}; {_WANTED}")
            yield json.dumps(dialogue, ensure_ascii=False).encode(errors="backslashreplace").decode()  # surrogates
    except (Exception, SystemExit) as error:
        frame = getattr(dialogues, "gi_frame", None)  # that of a generator waits at its yield
        line = frame.f_lineno if frame and frame.f_code.co_filename == code.co_filename else code.co_firstlineno
        raise UserError(f"cannot read {file.name} with --reader {_failure(error, code.co_filename, line)}") from error


def _failure(error: BaseException, path: str, line: int) -> str:
    """At the innermost line of the user's file, or else at `line`."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    if isinstance(error, SyntaxError) and error.filename == path:
        return f"{path}, line {error.lineno or line}: SyntaxError: {error.msg}"
    kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
    return f"{path}, line {lines[-1] if lines else line}: {kind}{one_line(error)}"


def _shown(value: Any) -> str:
    return "None" if value is None else f"the {type(value).__name__} {glimpse(str(value))}"
