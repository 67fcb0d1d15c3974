"""Wraps an open file so that its start can be read repeatedly, even from a pipe or an archive, and the rest once."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, chain
from tempfile import SpooledTemporaryFile
from typing import IO

from dbert.storage import Location

CHUNK_BYTES = 2**18


class File:
    def __init__(self, name: str, chunks: Iterator[bytes], encoding: str = "utf-8") -> None:
        self.name, self.encoding = name, encoding  # a name may be corpus.zip/train.zip/dialogues.txt
        self.is_explicit = True  # named by the user, and not just found in a folder or an archive
        self.location: Location | None = None  # where the file, or the archive that holds it, lies
        self.stream: IO[bytes] | None = None  # set if the file is seekable and neither compressed nor archived
        self.start = next(chunks, b"")
        self.is_buffering = True  # while this is set, everything read is kept for reading again
        self._rest, self._buffer = chain([self.start], chunks), SpooledTemporaryFile(2**23)  # noqa: SIM115

    def starts_with(self, magic: re.Pattern[bytes] | bytes) -> bool:
        return bool(re.match(magic, self.start))

    def chunks(self) -> Iterator[bytes]:
        """Yields the file's bytes from the start: first the buffered part, then the rest."""
        self._buffer.seek(offset := 0)
        while chunk := self._buffer.read(CHUNK_BYTES):
            offset += len(chunk)
            yield chunk
            self._buffer.seek(offset)
        for chunk in self._rest:
            if self.is_buffering:
                self._buffer.write(chunk)
            yield chunk

    def is_longer_than(self, size: int) -> bool:
        """Tells whether the file has more than `size` bytes, and buffers what it reads to find out."""
        self.is_buffering, lengths = True, accumulate(map(len, self.chunks()))
        is_longer, self.is_buffering = any(length > size for length in lengths), False
        return is_longer

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """Provides the whole file as a seekable stream, for formats that keep their index at the end."""
        if not self.stream:
            self._buffer.seek(0, 2)
            for chunk in self._rest:
                self._buffer.write(chunk)
        position = (stream := self.stream or self._buffer).tell()
        try:
            stream.seek(0)
            yield stream
        finally:
            if not stream.closed:
                stream.seek(position)  # `chunks` continues from here

    def close(self) -> None:
        self._buffer.close()
