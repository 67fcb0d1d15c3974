"""An open file. Its start can be read again and again, even from a pipe or an archive, and the rest once."""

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
        self.name, self.encoding = name, encoding  # a name is such as corpus.zip/train.zip/dialogues.txt
        self.is_chosen = True  # by the user, and not just found in a folder or an archive
        self.location: Location | None = None  # of the file, or of the archive that holds it
        self.stream: IO[bytes] | None = None  # if the bytes lie at the location as they are, and it can seek
        self.start = next(chunks, b"")
        self.is_sampled = True  # until this is unset, all that is read is kept
        self._rest, self._kept = chain([self.start], chunks), SpooledTemporaryFile(2**23)  # noqa: SIM115

    def starts_with(self, magic: re.Pattern[bytes] | bytes) -> bool:
        return bool(re.match(magic, self.start))

    def chunks(self) -> Iterator[bytes]:
        """Reads from the start."""
        self._kept.seek(offset := 0)
        while chunk := self._kept.read(CHUNK_BYTES):
            offset += len(chunk)
            yield chunk
            self._kept.seek(offset)
        for chunk in self._rest:
            if self.is_sampled:
                self._kept.write(chunk)
            yield chunk

    def is_longer_than(self, size: int) -> bool:
        """Finds that out without using the file up."""
        self.is_sampled, lengths = True, accumulate(map(len, self.chunks()))
        is_longer, self.is_sampled = any(length > size for length in lengths), False
        return is_longer

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """Serves the formats that keep their index at the end."""
        if not self.stream:
            self._kept.seek(0, 2)
            for chunk in self._rest:
                self._kept.write(chunk)
        place = (stream := self.stream or self._kept).tell()
        try:
            stream.seek(0)
            yield stream
        finally:
            if not stream.closed:
                stream.seek(place)  # where `chunks` goes on

    def close(self) -> None:
        self._kept.close()
