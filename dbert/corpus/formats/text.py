"""A file as text, in bounded memory. A byte that is not of the encoding becomes a NUL, which marks a bad record."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain, repeat
from typing import cast

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.files import File
from dbert.corpus.reading import Reading

Line = tuple[int, str]  # its number, and its text without the newline

FLAW = "\0"

# A decoder works ahead of the lines, so its own error cannot say in which line the bad byte is.
AS_FLAW = "dbert.nul"
codecs.register_error(AS_FLAW, lambda error: (FLAW, cast(UnicodeDecodeError, error).end))


def text_in(file: File, reading: Reading) -> Iterator[str]:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(file.encoding)(AS_FLAW), translate=True)
    try:
        for chunk in chain(file.chunks(), [b""]):
            yield decoder.decode(chunk, not chunk).replace("\N{BYTE ORDER MARK}", "")  # joined files have several
    except UnicodeError as error:  # UTF-16 without a byte order mark
        raise reading.error(1, wrong_encoding(reading)) from error


def lines_in(file: File, reading: Reading) -> Iterator[Line]:
    """A line with a `FLAW` has been rejected already, and its reader drops the record that it belongs to."""
    reading.lines, unfinished, is_skipping = 0, "", False
    for chunk in text_in(file, reading):
        if is_skipping:
            if "\n" not in chunk:
                continue
            chunk, is_skipping = chunk.partition("\n")[2], False
        *texts, unfinished = (unfinished + chunk).split("\n")
        if len(unfinished) > MAX_RECORD_CHARACTERS:
            texts, unfinished, is_skipping = [*texts, unfinished], "", True
        numbers = range(reading.lines + 1, reading.lines + 1 + len(texts))
        if texts and FLAW not in chunk and FLAW not in texts[0] and max(map(len, texts)) <= MAX_RECORD_CHARACTERS:
            yield from zip(numbers, texts, strict=True)
        else:
            yield from map(_checked, numbers, texts, repeat(reading))
        reading.lines += len(texts)
    yield _checked(reading.lines + 1, unfinished, reading)


def _checked(number: int, text: str, reading: Reading) -> Line:
    if len(text) > MAX_RECORD_CHARACTERS:
        reading.reject(number, TOO_LONG)
        return number, FLAW
    if FLAW in text:
        reading.reject(number, wrong_encoding(reading))
    return number, text


def wrong_encoding(reading: Reading) -> str:
    return (
        f"this is not {reading.settings.encoding} text, or it holds a NUL; "
        "if the file has another encoding, name it, as in --encoding gb18030, cp1252 or utf-16"
    )
