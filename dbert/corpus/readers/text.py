"""A file as text, in bounded memory. A byte that is not of the encoding becomes a NUL, which marks a bad record."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain, repeat
from typing import IO, cast

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.findings import Reading
from dbert.corpus.schema.values import share
from dbert.errors import UserError

Line = tuple[int, str]  # its number, and its text without the newline

FLAW = "\0"
_CHUNK_CHARACTERS = 2**20
_HEAD_LINES = 500

# A decoder works ahead of the lines, so its own error cannot say in which line the bad byte is.
codecs.register_error("dbert.nul", lambda error: (FLAW, cast(UnicodeDecodeError, error).end))


class Text:
    """Looked at through `start` and `head`, and then read once: by `chunks` or by `lines`."""

    def __init__(self, stream: IO[bytes], reading: Reading) -> None:
        self._reading = reading
        try:
            self._file = io.TextIOWrapper(stream, reading.settings.encoding, errors="dbert.nul")
            start = self._file.read(MAX_RECORD_CHARACTERS)
        except LookupError:
            raise UserError(
                f"--encoding {reading.settings.encoding} is not a text encoding that Python knows"
            ) from None
        except UnicodeError as error:  # UTF-16 without a byte order mark
            raise reading.error(1, wrong_encoding(reading)) from error
        self.start, self.is_long = _without_marks(start), len(start) == MAX_RECORD_CHARACTERS
        lines = self.start.split("\n", _HEAD_LINES)
        is_cut = len(lines) > _HEAD_LINES or self.is_long
        self.head: list[Line] = list(enumerate(lines[:-1] if is_cut and len(lines) > 1 else lines, 1))
        if share(lambda line: FLAW in line[1], [line for line in self.head if line[1].strip()]) > 0.5:
            raise reading.error(next(number for number, text in self.head if FLAW in text), wrong_encoding(reading))

    def start_lines(self) -> Iterator[Line]:
        """The whole ones in `start`."""
        lines = (line for line in io.StringIO(self.start) if line.endswith("\n") or not self.is_long)
        return enumerate((line.removesuffix("\n") for line in lines), 1)

    def chunks(self) -> Iterator[str]:
        return chain([self.start], iter(lambda: _without_marks(self._file.read(_CHUNK_CHARACTERS)), ""))

    def lines(self) -> Iterator[Line]:
        return lines_in(self.chunks(), self._reading)


def chunks_between(stream: IO[bytes], start: int, end: int) -> Iterator[str]:
    """What `Text.chunks` gives of these bytes of UTF-8, if they are whole lines."""
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8")("dbert.nul"), translate=True)
    for offset in range(start, end, _CHUNK_CHARACTERS):
        stream.seek(offset)
        size = min(_CHUNK_CHARACTERS, end - offset)
        yield _without_marks(decoder.decode(stream.read(size), final=offset + size == end))


def lines_in(chunks: Iterator[str], reading: Reading) -> Iterator[Line]:
    """A line with a `FLAW` has been rejected already, and its reader drops the record that it belongs to."""
    number, unfinished, is_skipping = 1, "", False
    for chunk in chunks:
        if is_skipping:
            if "\n" not in chunk:
                continue
            chunk, is_skipping = chunk.partition("\n")[2], False
        *texts, unfinished = (unfinished + chunk).split("\n")
        if len(unfinished) > MAX_RECORD_CHARACTERS:
            texts, unfinished, is_skipping = [*texts, unfinished], "", True
        numbers = range(number, number + len(texts))
        if texts and FLAW not in chunk and FLAW not in texts[0] and max(map(len, texts)) <= MAX_RECORD_CHARACTERS:
            yield from zip(numbers, texts, strict=True)
        else:
            yield from map(_checked, numbers, texts, repeat(reading))
        number += len(texts)
    yield _checked(number, unfinished, reading)


def _checked(number: int, text: str, reading: Reading) -> Line:
    if len(text) > MAX_RECORD_CHARACTERS:
        reading.reject(number, TOO_LONG)
        return number, FLAW
    if FLAW in text:
        reading.reject(number, wrong_encoding(reading))
    return number, text


def _without_marks(text: str) -> str:
    return text.replace("\N{BYTE ORDER MARK}", "")  # joined files have several


def wrong_encoding(reading: Reading) -> str:
    return (
        f"this is not {reading.settings.encoding} text, or it holds a NUL; "
        "if the file has another encoding, name it, as in --encoding gb18030, cp1252 or utf-16"
    )
