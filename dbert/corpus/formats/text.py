"""Decodes a file as text in bounded memory. An undecodable byte becomes a NUL, which marks its record as bad."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain, repeat
from typing import cast

from dbert.corpus.dialogue import MAX_RECORD_CHARACTERS, TOO_LONG
from dbert.corpus.files import File
from dbert.corpus.reading import ReadState

Line = tuple[int, str]  # its number, and its text without the newline

BAD_BYTE = "\0"

# A decoder works ahead of the lines, so its own error cannot say in which line the bad byte is.
MARK_BAD_BYTES = "dbert.nul"
codecs.register_error(MARK_BAD_BYTES, lambda error: (BAD_BYTE, cast(UnicodeDecodeError, error).end))


def text_in(file: File, state: ReadState) -> Iterator[str]:
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(file.encoding)(MARK_BAD_BYTES), translate=True)
    try:
        for chunk in chain(file.chunks(), [b""]):
            yield decoder.decode(chunk, not chunk).replace("\N{BYTE ORDER MARK}", "")  # joined files have several
    except UnicodeError as error:  # UTF-16 without a byte order mark
        raise state.error(1, encoding_advice(state)) from error


def lines_in(file: File, state: ReadState) -> Iterator[Line]:
    """Yields numbered lines. A line with `BAD_BYTE` is already rejected, so the caller must just drop its record."""
    state.lines, unfinished, is_skipping = 0, "", False
    for chunk in text_in(file, state):
        if is_skipping:
            if "\n" not in chunk:
                continue
            chunk, is_skipping = chunk.partition("\n")[2], False
        *texts, unfinished = (unfinished + chunk).split("\n")
        if len(unfinished) > MAX_RECORD_CHARACTERS:
            texts, unfinished, is_skipping = [*texts, unfinished], "", True
        numbers = range(state.lines + 1, state.lines + 1 + len(texts))
        may_have_bad_byte = not texts or BAD_BYTE in chunk or BAD_BYTE in texts[0]
        if not may_have_bad_byte and max(map(len, texts)) <= MAX_RECORD_CHARACTERS:
            yield from zip(numbers, texts, strict=True)
        else:
            yield from map(_check_line, numbers, texts, repeat(state))
        state.lines += len(texts)
    yield _check_line(state.lines + 1, unfinished, state)


def _check_line(number: int, text: str, state: ReadState) -> Line:
    if len(text) > MAX_RECORD_CHARACTERS:
        state.reject(number, TOO_LONG)
        return number, BAD_BYTE
    if BAD_BYTE in text:
        state.reject(number, encoding_advice(state))
    return number, text


def encoding_advice(state: ReadState) -> str:
    return (
        f"this is not {state.settings.encoding} text, or it holds a NUL; "
        "if the file has another encoding, name it, as in --encoding gb18030, cp1252 or utf-16"
    )
