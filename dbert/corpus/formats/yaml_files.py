"""Converts YAML to JSON, keeping each value on its line. Scalars stay text, since people say `No` and `12:30`."""

import io
import json
from collections.abc import Iterator
from functools import partial
from itertools import islice, takewhile
from typing import IO, Any, cast

import yaml

from dbert.corpus.formats.bounded import Spend, bounded
from dbert.corpus.formats.text import MARK_BAD_BYTES
from dbert.errors import UserError

_NULLS = ("", "~", "null")
_PARTS_IN_CHUNK = 1024
_quoted = json.JSONEncoder(ensure_ascii=False).encode


def yaml_as_json(stream: IO[bytes], name: str, encoding: str) -> Iterator[str]:
    """Yields chunks of JSON text: one document, ending in a newline, for each YAML document that is not empty."""
    return bounded(partial(_decode, name, encoding), stream, f"{name} as YAML", "mend it, or save it as JSON")


def _decode(name: str, encoding: str, stream: IO[bytes], spend: Spend) -> Iterator[str]:
    text = io.TextIOWrapper(stream, encoding, MARK_BAD_BYTES).read()
    # YAML forbids a NUL, so one search finds both bad bytes and control characters.
    if bad := yaml.reader.Reader.NON_PRINTABLE.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        problem = f"this is not {encoding} text, or it holds a control character"
        raise UserError(f"{name}, line {line}: {problem}; mend it, or name the file's encoding with --encoding")
    parts = _YamlToJson(text, spend).documents()
    try:
        while chunk := "".join(islice(parts, _PARTS_IN_CHUNK)):
            yield chunk
    except yaml.MarkedYAMLError as error:
        line = cast(yaml.Mark, error.problem_mark).line + 1
        raise UserError(f"{name}, line {line}: bad YAML: {error.problem}; mend it, or put the text in quotes") from None


class _YamlToJson:
    """Converts the parser's events, since a loader would guess types and overflow the C stack on deep nesting."""

    def __init__(self, text: str, spend: Spend) -> None:
        self._events = yaml.parse(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader))
        self._anchors: dict[str, str] = {}
        self._spend, self._line = spend, 0

    def documents(self) -> Iterator[str]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and getattr(event, "value", None) != "":
                yield from self._emit_node(event)
                self._line += 1
                yield "\n"

    def _emit_node(self, event: Any, is_key: bool = False) -> Iterator[str]:
        if (lines := event.start_mark.line - self._line) > 0:
            self._line += lines
            yield "\n" * lines
        parts = self._emit_content(event, is_key)
        if event.anchor and not isinstance(event, yaml.AliasEvent):
            yield (text := "".join(parts))
            self._anchors[event.anchor] = text.replace("\n", "")
        else:
            yield from parts

    def _emit_content(self, event: Any, is_key: bool) -> Iterator[str]:
        mark = event.start_mark
        if isinstance(event, yaml.ScalarEvent):
            yield "null" if event.implicit[0] and event.value in _NULLS and not is_key else _quoted(event.value)
        elif isinstance(event, yaml.AliasEvent):
            if (text := self._anchors.get(str(event.anchor))) is None:
                raise yaml.MarkedYAMLError(problem=f"*{event.anchor} names no anchor", problem_mark=mark)
            self._spend(len(text))  # charged now, since an enclosing anchor delays its output
            yield text
        elif is_key:
            raise yaml.MarkedYAMLError(problem="a key is a list or a mapping", problem_mark=mark)
        else:
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            yield "{" if is_mapping else "["
            for index, child in enumerate(takewhile(lambda each: isinstance(each, yaml.NodeEvent), self._events)):
                if index:
                    yield ":" if is_mapping and index % 2 else ","
                yield from self._emit_node(child, is_key=is_mapping and index % 2 == 0)
            yield "}" if is_mapping else "]"
