"""Runs --reader FILE.py:FUNCTION, a user's function that turns a file's stream into dialogues."""

import inspect
import json
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import IO, Any

from dbert.errors import UserError, excerpt, one_line

_WANTED = "it should yield each dialogue as a list of turns"


def _load_reader(spec: str) -> Callable[[IO[bytes]], Iterable[Any]]:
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
        raise UserError(f"--reader {_describe_error(error, str(source), 1)}") from error
    if not inspect.isfunction(function := getattr(module, name, None)):
        names = [key for key, value in vars(module).items() if getattr(value, "__globals__", None) is vars(module)]
        raise UserError(f"--reader {path} has no function {name}; it has {', '.join(names) or 'none'}")
    return function


def custom_jsonl(spec: str, stream: IO[bytes], name: str) -> Iterator[bytes]:
    """Yields the dialogues of the user's function as JSON lines, which are then read like any JSONL file."""
    function = _load_reader(spec)
    code, dialogues = inspect.unwrap(function).__code__, None
    try:
        dialogues = function(stream)
        if isinstance(dialogues, str | bytes | dict) or not isinstance(dialogues, Iterable):
            raise UserError(f"{code.co_name} returns {_describe_value(dialogues)}; {_WANTED}")
        for dialogue in dialogues:
            if not isinstance(dialogue, list | tuple | dict):
                raise UserError(f"{code.co_name} yields {_describe_value(dialogue)}; {_WANTED}")
            yield json.dumps(dialogue, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
    except (Exception, SystemExit) as error:
        frame = getattr(dialogues, "gi_frame", None)  # a generator's frame is paused at its yield
        line = frame.f_lineno if frame and frame.f_code.co_filename == code.co_filename else code.co_firstlineno
        raise UserError(f"cannot read {name} with --reader {_describe_error(error, code.co_filename, line)}") from error


def _describe_error(error: BaseException, path: str, line: int) -> str:
    """Describes an error at the innermost line of the user's file in its traceback, or else at `line`."""
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    if isinstance(error, SyntaxError) and error.filename == path:
        return f"{path}, line {error.lineno or line}: SyntaxError: {error.msg}"
    kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
    return f"{path}, line {lines[-1] if lines else line}: {kind}{one_line(error)}"


def _describe_value(value: Any) -> str:
    return "None" if value is None else f"the {type(value).__name__} {excerpt(str(value))}"
